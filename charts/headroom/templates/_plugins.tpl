{{/* The opt-in plugins that are on, as a JSON list in the profile's order. Pools count before locality, and preemption comes last. */}}
{{- define "headroom.scheduler.plugins" -}}
{{- $on := list }}
{{- $given := (.Values.scheduler).plugins | default dict }}
{{- range list "dependencies" "gang" "quota" "pools" "locality" "labels" "preemption" }}
{{- /* kube-scheduler's own preemption would break gangs, and cannot reclaim quota. */}}
{{- if or (get $given . | default dict).enabled (and (eq . "preemption") (or (has "gang" $on) (has "quota" $on))) }}
{{- $on = append $on . }}
{{- end }}
{{- end }}
{{- if (.Values.scheduler).enabled }}
{{- toJson $on }}
{{- else }}[]
{{- end }}
{{- end }}

{{/* Takes that list. */}}
{{- define "headroom.scheduler.pluginRules" -}}
{{- if has "gang" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- if has "quota" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [elasticquotas], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [elasticquotas/status], verbs: [patch]}
{{- end }}
{{- if has "pools" . }}
- {apiGroups: [scheduling.alibabacloud.com], resources: [resourcepolicies], verbs: [list, watch]}
- {apiGroups: [scheduling.alibabacloud.com], resources: [resourcepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [patch]}
{{- end }}
{{- if has "dependencies" . }}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
{{- end }}
{{- if has "labels" . }}
- {apiGroups: [""], resources: [nodes], verbs: [patch]}
{{- end }}
{{- end }}
