# Every pod of this namespace is batch work. This one also has limits that can be changed while it runs.
apiVersion: v1
kind: Namespace
metadata:
  name: ci
  labels: {headroom.dev/qos: batch}
---
apiVersion: batch/v1
kind: Job
metadata:
  name: build
  namespace: ci
spec:
  template:
    metadata:
      annotations:
        headroom.dev/limits: "{cpu: 500m, memory: 256Mi}"
    spec:
      restartPolicy: Never
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "600"]
