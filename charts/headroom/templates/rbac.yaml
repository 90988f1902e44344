{{- $evict := ne (toString .Values.agent.evict) "false" }}
{{- $confine := ne (toString .Values.agent.confine) "false" -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: headroom-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-agent
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [namespaces]
    verbs: [list, watch]
  - apiGroups: [""]
    resources: [events]
    verbs: [create, patch]
  - apiGroups: [""]
    resources: [nodes/status]
    verbs: [patch]
  - apiGroups: [headroom.dev]
    resources: [nodemetrics, nodetopologies]
    verbs: [create, patch]
  - apiGroups: [headroom.dev]
    resources: [trials, historyrequests]
    verbs: [list, watch]
  - apiGroups: [headroom.dev]
    resources: [historyrequests]
    verbs: [delete]
  - apiGroups: [headroom.dev]
    resources: [nodemetrics/status, nodetopologies/status, trials/status, historyrequests/status]
    verbs: [patch]
  - apiGroups: [topology.node.k8s.io]
    resources: [noderesourcetopologies]
    verbs: [get, create, patch, delete]
  # For the callers of its port.
  - apiGroups: [authentication.k8s.io]
    resources: [tokenreviews]
    verbs: [create]
  - apiGroups: [authorization.k8s.io]
    resources: [subjectaccessreviews]
    verbs: [create]
  {{- if $confine }}
  # As its own node, and for these requests only. Without constrained impersonation, these verbs allow nothing.
  - apiGroups: [authentication.k8s.io]
    resources: [nodes]
    verbs: ["impersonate:associated-node"]
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: ["impersonate-on:associated-node:list", "impersonate-on:associated-node:watch"]
  {{- if $evict }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: ["impersonate-on:associated-node:create"]
  {{- end }}
  # The admission policy lets it add one label, and change nothing else.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [headroom-agent-any-node]
    verbs: [get, patch]
  {{- end }}
---
# This must be deleted before the role that it aggregates. Otherwise the controller that fills it in can create it again,
# and Helm would refuse the next install. kubectl goes by this order, and Helm by the hook below.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-agent-unconfined
  labels: {{- include "headroom.labels" . | nindent 4 }}
aggregationRule:
  clusterRoleSelectors:
    - matchLabels: {headroom.dev/aggregate-to-agent: "true"}
      {{- if $confine }}
      matchExpressions: [{key: headroom.dev/withdrawn, operator: DoesNotExist}]
      {{- end }}
---
{{- if lookup "v1" "Namespace" "" "kube-system" }}
# It comes after the cleanup, whose pods need the role. Helm deletes a hook's object before and after creating it.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-agent-unconfined
  annotations:
    helm.sh/hook: pre-delete
    helm.sh/hook-weight: "3"
    helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded
---
{{- end }}
# The same requests as itself, for a cluster in which an agent cannot act as its node. A chart cannot tell whether
# it can. An agent that finds that it can labels this role headroom.dev/withdrawn, which empties the one above.
# Helm and GitOps tools leave a label alone that is not theirs, where they would put back a rule or a binding.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-agent-any-node
  labels:
    headroom.dev/aggregate-to-agent: "true"
    {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [pods, nodes]
    verbs: [list, watch]
  {{- if $evict }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: headroom-agent
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [headroom-config]
    verbs: [list, watch]
  - apiGroups: [apps]
    resources: [daemonsets]
    resourceNames: [headroom-agent]
    verbs: [get]
  {{- include "headroom.sccRule" (dict "root" . "scc" "privileged") | replace "\n" "\n  " }}
{{- range list (list "ClusterRole" "headroom-agent") (list "ClusterRole" "headroom-agent-unconfined") (list "Role" "headroom-agent") }}
{{- $kind := first . }}
{{- $name := last . }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ $kind }}Binding
metadata:
  name: {{ $name }}
  {{- if eq $kind "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ $kind }}
  name: {{ $name }}
subjects:
  - kind: ServiceAccount
    name: headroom-agent
    namespace: {{ $.Release.Namespace }}
{{- end }}
