{{- if .Values.crds.install }}
{{- range $path, $_ := .Files.Glob "files/*.yaml" }}
{{ $.Files.Get $path }}
{{- end }}
{{- end }}
