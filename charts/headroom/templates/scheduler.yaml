{{- define "headroom.scheduler.config" -}}
{{- $plugins := include "headroom.scheduler.plugins" . | fromJsonArray -}}
apiVersion: kubescheduler.config.k8s.io/v1
kind: KubeSchedulerConfiguration
leaderElection:
  leaderElect: true
  resourceName: headroom-scheduler
  resourceNamespace: {{ .Release.Namespace }}
profiles:
  - schedulerName: headroom-scheduler
    plugins:
      multiPoint:
        enabled:
          - {name: HeadroomLoad, weight: 2}
          - {name: HeadroomTopology, weight: 10}
          {{- range without $plugins "labels" }}
          - {name: Headroom{{ title . }}{{ if eq . "locality" }}, weight: 2{{ end }}}
          {{- end }}
        # These two score by requests, which real load replaces. Requests must still fit.
        disabled:
          - name: NodeResourcesBalancedAllocation
          {{- if has "preemption" $plugins }}
          - name: DefaultPreemption
          {{- end }}
      preScore:
        disabled:
          - name: NodeResourcesFit
      score:
        disabled:
          - name: NodeResourcesFit
      {{- if has "quota" $plugins }}
      # It must come before DefaultBinder.
      bind:
        enabled:
          - name: HeadroomQuota
      {{- end }}
    pluginConfig:
      - name: HeadroomLoad
        args: {{- toYaml (.Values.scheduler.load | default dict) | nindent 10 }}
      {{- if has "locality" $plugins }}
      - name: HeadroomLocality
        args: {{- omit .Values.scheduler.plugins.locality "enabled" | toYaml | nindent 10 }}
      {{- end }}
{{- end }}

{{/* That with the user's keys, and a copy of the first profile for each extra name. */}}
{{- define "headroom.scheduler.wholeConfig" -}}
{{- $config := mergeOverwrite (include "headroom.scheduler.config" . | fromYaml) (.Values.scheduler.config | default dict) }}
{{- $names := list }}
{{- range $config.profiles }}
{{- $names = append $names .schedulerName }}
{{- end }}
{{- range .Values.scheduler.extraNames | default list | uniq }}
{{- if not (has . $names) }}
{{- $_ := set $config "profiles" (append $config.profiles (set (deepCopy (first $config.profiles)) "schedulerName" .)) }}
{{- end }}
{{- end }}
{{- toYaml $config }}
{{- end }}

{{- if .Values.scheduler.enabled }}
{{- $self := dict "root" . "name" "scheduler" }}
{{- $plugins := include "headroom.scheduler.plugins" . | fromJsonArray }}
{{- /* Some providers report a minor version such as "34+". The image is built from 1.37, and goes back three releases. */}}
{{- $minor := regexFind "^[0-9]+" .Capabilities.KubeVersion.Minor | int }}
{{- if lt $minor 34 }}
{{- fail (printf "scheduler.enabled needs Kubernetes 1.34 or later, and this is %s" .Capabilities.KubeVersion.Version) }}
{{- end }}
{{- $config := include "headroom.scheduler.wholeConfig" . | fromYaml }}
{{- $args := list "--config=/etc/headroom/config.yaml" (printf "--emulated-version=1.%d" (min $minor 37)) }}
{{ include "headroom.central.workload" (merge (dict "config" $config "args" $args "port" 10259 "readiness" "/readyz") $self) }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "headroom.central.metadata" (merge (dict "cluster" true) $self) | nindent 2 }}
rules:
  - apiGroups: [headroom.dev]
    resources: [nodemetrics, nodetopologies]
    verbs: [list, watch]
  {{- include "headroom.scheduler.pluginRules" $plugins | replace "\n" "\n  " }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
rules: {{- include "headroom.central.ownRules" $self | nindent 2 }}
{{- /* The cluster's own roles follow its version and its feature gates. */}}
{{- range list "headroom-scheduler" "system:kube-scheduler" "system:volume-scheduler" }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "ClusterRole" "role" .) $self) }}
{{- end }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "Role" "role" "headroom-scheduler" "namespace" .Release.Namespace) $self) }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "Role" "role" "extension-apiserver-authentication-reader" "namespace" "kube-system") $self) }}
{{- end }}
