{{- if include "headroom.borrow.enabled" . }}
# Tells the policies for pods what they cannot see of a pod's Job.
{{ include "headroom.borrow.mutating" (list . "Policy" "headroom-borrow-jobs") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    namespaceSelector:
      matchExpressions: {{- include "headroom.borrow.allowingNamespaces" . | nindent 8 }}
    resourceRules:
      - {apiGroups: [batch], apiVersions: [v1], operations: [CREATE], resources: [jobs]}
  variables:
    - {name: rules, expression: "dyn(object).spec.?podFailurePolicy.?rules.orValue([])"}
    # It must see its pods' disruptions: another controller supervises it, or it has a rule for them.
    - name: hasOwnRules
      expression: >-
        object.metadata.?ownerReferences.orValue([]).exists(owner,
          owner.?controller.orValue(false) && !(owner.apiVersion == "batch/v1" && owner.kind == "CronJob")) ||
        variables.rules.exists(rule, size(rule.?onPodConditions.orValue([])) > 0 && rule.action != "Ignore")
    - name: labels
      expression: >-
        variables.hasOwnRules ? {"job.headroom.dev/retries": "own"} :
        variables.rules.exists(rule, rule.action == "FailJob") ? {"job.headroom.dev/fails-on-exit-code": "true"} : {}
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: >-
          size(variables.labels) == 0 ? Object{} :
          Object{spec: Object.spec{template: Object.spec.template{metadata: Object.spec.template.metadata{
            labels: variables.labels}}}}
---
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-jobs") }}
spec:
  policyName: headroom-borrow-jobs
{{- end }}
{{- if include "headroom.borrow.served" . }}
---
# Decides what a borrower's end means, in the same write that reports it. It stays when borrow.policy is turned off,
# since the pods that run then still need it. Without it their Jobs would run them again, which loses no work.
#
# It may change no label: NodeRestriction would refuse that as the kubelet's doing.
{{ include "headroom.borrow.mutating" (list . "Policy" "headroom-borrow-outcome") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: has-ended
      expression: object.status.?phase.orValue("") in ["Succeeded", "Failed"]
    - name: is-a-borrower
      expression: >-
        object.metadata.?annotations[?"headroom.dev/original-requests"].hasValue() ||
        {{ include "headroom.borrow.isBorrower" . }}
  variables:
    - {name: tracking, expression: '"batch.kubernetes.io/job-tracking"'}
    - {name: finalizers, expression: "dyn(object).metadata.?finalizers.orValue([])"}
    - {name: hadEnded, expression: 'oldObject.status.?phase.orValue("") in ["Succeeded", "Failed"]'}
    - name: disrupted
      expression: >-
        has(oldObject.metadata.deletionTimestamp) || object.status.?conditions.orValue([]).exists(condition,
          condition.type == "DisruptionTarget" && condition.status == "True")
    # The offer fell as a scheduler bound the pod. A pod that names its node would be rejected again and again.
    - name: rejected
      expression: >-
        object.status.?reason.orValue("").startsWith("OutOfkubernetes.io/batch-") &&
        oldObject.status.?conditions.orValue([]).exists(condition, condition.type == "PodScheduled")
    # With no limit of its own, a container is killed only when the node runs out, and batch work is killed first.
    - name: killedForTheNode
      expression: >-
        !object.spec.?resources.?limits[?"memory"].hasValue() &&
        !object.metadata.?annotations[?"headroom.dev/limits"].hasValue() &&
        (object.status.?initContainerStatuses.orValue([]) + object.status.?containerStatuses.orValue([])).exists(status,
          status.?state.?terminated.?reason.orValue("") == "OOMKilled" &&
          (object.spec.?initContainers.orValue([]) + object.spec.containers).exists(container,
            container.name == status.name &&
            !["memory", "kubernetes.io/batch-memory"].exists(name, container.?resources.?limits[?name].hasValue())))
    - {name: labels, expression: "dyn(object).metadata.?labels.orValue({})"}
    - {name: isFree, expression: 'variables.labels[?"job.headroom.dev/retries"].orValue("") == "free"'}
    - name: endedByItself
      expression: >-
        !variables.disrupted && !variables.rejected && (object.status.phase == "Succeeded" || !variables.killedForTheNode)
    - {name: counts, expression: "variables.isFree && variables.endedByItself && !variables.hadEnded"}
    # The kubelet sends them again with each write. A pod that is being deleted is about to lose them anyway.
    - name: hidesExitCodes
      expression: >-
        variables.isFree && !variables.endedByItself && !(variables.hadEnded && has(oldObject.status.containerStatuses)) &&
        (has(oldObject.metadata.deletionTimestamp) || "job.headroom.dev/fails-on-exit-code" in variables.labels)
  mutations:
    # A program that shuts down gracefully exits with 0, but its work is not done.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          object.status.phase == "Succeeded" && oldObject.status.?phase.orValue("") != "Succeeded" &&
          object.spec.restartPolicy != "Always" && variables.disrupted ?
            [JSONPatch{op: "add", path: "/status/phase", value: "Failed"}] : []
    # A Job counts a pod only if it has this finalizer. A pod that was rejected before it ran counts for no Job.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.counts && !(variables.tracking in variables.finalizers) ?
            [JSONPatch{op: "add", path: "/metadata/finalizers", value: variables.finalizers + [variables.tracking]}] :
          variables.rejected && !has(oldObject.status.startTime) && variables.tracking in variables.finalizers ?
            [JSONPatch{op: "add", path: "/metadata/finalizers",
              value: variables.finalizers.filter(name, name != variables.tracking)}] : []
    # A rule that fails the Job on an exit code looks at every failed pod, even one that the Job does not count.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.hidesExitCodes ? [] :
          (has(object.status.containerStatuses) ? [JSONPatch{op: "remove", path: "/status/containerStatuses"}] : []) +
          (has(object.status.initContainerStatuses) ? [JSONPatch{op: "remove", path: "/status/initContainerStatuses"}] : [])
---
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-outcome-by-namespace") }}
spec:
  policyName: headroom-borrow-outcome
  matchResources:
    namespaceSelector:
      matchExpressions: {{- include "headroom.borrow.allowingNamespaces" . | nindent 8 }}
---
# A namespace may lose its label while its borrowers run. Every converted pod has this one.
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-outcome-by-pod") }}
spec:
  policyName: headroom-borrow-outcome
  matchResources:
    objectSelector:
      matchLabels: {headroom.dev/qos: batch}
    namespaceSelector:
      matchExpressions: [{key: headroom.dev/borrow, operator: NotIn, values: ["true", allowed]}]
{{- end }}
