# A service that is protected from batch work, and may burst above its CPU limit.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  template:
    metadata:
      labels: {app: web}
      annotations:
        headroom.dev/qos: latency
        headroom.dev/cpu-burst: "{ceilingPercent: 200}"
    spec:
      containers:
        - name: main
          image: nginx:stable
          resources:
            requests: {cpu: 50m, memory: 32Mi}
            limits: {cpu: 200m, memory: 128Mi}
