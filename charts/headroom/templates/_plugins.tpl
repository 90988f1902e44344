{{/* The opt-in plugins that are on, as a JSON list in the profile's order. Pools count before locality, and preemption comes last. */}}
{{- define "headroom.scheduler.plugins" -}}
{{- $on := list }}
{{- $given := .Values.scheduler.plugins | default dict }}
{{- range list "dependencies" "gang" "quota" "pools" "locality" "labels" "preemption" }}
{{- /* kube-scheduler's own preemption would break gangs, and cannot reclaim quota. */}}
{{- if or (get $given . | default dict).enabled (and (eq . "preemption") (or (has "gang" $on) (has "quota" $on))) }}
{{- $on = append $on . }}
{{- end }}
{{- end }}
{{- if .Values.scheduler.enabled }}
{{- toJson $on }}
{{- else }}[]
{{- end }}
{{- end }}

{{/* Takes that list. */}}
{{- define "headroom.scheduler.pluginRules" -}}
{{- if has "gang" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
{{- end }}
{{- if has "quota" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [elasticquotas], verbs: [list, watch]}
{{- end }}
{{- if has "pools" . }}
- {apiGroups: [scheduling.alibabacloud.com], resources: [resourcepolicies], verbs: [list, watch]}
{{- end }}
{{- if has "dependencies" . }}
- {apiGroups: [apps], resources: [deployments, daemonsets], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
{{- end }}
{{- end }}

{{/* What headroom-controller runs, as a JSON list. It is not installed if that is empty. */}}
{{- define "headroom.controllers" -}}
{{- $on := ternary (list "fallback" "ledger" "lenders") list (not (not .Values.controller.enabled)) }}
{{- if .Values.borrow.kueue }}
{{- $on = append $on "kueue" }}
{{- end }}
{{- range include "headroom.scheduler.plugins" . | fromJsonArray }}
{{- if has . (list "gang" "quota" "pools" "labels") }}
{{- $on = append $on . }}
{{- end }}
{{- end }}
{{- toJson $on }}
{{- end }}

{{/* Takes that list. */}}
{{- define "headroom.controllerRules" -}}
- {apiGroups: [""], resources: [events], verbs: [create, patch]}
{{- if has "fallback" . }}
- {apiGroups: [""], resources: [namespaces, nodes, events], verbs: [list, watch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [get, list, watch, create, patch, delete]}
- {apiGroups: [""], resources: [pods/status], verbs: [patch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [headroom-borrower], verbs: [list, watch, patch]}
{{- end }}
{{- if has "ledger" . }}
- {apiGroups: [headroom.dev], resources: [nodemetrics], verbs: [list, watch]}
- {apiGroups: [headroom.dev], resources: [ledgers], verbs: [get, list, create, update, delete]}
- {apiGroups: [headroom.dev], resources: [usages], verbs: [create, patch, delete]}
- {apiGroups: [authentication.k8s.io], resources: [tokenreviews], verbs: [create]}
- {apiGroups: [authorization.k8s.io], resources: [subjectaccessreviews], verbs: [create]}
{{- end }}
{{- if has "lenders" . }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [headroom-borrower], verbs: [list, watch, patch]}
{{- end }}
{{- if has "kueue" . }}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [resourceflavors], verbs: [list, watch]}
- {apiGroups: [kueue.x-k8s.io], resources: [clusterqueues], verbs: [list, watch, patch]}
{{- end }}
{{- if has "gang" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [podgroups/status], verbs: [patch]}
- {apiGroups: [batch], resources: [jobs], verbs: [list, watch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch]}
{{- end }}
{{- if has "quota" . }}
- {apiGroups: [scheduling.x-k8s.io], resources: [elasticquotas], verbs: [list, watch]}
- {apiGroups: [scheduling.x-k8s.io], resources: [elasticquotas/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods, namespaces], verbs: [list, watch]}
{{- end }}
{{- if has "pools" . }}
- {apiGroups: [scheduling.alibabacloud.com], resources: [resourcepolicies], verbs: [list, watch]}
- {apiGroups: [scheduling.alibabacloud.com], resources: [resourcepolicies/status], verbs: [patch]}
- {apiGroups: [""], resources: [pods], verbs: [list, watch, patch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch]}
{{- end }}
{{- if has "labels" . }}
- {apiGroups: [headroom.dev], resources: [nodemetrics, nodetopologies], verbs: [list, watch]}
- {apiGroups: [""], resources: [nodes], verbs: [list, watch, patch]}
{{- end }}
{{- end }}
