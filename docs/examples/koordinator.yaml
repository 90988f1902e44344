# A pod that was written for Koordinator. Headroom treats it as latency, with CPU Burst up to twice its limit.
apiVersion: v1
kind: Pod
metadata:
  name: migrated
  labels: {koordinator.sh/qosClass: LS}
  annotations:
    koordinator.sh/cpuBurst: '{"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPercent": 200}'
spec:
  containers:
    - name: main
      image: nginx:stable
      resources:
        requests: {cpu: 10m}
        limits: {cpu: 150m}
