{{/* Names are fixed, not taken from the release: a node can have only one agent. */}}

{{- define "headroom.labels" -}}
app.kubernetes.io/part-of: headroom
app.kubernetes.io/instance: {{ .Release.Name | quote }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
