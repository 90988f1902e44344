# For people who use the headroom command. The chart binds none of these roles.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-view
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [headroom.dev]
    resources: [nodemetrics, nodetopologies, ledgers, usages]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, events, limitranges, persistentvolumes]
    verbs: [get, list]
  - apiGroups: [apps]
    resources: [daemonsets, deployments, statefulsets]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs, cronjobs]
    verbs: [get, list]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [list]
  - apiGroups: [karpenter.sh]
    resources: [nodepools]
    verbs: [list]
  - apiGroups: [autoscaling]
    resources: [horizontalpodautoscalers]
    verbs: [list]
  - apiGroups: [kueue.x-k8s.io]
    resources: [clusterqueues, resourceflavors]
    verbs: [list]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    resourceNames: [headroom-borrower]
    verbs: [get]
  - apiGroups: [admissionregistration.k8s.io]
    resources: [mutatingadmissionpolicies]
    resourceNames: [headroom-borrow]
    verbs: [get]
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [headroom-config, cluster-autoscaler-status]
    verbs: [get]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: headroom-records
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [list]
  - apiGroups: [""]
    resources: [pods/portforward]
    # A WebSocket starts with a GET.
    verbs: [get, create]
---
# Bound in one namespace, this lets its owner see and explain its pods, and no other's.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-owner
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, events]
    verbs: [get, list]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [headroom.dev]
    resources: [historyrequests]
    verbs: [create, get, delete]
  - apiGroups: [headroom.dev]
    resources: [usages]
    verbs: [get, list]
---
# A trial holds down every batch pod on a node, whoever owns it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-trial
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [headroom.dev]
    resources: [trials]
    verbs: [create, get, list, delete]
---
# The guard lets no other tenant change the limits of a pod on lent capacity.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-resize
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, pods/resize]
    verbs: [get, update]
  - apiGroups: [headroom.dev]
    resources: [limits]
    verbs: [update]
