{{- define "headroom.descheduler.profile" -}}
name: headroom
plugins:
  balance:
    enabled: [HeadroomHotspot]
pluginConfig:
  - name: DefaultEvictor
    args: {{- toYaml (.Values.descheduler.evictor | default dict) | nindent 6 }}
  - name: HeadroomHotspot
    args: {{- toYaml (.Values.descheduler.hotspot | default dict) | nindent 6 }}
{{- end }}

{{- if .Values.descheduler.enabled }}
{{- $self := dict "root" . "name" "descheduler" }}
{{- $given := .Values.descheduler.policy | default dict }}
{{- $profiles := prepend ($given.profiles | default list) (include "headroom.descheduler.profile" . | fromYaml) }}
{{- $config := merge (dict "apiVersion" "descheduler/v1alpha2" "kind" "DeschedulerPolicy" "profiles" $profiles) $given }}
{{- $args := list
  "--policy-config-file=/etc/headroom/config.yaml"
  (print "--descheduling-interval=" .Values.descheduler.interval)
  (print "--dry-run=" .Values.descheduler.dryRun)
  "--leader-elect=true"
  "--leader-elect-resource-name=headroom-descheduler"
  (print "--leader-elect-resource-namespace=" .Release.Namespace)
  "--leader-elect-lease-duration=30s" "--leader-elect-renew-deadline=20s" "--leader-elect-retry-period=4s"
  "--v=1" }}
{{ include "headroom.central.workload" (merge (dict "config" $config "args" $args "port" 10258 "readiness" "/healthz") $self) }}
---
# The descheduler fills this with its recent moves. The chart makes it, so that it goes with the release.
apiVersion: v1
kind: ConfigMap
metadata:
  name: headroom-moves
  namespace: {{ .Release.Namespace }}
  labels: {{- include "headroom.labels" . | nindent 4 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "headroom.central.metadata" (merge (dict "cluster" true) $self) | nindent 2 }}
rules:
  - apiGroups: [headroom.dev]
    resources: [nodemetrics]
    verbs: [list]
  - apiGroups: [""]
    resources: [nodes, namespaces, pods, persistentvolumeclaims]
    verbs: [get, list, watch]
  - apiGroups: [""]
    resources: [persistentvolumes]
    verbs: [get]
  - apiGroups: [scheduling.k8s.io]
    resources: [priorityclasses]
    verbs: [get, list, watch]
  - apiGroups: [policy]
    resources: [poddisruptionbudgets]
    verbs: [get, list, watch]
  - apiGroups: ["", events.k8s.io]
    resources: [events]
    verbs: [create, update, patch]
  {{- if not .Values.descheduler.dryRun }}
  - apiGroups: [""]
    resources: [pods/eviction]
    verbs: [create]
  {{- end }}
  {{- if $given.metricsProviders }}
  - apiGroups: [metrics.k8s.io]
    resources: [nodes, pods]
    verbs: [get, list]
  {{- end }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
rules: {{- include "headroom.central.ownRules" $self | nindent 2 }}
  - apiGroups: [""]
    resources: [configmaps]
    resourceNames: [headroom-moves]
    verbs: [get, update]
---
{{ include "headroom.central.binding" (merge (dict "kind" "ClusterRole" "role" "headroom-descheduler") $self) }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "Role" "role" "headroom-descheduler" "namespace" .Release.Namespace) $self) }}
{{- end }}
