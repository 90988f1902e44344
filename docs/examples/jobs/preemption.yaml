# A service that, once scaled up in a full cluster, displaces the batch pods and not the other service.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: important
value: 1000
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: crawler
spec:
  replicas: 2
  selector:
    matchLabels: {app: crawler}
  template:
    metadata:
      labels: {app: crawler}
      annotations: {headroom.dev/qos: batch}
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
  name: wiki
spec:
  replicas: 2
  selector:
    matchLabels: {app: wiki}
  template:
    metadata:
      labels: {app: wiki}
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
  name: checkout
spec:
  replicas: 0
  selector:
    matchLabels: {app: checkout}
  template:
    metadata:
      labels: {app: checkout}
    spec:
      priorityClassName: important
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "2"}
