# Readers that run as near to the store as they can, where a disk has room for their scratch files.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: store
spec:
  replicas: 1
  selector:
    matchLabels: {app: store}
  template:
    metadata:
      labels: {app: store}
    spec:
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "1"}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: reader
spec:
  replicas: 3
  selector:
    matchLabels: {app: reader}
  template:
    metadata:
      labels: {app: reader}
      annotations:
        headroom.dev/after: deployment/store
        headroom.dev/data: "{selector: app=store}"
        headroom.dev/local-space: 1Gi
    spec:
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "1"}
