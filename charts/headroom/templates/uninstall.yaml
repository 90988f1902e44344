{{- $cleanup := .Values.cleanup }}
{{- /* Server-side apply would stop halfway at the cleanup's changes, and client-side apply would leave the agents stopped. */}}
{{- $agents := lookup "apps/v1" "DaemonSet" .Release.Namespace "headroom-agent" }}
{{- if hasKey (dig "spec" "template" "spec" "nodeSelector" dict $agents) "cleanup.headroom.dev/agents-stopped" }}
{{- fail (printf `headroom cleanup has stopped the agents. Nothing was changed. Finish with helm uninstall, or first start Headroom again:
kubectl -n %s patch daemonset headroom-agent -p '{"spec":{"template":{"spec":{"nodeSelector":{"cleanup.headroom.dev/agents-stopped":null}}}}}'
kubectl annotate priorityclass headroom-borrower cleanup.headroom.dev/borrowing-stopped-
If the cleanup has stopped the controller, scale its Deployment back too` .Release.Namespace) }}
{{- end }}

{{- /* These exist only during helm uninstall, so their rights do not stand idle. */}}
{{- define "headroom.uninstall.metadata" -}}
name: headroom-uninstall
labels: {{- include "headroom.labels" .root | nindent 2 }}
annotations:
  helm.sh/hook: pre-delete
  helm.sh/hook-weight: {{ .weight | quote }}
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded{{ if not .job }},hook-failed{{ end }}
  {{- if .job }}
  helm.sh/hook-output-log-policy: hook-succeeded,hook-failed
  {{- end }}
{{- end }}

{{- /*
To kubectl apply, a hook is a Job like any other, and it would uninstall at once. So the hook is left out where nothing
can be looked up, which is under helm template and the tools that call it. The Job itself checks again: see --helm-release.
*/}}
{{- if and (ne (toString $cleanup.enabled) "false") (lookup "v1" "Namespace" "" "kube-system") }}
{{- $metadata := include "headroom.uninstall.metadata" (dict "root" . "weight" 0) }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- $metadata | nindent 2 }}
rules:
  - {apiGroups: [""], resources: [nodes, pods], verbs: [get, list, patch]}
  - {apiGroups: [""], resources: [nodes/status], verbs: [patch]}
  - {apiGroups: [""], resources: [pods/eviction], verbs: [create]}
  - {apiGroups: [batch], resources: [jobs], verbs: [get]}
  - {apiGroups: [scheduling.k8s.io], resources: [priorityclasses], resourceNames: [headroom-borrower], verbs: [patch]}
  - {apiGroups: [headroom.dev], resources: [nodemetrics], verbs: [list]}
  - {apiGroups: [topology.node.k8s.io], resources: [noderesourcetopologies], verbs: [list, delete]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- $metadata | nindent 2 }}
  namespace: {{ .Release.Namespace }}
rules:
  - {apiGroups: [apps], resources: [daemonsets], resourceNames: [headroom-agent], verbs: [get, patch]}
  - {apiGroups: [apps], resources: [deployments/scale], resourceNames: [headroom-controller], verbs: [patch]}
  - {apiGroups: [""], resources: [pods], verbs: [create, get, delete]}
  - {apiGroups: [""], resources: [pods/log], verbs: [get]}
  # Helm's record of the release is in one of these.
  - {apiGroups: [""], resources: [secrets, configmaps], verbs: [list]}
  {{- include "headroom.sccRule" (dict "root" . "scc" "nonroot-v2") | replace "\n" "\n  " }}
{{- range list "ClusterRole" "Role" }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ . }}Binding
metadata: {{- include "headroom.uninstall.metadata" (dict "root" $ "weight" 1) | nindent 2 }}
  {{- if eq . "Role" }}
  namespace: {{ $.Release.Namespace }}
  {{- end }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ . }}, name: headroom-uninstall}
subjects:
  - {kind: ServiceAccount, name: headroom-uninstall, namespace: {{ $.Release.Namespace | quote }}}
{{- end }}
---
apiVersion: batch/v1
kind: Job
metadata: {{- include "headroom.uninstall.metadata" (dict "root" . "weight" 2 "job" true) | nindent 2 }}
  namespace: {{ .Release.Namespace }}
spec:
  backoffLimit: 0
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headroom-uninstall
        headroom.dev/qos: none
    spec:
      serviceAccountName: headroom-uninstall
      restartPolicy: Never
      priorityClassName: {{ .Values.agent.priorityClassName | quote }}
      nodeSelector: {{- merge (dict "kubernetes.io/os" "linux") ($cleanup.nodeSelector | default dict) | toYaml | nindent 8 }}
      # Not the agent's, which would let it land on a node that is down.
      tolerations: {{- $cleanup.tolerations | default list | toYaml | nindent 8 }}
      {{- with .Values.image.pullSecrets }}
      imagePullSecrets: {{- toYaml . | nindent 8 }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: uninstall
          image: {{ include "headroom.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/headroom, cleanup, --skip-unreachable]
          args:
            - --headroom-namespace={{ .Release.Namespace }}
            - --helm-release={{ .Release.Name }}
            - --timeout={{ $cleanup.timeout | default "4m" }}
            {{- if $cleanup.force }}
            - --force
            {{- end }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
{{- end }}
