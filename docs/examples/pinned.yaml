# A pod with a core of its own, placed by headroom-scheduler on a node that has one free.
apiVersion: v1
kind: Pod
metadata:
  name: cache
  annotations:
    headroom.dev/qos: pinned
    headroom.dev/pinning: "{singleNUMANode: true}"
spec:
  schedulerName: headroom-scheduler
  containers:
    - name: main
      image: memcached:alpine
      resources:
        requests: {cpu: "1", memory: 128Mi}
        limits: {memory: 128Mi}
