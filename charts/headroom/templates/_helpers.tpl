{{/* Names are fixed, not taken from the release: a node can have only one agent. */}}

{{- define "headroom.labels" -}}
app.kubernetes.io/part-of: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{- define "headroom.image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* On OpenShift, the RBAC rule to use the SecurityContextConstraints named scc. Takes a dict with root and scc. */}}
{{- define "headroom.sccRule" -}}
{{- if or .root.Values.openshift (.root.Capabilities.APIVersions.Has "security.openshift.io/v1") }}
- {apiGroups: [security.openshift.io], resources: [securitycontextconstraints], resourceNames: [{{ .scc }}], verbs: [use]}
{{- end }}
{{- end }}

{{/* The fields of a pod's spec that choose the agents' nodes. */}}
{{- define "headroom.agentNodes" -}}
nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") .Values.agent.nodeSelector | toYaml | nindent 2 }}
{{- with .Values.agent.affinity }}
affinity: {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
