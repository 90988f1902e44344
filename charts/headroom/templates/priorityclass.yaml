# Manifests from headroom convert name this class too, so it exists on every version of Kubernetes.
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: headroom-borrower
  labels: {{- include "headroom.labels" . | nindent 4 }}
  annotations:
    # Without this, headroom doctor lists the workloads that an upgrade to these rules would move.
    borrow.headroom.dev/rules: "2"
description: Pods on capacity that Headroom lends. They preempt nothing, and cluster-autoscaler buys no node for them.
# cluster-autoscaler ignores the pods under -10.
value: -100
preemptionPolicy: Never
