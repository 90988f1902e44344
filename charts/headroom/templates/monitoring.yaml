{{- $monitoring := .Values.monitoring }}
{{- define "headroom.monitoring.metadata" -}}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "headroom.labels" . | nindent 2 }}
  {{- with .Values.monitoring.labels }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- end }}

{{- /* For a Prometheus that is set up by hand too, so it is there whatever the values. */}}
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: headroom-pod-metrics
  labels: {{- include "headroom.labels" . | nindent 4 }}
rules:
  # Only Headroom asks for this right. The API server has no such subresource.
  - apiGroups: [headroom.dev]
    resources: [nodemetrics/pods]
    verbs: [get]
{{- if $monitoring.podMonitor.enabled }}
---
# A PodMonitor can take a token only from a Secret. It goes to every node in plain text, so it has no other right.
apiVersion: v1
kind: ServiceAccount
metadata:
  name: headroom-pod-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
automountServiceAccountToken: false
---
apiVersion: v1
kind: Secret
type: kubernetes.io/service-account-token
metadata:
  name: headroom-pod-metrics
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
  annotations:
    kubernetes.io/service-account.name: headroom-pod-metrics
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: headroom-pod-metrics
  labels: {{- include "headroom.labels" . | nindent 4 }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: headroom-pod-metrics}
subjects:
  - {kind: ServiceAccount, name: headroom-pod-metrics, namespace: {{ .Release.Namespace | quote }}}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: headroom-agent
  {{- include "headroom.monitoring.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: headroom-agent
  podMetricsEndpoints:
    - port: metrics
      # The series about a pod have its own namespace and name.
      honorLabels: true
      authorization:
        credentials: {name: headroom-pod-metrics, key: token}
      # The rules and the dashboard go by these two labels.
      relabelings:
        - {action: replace, targetLabel: job, replacement: headroom-agent}
        - {action: replace, targetLabel: node, sourceLabels: [__meta_kubernetes_pod_node_name]}
{{- if .Values.controller.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PodMonitor
metadata:
  name: headroom-controller
  {{- include "headroom.monitoring.metadata" . | nindent 2 }}
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: headroom-controller
  podMetricsEndpoints:
    - port: metrics
      honorLabels: true
      authorization:
        credentials: {name: headroom-pod-metrics, key: token}
{{- end }}
{{- end }}
{{- if $monitoring.rules.enabled }}
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: headroom
  {{- include "headroom.monitoring.metadata" . | nindent 2 }}
spec: {{- .Files.Get "monitoring/rules.yaml" | nindent 2 }}
{{- end }}
{{- if $monitoring.dashboard.enabled }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: headroom-dashboard
  {{- include "headroom.monitoring.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  headroom.json: | {{- .Files.Get "monitoring/dashboard.json" | nindent 4 }}
  headroom-services.json: | {{- .Files.Get "monitoring/services.json" | nindent 4 }}
{{- end }}
