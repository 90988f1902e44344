{{- define "headroom.agent.anyNodeRules" -}}
- apiGroups: [""]
  resources: [pods, nodes]
  verbs: [list, watch]
{{- if ne (toString .Values.agent.evict) "false" }}
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
{{- end }}
{{- end }}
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
  # A binding's role cannot change, and the admission policy allows no subject but the agents.
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterrolebindings]
    resourceNames: [headroom-agent-any-node]
    verbs: [get, patch]
  - apiGroups: [rbac.authorization.k8s.io]
    resources: [clusterroles]
    resourceNames: [headroom-agent-any-node]
    verbs: [bind]
  {{- else }}
  {{- include "headroom.agent.anyNodeRules" . | nindent 2 }}
  {{- end }}
---
{{- if $confine }}
# The same requests as itself, for a cluster in which an agent cannot act as its node.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-agent-any-node
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules: {{- include "headroom.agent.anyNodeRules" . | nindent 2 }}
---
# A chart cannot tell whether the agents need that role, so they fill in the subjects. One that can act as its node
# empties them for good, with the label headroom.dev/withdrawn. Helm and GitOps tools leave a field alone that the chart
# does not set, where they would put back a subject that it does.
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: headroom-agent-any-node
  labels: {{- include "headroom.labels" . | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: headroom-agent-any-node
---
{{- end }}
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
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata:
  name: headroom-agent
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
  labels: {{- include "headroom.labels" $ | nindent 4 }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: {{ . }}
  name: headroom-agent
subjects:
  - kind: ServiceAccount
    name: headroom-agent
    namespace: {{ $.Release.Namespace }}
{{- end }}
