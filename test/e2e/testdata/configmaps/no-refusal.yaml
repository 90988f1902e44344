{{- if .Values.configMap.create }}
{{- $text := "# Every key has a default.\n" }}
{{- with .Values.config }}{{ $text = printf "%s\n" (toYaml .) }}{{ end }}
{{- $checksum := sha256sum $text }}
{{- /*
An edit of the ConfigMap, such as an emergency stop, outlasts every upgrade that does not change the value "config".
A ConfigMap with no checksum is an older chart's, and its edits are kept if that value is empty.
*/}}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "headroom-config" }}
{{- $liveChecksum := dig "metadata" "annotations" "checksum/values" (empty .Values.config | ternary $checksum "") $live }}
apiVersion: v1
kind: ConfigMap
metadata:
  name: headroom-config
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
  annotations:
    checksum/values: {{ $checksum | quote }}
data:
  {{- if and $live (eq $liveChecksum $checksum) }}
  config.yaml: {{ dig "data" "config.yaml" $text $live | toJson }}
  {{- else }}
  config.yaml: |
    {{- trim $text | nindent 4 }}
  {{- end }}
{{- end }}
