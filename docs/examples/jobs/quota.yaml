# Two teams that share a department's 8 CPUs. Vision borrows them all, until speech is scaled up.
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: research
spec:
  min: {cpu: 8}
  max: {cpu: 8}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: vision
  labels: {quota.scheduling.koordinator.sh/parent: research}
spec:
  min: {cpu: 4}
  max: {cpu: 8}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: vision
spec:
  replicas: 8
  selector:
    matchLabels: {app: vision}
  template:
    metadata:
      labels: {app: vision, quota.scheduling.koordinator.sh/name: vision}
    spec:
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "1"}
---
apiVersion: scheduling.x-k8s.io/v1alpha1
kind: ElasticQuota
metadata:
  name: speech
  labels: {quota.scheduling.koordinator.sh/parent: research}
spec:
  min: {cpu: 4}
  max: {cpu: 8}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: speech
spec:
  replicas: 0
  selector:
    matchLabels: {app: speech}
  template:
    metadata:
      labels: {app: speech, quota.scheduling.koordinator.sh/name: speech}
    spec:
      schedulerName: headroom-scheduler
      containers:
        - name: main
          image: busybox:stable
          command: [sleep, "infinity"]
          resources:
            requests: {cpu: "1"}
