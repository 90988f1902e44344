# An agent lends what a placeholder requests, so only the controller may make one. That gives the controller the right
# to create pods in every namespace, so it may make nothing else. See docs/jobs/fallback.md.
{{- $controller := print "system:serviceaccount:" .Release.Namespace ":headroom-controller" }}
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headroom-placeholders
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, pods/resize]}
  matchConditions:
    - name: is-a-placeholder-or-the-controllers
      expression: >-
        object.metadata.?labels[?"placeholder.headroom.dev/for"].hasValue() ||
        request.operation == "CREATE" && request.userInfo.username == {{ $controller | quote }}
  variables:
    - {name: byController, expression: request.userInfo.username == {{ $controller | quote }}}
    - {name: isNew, expression: request.operation == "CREATE"}
    - {name: spec, expression: dyn(object).spec}
    - {name: container, expression: "variables.spec.containers[0]"}
  validations:
    - expression: >-
        variables.byController || !variables.isNew && object.spec.containers == oldObject.spec.containers &&
          object.metadata.labels[?"placeholder.headroom.dev/for"] == oldObject.metadata.?labels[?"placeholder.headroom.dev/for"] &&
          object.metadata.?annotations[?"placeholder.headroom.dev/lends-since"] ==
            oldObject.metadata.?annotations[?"placeholder.headroom.dev/lends-since"]
      message: only headroom-controller may make or change a placeholder
      reason: Forbidden
    - expression: >-
        !variables.isNew || !variables.byController ||
          object.metadata.?labels[?"placeholder.headroom.dev/for"].hasValue() &&
          size(variables.spec.containers) == 1 && !has(variables.spec.initContainers) && !has(variables.spec.nodeName) &&
          !has(variables.spec.hostNetwork) && !has(variables.spec.hostPID) && !has(variables.spec.hostIPC) &&
          variables.spec.?priorityClassName.orValue("") == "headroom-placeholder" &&
          variables.spec.?volumes.orValue([]).all(volume, has(volume.persistentVolumeClaim)) &&
          variables.container.image == {{ include "headroom.image" . | quote }} &&
          variables.container.?command.orValue([]) == ["/headroom-controller", "placeholder"] &&
          variables.container.?env.orValue([]).all(variable, !has(variable.valueFrom)) &&
          !has(variables.container.args) && !has(variables.container.envFrom) && !has(variables.container.ports) &&
          !has(variables.container.volumeMounts) && !has(variables.container.volumeDevices) &&
          !has(variables.container.lifecycle) && !has(variables.container.startupProbe) &&
          !has(variables.container.livenessProbe) && !has(variables.container.readinessProbe) &&
          variables.container.?securityContext.?runAsNonRoot.orValue(false) &&
          !variables.container.?securityContext.?allowPrivilegeEscalation.orValue(true) &&
          !variables.container.?securityContext.?capabilities.?add.hasValue()
      message: the controller may create only a placeholder, with its own image, and with nothing mounted or added
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headroom-placeholders
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  policyName: headroom-placeholders
  validationActions: [Deny]
