# Add this to Kueue's Configuration, so that it charges a plain pod that borrows for CPU and memory.
resources:
  transformations:
    - {input: kubernetes.io/batch-cpu, strategy: Replace, outputs: {cpu: 1m}}
    - {input: kubernetes.io/batch-memory, strategy: Replace, outputs: {memory: "1"}}
    # Without these two, the pod's ordinary requests of 0 can overwrite the amounts above.
    - {input: cpu, strategy: Replace, outputs: {cpu: "1"}}
    - {input: memory, strategy: Replace, outputs: {memory: "1"}}
