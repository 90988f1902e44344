# A gang with no PodGroup, which wants one rack and needs one zone.
apiVersion: batch/v1
kind: Job
metadata:
  name: allreduce
spec:
  parallelism: 4
  completions: 4
  template:
    metadata:
      labels:
        pod-group.scheduling.sigs.k8s.io/name: allreduce
        pod-group.scheduling.sigs.k8s.io/min-available: "4"
      annotations:
        headroom.dev/topology-preferred: topology.kubernetes.io/rack
        headroom.dev/topology-required: topology.kubernetes.io/zone
    spec:
      restartPolicy: Never
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "60"]
          resources:
            requests: {cpu: "2"}
