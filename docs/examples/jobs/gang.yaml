# Four workers that start together, or not at all.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: PodGroup
metadata:
  name: train
spec:
  minMember: 4
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  parallelism: 4
  completions: 6
  template:
    metadata:
      labels: {scheduling.x-k8s.io/pod-group: train}
    spec:
      restartPolicy: Never
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2"}
