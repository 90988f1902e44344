# Eight workers that cannot go on without each other. If one is lost and finds no room, the rest give up theirs, and all
# start again together.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: ring
  annotations: {headroom.dev/evict-gang-after: 10m}
spec:
  minMember: 8
---
apiVersion: batch/v1
kind: Job
metadata:
  name: ring
spec:
  parallelism: 8
  completions: 8
  # Without a limit for each index, the Job doubles its pause for every evicted pod, and waits ten minutes.
  completionMode: Indexed
  backoffLimitPerIndex: 3
  # Without this, each eviction counts as a failure.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: ring}
    spec:
      restartPolicy: Never
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "60"]
          resources:
            requests: {cpu: "1"}
