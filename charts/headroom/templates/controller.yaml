{{- $controllers := include "headroom.controllers" . | fromJsonArray }}
{{- if $controllers }}
{{- $self := dict "root" . "name" "controller" }}
{{- $values := .Values.controller }}
{{- $placed := $values }}
{{- if and .Values.scheduler.enabled (not (or $values.nodeSelector $values.tolerations $values.priorityClassName)) }}
{{- /* The scheduler's plugins need it, so it goes where the scheduler can. */}}
{{- $placed = .Values.scheduler }}
{{- end }}
apiVersion: v1
kind: ServiceAccount
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
---
# The chart makes the lease, so that it goes with the release.
apiVersion: coordination.k8s.io/v1
kind: Lease
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
---
apiVersion: apps/v1
kind: Deployment
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
spec:
  replicas: {{ $values.replicas }}
  minReadySeconds: 5
  selector:
    matchLabels:
      app.kubernetes.io/name: headroom-controller
  template:
    metadata:
      labels:
        app.kubernetes.io/name: headroom-controller
        headroom.dev/qos: none
        {{- include "headroom.labels" . | nindent 8 }}
    spec:
      {{- include "headroom.central.podSpec" (merge (dict "values" $placed) $self) | nindent 6 }}
      containers:
        - name: controller
          image: {{ include "headroom.image" . | quote }}
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          command: [/headroom-controller]
          args:
            - --namespace={{ .Release.Namespace }}
            - --listen=:9756
            - --controllers={{ join "," $controllers }}
            - {{ print "--placeholder-image=" (include "headroom.image" .) | quote }}
            - {{ print "--agent-nodes=" (include "headroom.agentNodes" . | fromYaml | toJson) | quote }}
            {{- if .Values.scheduler.enabled }}
            {{- range (include "headroom.scheduler.wholeConfig" . | fromYaml).profiles }}
            - {{ print "--scheduler-names=" (.schedulerName | default "default-scheduler") | quote }}
            {{- end }}
            {{- end }}
          ports:
            - {name: metrics, containerPort: 9756}
          resources: {{- toYaml ($values.resources | default dict) | nindent 12 }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata: {{- include "headroom.central.metadata" (merge (dict "cluster" true) $self) | nindent 2 }}
rules: {{- include "headroom.controllerRules" $controllers | nindent 2 }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata: {{- include "headroom.central.metadata" $self | nindent 2 }}
rules: {{- include "headroom.central.ownRules" $self | nindent 2 }}
  {{- if or (has "lenders" $controllers) (has "labels" $controllers) }}
  - {apiGroups: [""], resources: [configmaps], resourceNames: [headroom-config], verbs: [list, watch]}
  {{- end }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "ClusterRole" "role" "headroom-controller") $self) }}
---
{{ include "headroom.central.binding" (merge (dict "kind" "Role" "role" "headroom-controller" "namespace" .Release.Namespace) $self) }}
---
# RBAC cannot narrow a right to some pods, or to some fields.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata: {{- include "headroom.central.metadata" (merge (dict "cluster" true) $self) | nindent 2 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE, DELETE], resources: [pods, pods/status]}
      - {apiGroups: [scheduling.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [priorityclasses]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes]}
  matchConditions:
    - name: is-the-controller
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:headroom-controller"
  variables:
    - {name: resource, expression: request.resource.resource}
    - {name: before, expression: dyn(oldObject)}
    - {name: after, expression: dyn(object)}
    # The two versions' metadata, each way round, so that what is removed counts as well as what is added.
    - name: pairs
      expression: "[[variables.before.metadata, variables.after.metadata], [variables.after.metadata, variables.before.metadata]]"
    - name: sameFinalizers
      expression: variables.after.metadata.?finalizers == variables.before.metadata.?finalizers
    - {name: isPlaceholder, expression: 'variables.before.metadata.?labels[?"placeholder.headroom.dev/for"].hasValue()'}
  validations:
    - expression: >-
        variables.resource != "pods" || request.operation == "UPDATE" && variables.sameFinalizers || variables.isPlaceholder ||
          variables.before.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "Job") && (
            variables.before.metadata.?annotations[?"headroom.dev/original-requests"].hasValue() ||
            variables.before.metadata.?annotations[?"headroom.dev/not-borrowing"].orValue("").startsWith("its Job waited") &&
              !has(variables.before.spec.nodeName))
      message: the controller may touch only the pods of Jobs that were moved to lent capacity, and placeholders
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue("") != "status" || !has(variables.before.spec.nodeName) &&
          variables.before.metadata.?labels[?"headroom.dev/qos"].orValue("") == "batch" &&
          variables.after.status.?phase == variables.before.status.?phase &&
          variables.after.status.?podIPs == variables.before.status.?podIPs
      message: the controller may change the status only of a batch pod that waits for a node
      reason: Forbidden
    - expression: >-
        variables.resource != "pods" || request.operation == "DELETE" ||
          variables.after.spec == variables.before.spec &&
          variables.pairs.all(p, p[0].?ownerReferences == p[1].?ownerReferences &&
            p[0].?labels.orValue({}).all(key, p[0].labels[?key] == p[1].?labels[?key] || key == "placeholder.headroom.dev/crowded") &&
            p[0].?annotations.orValue({}).all(key, p[0].annotations[?key] == p[1].?annotations[?key] ||
              key in ["controller.kubernetes.io/pod-deletion-cost", "headroom.dev/deletion-cost", "placeholder.headroom.dev/lends-since"]))
      message: the controller may change only a pod's finalizers and its deletion cost
      reason: Forbidden
    - expression: >-
        variables.resource != "nodes" || variables.after.?spec == variables.before.?spec && variables.sameFinalizers &&
          variables.pairs.all(p, p[0].?annotations == p[1].?annotations && p[0].?ownerReferences == p[1].?ownerReferences &&
            p[0].?labels.orValue({}).all(key, p[0].labels[?key] == p[1].?labels[?key] || key.startsWith("node.headroom.dev/")))
      message: the controller may change only a node's labels under node.headroom.dev/
      reason: Forbidden
    - expression: variables.resource != "priorityclasses" || variables.after.?globalDefault == variables.before.?globalDefault
      message: the controller may not change which PriorityClass is the default
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata: {{- include "headroom.central.metadata" (merge (dict "cluster" true) $self) | nindent 2 }}
spec:
  policyName: headroom-controller
  validationActions: [Deny]
{{- end }}
