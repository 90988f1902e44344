{{- /*
An edit of the ConfigMap, such as an emergency stop, outlasts every upgrade. One that would undo it fails here, while
the chart is rendered, since Helm has changed nothing yet. See docs/rollout/lifecycle.md.
*/}}

{{- /* The text of a configuration's settings, in one spelling. */}}
{{- define "headroom.config.text" -}}
{{ with . }}{{ toYaml . }}{{ else }}# Every key has a default.{{ end }}
{{ end }}

{{- /* Takes a dict with root, the text, and any more annotations. */}}
{{- define "headroom.config.configMap" -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: headroom-config
  namespace: {{ .root.Release.Namespace }}
  labels: {{- include "headroom.labels" .root | nindent 4 }}
  annotations:
    checksum/values: {{ include "headroom.config.text" .root.Values.config | sha256sum | quote }}
    {{- with .annotations }}{{ toYaml . | nindent 4 }}{{ end }}
data: {{- dict "config.yaml" .text | toYaml | nindent 2 }}
{{- end }}

{{- $wanted := include "headroom.config.text" .Values.config }}
{{- $live := lookup "v1" "ConfigMap" .Release.Namespace "headroom-config" }}
{{- $liveText := dig "data" "config.yaml" "" $live }}
{{- $liveSettings := include "headroom.config.text" (fromYaml $liveText) }}
{{- $annotations := dig "metadata" "annotations" dict $live }}
{{- $lastChecksum := get $annotations "checksum/values" }}

{{- /* Helm's field manager is named after the program that runs it, such as helm or helm-controller. */}}
{{- $hasOtherWriter := false }}
{{- range dig "metadata" "managedFields" list $live }}
{{- if and (not (contains "helm" .manager)) (hasKey (dig "fieldsV1" "f:data" dict .) "f:config.yaml") }}
{{- $hasOtherWriter = true }}
{{- end }}
{{- end }}

{{- /* Without a checksum the last value is unknown, so it is taken to be the same unless Helm alone wrote the text. */}}
{{- $valueIsNew := not $hasOtherWriter }}
{{- $isEdited := $hasOtherWriter }}
{{- if $lastChecksum }}
{{- $valueIsNew = ne $lastChecksum (sha256sum $wanted) }}
{{- $isEdited = not (has $lastChecksum (list (sha256sum $liveText) (sha256sum $liveSettings))) }}
{{- end }}
{{- $kubectl := printf "kubectl -n %s" .Release.Namespace }}

{{- if not .Values.configMap.create }}
{{- $isOurs := eq (get $annotations "meta.helm.sh/release-name") .Release.Name }}
{{- if and $isEdited $isOurs (ne (get $annotations "helm.sh/resource-policy") "keep") }}
{{- fail (printf `the ConfigMap headroom-config has been edited, and with configMap.create=false Helm would delete it. Nothing was changed.
To keep it, first run: %s annotate configmap headroom-config helm.sh/resource-policy=keep` $kubectl) }}
{{- end }}
{{- else }}
{{- if and $valueIsNew $isEdited (ne $liveSettings $wanted) }}
{{- fail (printf `the ConfigMap headroom-config has been edited, and the new value of "config" would undo that. Nothing was changed.
To keep the edit, leave "config" as it was, or set it to what this prints: %[1]s get configmap headroom-config -o jsonpath='{.data.config\.yaml}'
To replace the edit, run this and upgrade again. Running agents keep their configuration meanwhile: %[1]s delete configmap headroom-config` $kubectl) }}
{{- end }}
{{ include "headroom.config.configMap" (dict "root" . "text" (ternary $wanted $liveText $valueIsNew)) }}
{{- if and $valueIsNew $hasOtherWriter }}
---
{{- /*
The field belongs to whoever last edited it, even if the edit is gone, and server-side apply would stop at that
conflict. Helm deletes a hook's object and creates it again, which gives the field back to Helm.
*/}}
{{ include "headroom.config.configMap" (dict "root" . "text" $wanted "annotations" (dict "helm.sh/hook" "pre-upgrade")) }}
{{- end }}
{{- if .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/ValidatingAdmissionPolicy" }}
---
# A rollback renders nothing, and an edit can come after the rendering. Only the API server can refuse those.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headroom-config
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  # It must never hold up an emergency stop.
  failurePolicy: Ignore
  matchConstraints:
    namespaceSelector:
      matchLabels: {kubernetes.io/metadata.name: {{ .Release.Namespace | quote }}}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [configmaps], resourceNames: [headroom-config]}
  variables:
    # The field's managers, before and after.
    - name: writers
      expression: >-
        [dyn(oldObject), dyn(object)].map(version, version.metadata.?managedFields.orValue([]).map(entry,
          entry.?fieldsV1[?"f:data"][?"f:config.yaml"].hasValue(), entry.manager))
  validations:
    - expression: >-
        object.?data[?"config.yaml"] == oldObject.?data[?"config.yaml"] ||
        variables.writers[0].all(name, name.contains("helm")) || !variables.writers[1].exists(name, name.contains("helm"))
      message: >-
        the ConfigMap headroom-config has been edited, and the edit stays.
        To replace it, delete the ConfigMap and run Helm again
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headroom-config
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  policyName: headroom-config
  validationActions: [Deny]
{{- end }}
{{- end }}
