{{- if include "headroom.borrow.guarded" . }}
# Holds the pods on lent capacity to what they borrowed: see docs/jobs/budgets.md.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headroom-guard
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      # Labels and annotations can also be changed through the status.
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [pods, pods/status, pods/resize]}
  matchConditions:
    - name: is-a-borrower
      expression: {{ include "headroom.borrow.isBorrower" . | squote }}
  variables:
    - {name: isNew, expression: request.operation == "CREATE"}
    - {name: containers, expression: "dyn(object).spec.?initContainers.orValue([]) + dyn(object).spec.containers"}
    - {name: oldContainers, expression: "dyn(oldObject).spec.?initContainers.orValue([]) + dyn(oldObject).spec.containers"}
    # Only what this request changes is judged, so that a pod from before the guard can still be updated.
    - {name: newAnnotations, expression: "dyn(object).metadata.?annotations.orValue({})"}
    - {name: oldAnnotations, expression: "variables.isNew ? {} : dyn(oldObject).metadata.?annotations.orValue({})"}
    - {name: newLabels, expression: "dyn(object).metadata.?labels.orValue({})"}
    - {name: oldLabels, expression: "variables.isNew ? {} : dyn(oldObject).metadata.?labels.orValue({})"}
    # Removing one counts too, since an operator may have used it to hold the pod down.
    - name: changedAnnotations
      expression: >-
        {{ include "headroom.borrow.guardedAnnotations" . }}
          .filter(key, variables.newAnnotations[?key] != variables.oldAnnotations[?key])
    # Whoever may change the configuration could turn any limit off.
    - name: isOperator
      expression: >-
        authorizer.group("").resource("configmaps").namespace({{ .Release.Namespace | quote }})
          .name("headroom-config").check("update").allowed()
    # No such resource exists. It only names the right that the role headroom-resize grants.
    - name: mayResize
      expression: >-
        authorizer.group("headroom.dev").resource("limits").namespace(request.namespace).check("update").allowed() ||
        variables.isOperator
  validations:
    - expression: >-
        !variables.isNew || {{ include "headroom.borrow.isAllowed" . }}
      messageExpression: >-
        "the namespace " + request.namespace + " does not allow pods on lent capacity: it needs the label headroom.dev/borrow=allowed"
      reason: Forbidden
    - expression: '!("headroom.dev/limits" in variables.changedAnnotations) || variables.mayResize'
      message: a pod on lent capacity may not change its limits without the role headroom-resize
      reason: Forbidden
    - expression: 'variables.changedAnnotations.all(key, key == "headroom.dev/limits") || variables.isOperator'
      message: a pod on lent capacity may not change its eviction or its memory QoS by annotation
      reason: Forbidden
    - expression: >-
        {{ include "headroom.borrow.batchClasses" . }}.all(key, batch,
          [[variables.newAnnotations, variables.oldAnnotations], [variables.newLabels, variables.oldLabels]].all(marks,
            marks[0][?key] == marks[1][?key] || marks[0][?key].orValue(batch).trim().lowerAscii() == batch)) ||
        variables.isOperator
      message: a pod on lent capacity must stay in the class batch
      reason: Forbidden
    - expression: >-
        request.?subResource.orValue("") != "resize" ||
        variables.containers.all(container, variables.oldContainers.all(old, old.name != container.name ||
          old.?resources.?limits.orValue({}).all(name, container.?resources.?limits[?name].hasValue() &&
            !quantity(container.resources.limits[name]).isGreaterThan(quantity(old.resources.limits[name]))))) ||
        variables.mayResize
      message: a pod on lent capacity may not raise its limits without the role headroom-resize
      reason: Forbidden
    # These three make a ResourceQuota on the class count all that is borrowed.
    - expression: >-
        !variables.isNew || object.spec.?priorityClassName.orValue("") in {{ include "headroom.borrow.priorityClasses" . }}
      message: 'a pod on lent capacity must have one of the PriorityClasses {{ include "headroom.borrow.priorityClasses" . }}'
      reason: Forbidden
    - expression: "!variables.isNew || !has(object.spec.resources)"
      message: a pod on lent capacity may not have pod-level resources, since a quota does not make it state its limits
      reason: Forbidden
    - expression: >-
        !variables.isNew || variables.containers.all(container, ["cpu", "memory"].all(name,
          !container.?resources.?limits[?name].hasValue() ||
          quantity(container.resources.requests[?("kubernetes.io/batch-" + name)].orValue("0")).asApproximateFloat() <=
            quantity(container.resources.limits[name]).asApproximateFloat() * (name == "cpu" ? 1000.0 : 1.0) + 0.9995))
      message: a container may not borrow more than its ordinary limit, which is what a quota counts
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headroom-guard
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  policyName: headroom-guard
  validationActions: [Deny]
{{- end }}
