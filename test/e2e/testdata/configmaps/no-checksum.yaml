{{- if .Values.configMap.create }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: headroom-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
data:
  config.yaml: |
    {{- with .Values.config }}
    {{- toYaml . | nindent 4 }}
    {{- else }}
    # Every key has a default.
    {{- end }}
{{- end }}
