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
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: headroom-placeholder
  labels: {{- include "headroom.labels" . | nindent 4 }}
description: Idle pods that hold ordinary room for a borrower. An autoscaler buys a node for them.
value: 0
# On a node that is out of pod slots, one would otherwise preempt the borrowers that run.
preemptionPolicy: Never
