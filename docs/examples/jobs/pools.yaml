# Reserved nodes first, then up to two pods on demand, then spot. Scaling in goes the other way.
apiVersion: scheduling.alibabacloud.com/v1alpha1
kind: ResourcePolicy
metadata:
  name: render
spec:
  selector: {app: render}
  # During a rollout, the new pods do not count against the old ones' cap.
  matchLabelKeys: [pod-template-hash]
  units:
    - {name: reserved, nodeSelector: {pool: reserved}}
    - {name: on-demand, nodeSelector: {pool: on-demand}, max: 2}
    - {name: spot, nodeSelector: {pool: spot}}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: render
spec:
  replicas: 3
  selector:
    matchLabels: {app: render}
  template:
    metadata:
      labels: {app: render}
    spec:
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "1"}
