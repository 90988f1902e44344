{{/* Is "true" if the cluster is known to serve MutatingAdmissionPolicies, and otherwise empty. */}}
{{- define "headroom.borrow.served" -}}
{{- $served := .Capabilities.APIVersions.Has "admissionregistration.k8s.io/v1/MutatingAdmissionPolicy" }}
{{- /* helm template knows no kinds. Unless it is told a version, Helm 4.2 assumes 1.36.0, which says nothing. */}}
{{- $recent := semverCompare ">=1.36.1-0" .Capabilities.KubeVersion.Version }}
{{- if or $served $recent (eq (toString .Values.borrow.policy) "true") }}true{{ end }}
{{- end }}

{{/* Is "true" if the chart installs the admission policies for the borrow label, and otherwise empty. */}}
{{- define "headroom.borrow.enabled" -}}
{{- if ne (toString .Values.borrow.policy) "false" }}{{ include "headroom.borrow.served" . }}{{ end }}
{{- end }}

{{/* Is "true" unless the guard has been turned off. */}}
{{- define "headroom.borrow.guarded" -}}
{{- if ne (toString .Values.borrow.guard.enabled) "false" }}true{{ end }}
{{- end }}

{{/* A CEL list of the PriorityClasses that a guarded borrower may have. */}}
{{- define "headroom.borrow.priorityClasses" -}}
{{ prepend (.Values.borrow.guard.priorityClasses | default list) "headroom-borrower" | toJson }}
{{- end }}

{{/* A CEL list of the annotations with which a pod could loosen what holds it down. */}}
{{- define "headroom.borrow.guardedAnnotations" -}}
["headroom.dev/limits", "headroom.dev/eviction", "headroom.dev/memory-qos", "koordinator.sh/eviction-policy", "koordinator.sh/memoryQOS", "alibabacloud.com/memoryQOS"]
{{- end }}

{{/* A CEL map from each key that names a class to its name for batch work. */}}
{{- define "headroom.borrow.batchClasses" -}}
{"headroom.dev/qos": "batch", "koordinator.sh/qosClass": "be", "alibabacloud.com/qosClass": "be"}
{{- end }}

{{/* A CEL condition: the pod in "object" requests lent resources. */}}
{{- define "headroom.borrow.isBorrower" -}}
(object.spec.?initContainers.orValue([]) + object.spec.containers).exists(container, ["kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"].exists(name, container.?resources.?requests[?name].hasValue()))
{{- end }}

{{/* A CEL condition: a label asks for lent capacity for the pod in "object". Labelled in internal/borrow says the same. */}}
{{- define "headroom.borrow.isLabelled" -}}
object.metadata.?labels[?"headroom.dev/borrow"].or(dyn(namespaceObject).metadata.?labels[?"headroom.dev/borrow"]).orValue("") == "true"
{{- end }}

{{/* A CEL condition: the pod's Namespace allows borrowing. */}}
{{- define "headroom.borrow.isAllowed" -}}
dyn(namespaceObject).metadata.?labels[?"headroom.dev/borrow"].orValue("") in ["true", "allowed"]
{{- end }}

{{/* Terms of a namespaceSelector. The label has no effect in the namespaces that this one leaves out. */}}
{{- define "headroom.borrow.namespaces" -}}
- {key: kubernetes.io/metadata.name, operator: NotIn, values: {{ list "kube-system" .Release.Namespace | toJson }}}
{{- end }}

{{- define "headroom.borrow.allowingNamespaces" -}}
- {key: headroom.dev/borrow, operator: In, values: ["true", allowed]}
{{- end }}

{{/* The start of a policy or a binding, up to "spec:". Takes a list of the root, the end of the kind, and the name. */}}
{{- define "headroom.borrow.mutating" -}}
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmission{{ index . 1 }}
metadata:
  name: {{ index . 2 }}
  labels: {{- include "headroom.labels" (index . 0) | nindent 4 }}
{{- end }}

{{/* The variables that end in whyNot: why a pod must stay on ordinary capacity, or "" if it may borrow. internal/borrow says the same. */}}
{{- define "headroom.borrow.whyNot" -}}
- {name: spec, expression: dyn(object).spec}
- {name: labels, expression: "dyn(object).metadata.?labels.orValue({})"}
- {name: annotations, expression: "dyn(object).metadata.?annotations.orValue({})"}
- {name: owners, expression: "dyn(object).metadata.?ownerReferences.orValue([])"}
- {name: converted, expression: '"headroom.dev/original-requests" in variables.annotations'}
- {name: containers, expression: "variables.spec.?initContainers.orValue([]) + variables.spec.containers"}
- {name: isBorrower, expression: {{ include "headroom.borrow.isBorrower" . | squote }}}
- {name: optsIn, expression: 'variables.labels[?"headroom.dev/borrow"].orValue("") == "true" || variables.isBorrower'}
# The cluster's default class has been filled in by now. Only managedFields tells it from one that was named.
- name: namesPriority
  expression: >-
    has(object.spec.priorityClassName) && (!has(object.metadata.managedFields) ||
      object.metadata.managedFields.exists(entry, entry.?fieldsV1[?"f:spec"][?"f:priorityClassName"].hasValue()))
# A pod that asks to borrow, or names a class, overrides its namespace's default class.
- name: hasOtherClass
  expression: >-
    {{ include "headroom.borrow.batchClasses" . }}.exists(key, batch,
      [variables.annotations, variables.labels].exists(marks, marks[?key].orValue(batch).trim().lowerAscii() != batch)) ||
    !variables.optsIn && !("headroom.dev/qos" in variables.annotations) && !("headroom.dev/qos" in variables.labels) &&
    dyn(namespaceObject).metadata.?annotations[?"headroom.dev/qos"]
      .or(dyn(namespaceObject).metadata.?labels[?"headroom.dev/qos"]).orValue("batch").trim().lowerAscii() != "batch"
- name: leadsOthers
  expression: >-
    {"spark-role": "driver", "ray.io/node-type": "head", "app.kubernetes.io/component": "runner-scale-set-listener"}
      .exists(key, role, variables.labels[?key].orValue("") == role)
# The hooks of GitHub's runner give a build the runner's node, for the volume that they share.
- {name: followsItsRunner, expression: 'has(variables.spec.nodeName) && "runner-pod" in variables.labels'}
{{- if .Values.controller.enabled }}
# A request's own entry in managedFields is the only clock that a policy has.
- name: isControllerDown
  expression: >-
    dyn(object).metadata.?managedFields.orValue([]).exists(entry,
      string(entry.?time.orValue("")) > params.metadata.?annotations[?"controller.headroom.dev/alive-until"].orValue("never"))
- name: needsController
  expression: >-
    !variables.owners.exists(owner, owner.kind == "Job") && variables.annotations[?"headroom.dev/borrow-wait"]
      .or(dyn(namespaceObject).metadata.?annotations[?"headroom.dev/borrow-wait"]).orValue("").trim().lowerAscii() != "never"
- name: agentLabels
  expression: 'params.metadata.?annotations[?"lending.headroom.dev/node-labels"].orValue("any").split(" ")'
# A node must match one of these, each of which is a list of requirements.
- name: nodeTerms
  expression: >-
    variables.spec.?affinity.?nodeAffinity.?requiredDuringSchedulingIgnoredDuringExecution.?nodeSelectorTerms.orValue([{}])
      .map(term, dyn(term.?matchExpressions.orValue([])) + dyn(variables.spec.?nodeSelector.orValue({})
        .map(key, {"key": dyn(key), "operator": dyn("In"), "values": dyn([variables.spec.nodeSelector[key]])})))
- name: avoidsAgents
  expression: >-
    variables.agentLabels == ["none"] || variables.agentLabels != ["any"] && variables.nodeTerms.all(term,
      term.exists(wanted, wanted.operator == "In" && !(wanted.key + "=*" in variables.agentLabels) &&
        !wanted.values.exists(value, wanted.key + "=" + value in variables.agentLabels)))
{{- end }}
- {name: requestFields, expression: '["requests.cpu", "requests.memory"]'}
- name: readsMovedRequests
  expression: >-
    variables.spec.?volumes.orValue([]).exists(volume,
      ([dyn(volume)] + volume.?projected.?sources.orValue([])).exists(source,
        source.?downwardAPI.?items.orValue([]).exists(file,
          file.?resourceFieldRef.?resource.orValue("") in variables.requestFields))) ||
    variables.containers.exists(container, container.?env.orValue([]).exists(variable,
      variable.?valueFrom.?resourceFieldRef.?resource.orValue("") in variables.requestFields &&
      variable.valueFrom.resourceFieldRef.?containerName.orValue(container.name) != container.name))
- name: whyNot
  expression: >-
    variables.converted ? "" : [
      {{ include "headroom.borrow.isAllowed" . }} ? "" :
        "its Namespace does not allow borrowing",
      variables.owners.exists(owner, owner.kind == "DaemonSet") ?
        "it belongs to a DaemonSet" : "",
      variables.hasOtherClass ?
        "its class is not batch" : "",
      !variables.optsIn && variables.spec.?restartPolicy.orValue("Always") == "Always" ?
        "it does not run to completion, so it needs the label itself" : "",
      !variables.optsIn && variables.leadsOthers ?
        "other pods depend on it, so it needs the label itself" : "",
      variables.spec.?priorityClassName.orValue("").startsWith("system-") ?
        "its priority is critical" : "",
      variables.spec.?schedulingGroup.hasValue() ?
        "it must keep the priority of its PodGroup" : "",
      has(variables.spec.nodeName) && !variables.followsItsRunner ?
        "it names its node, which may have nothing to lend" : "",
      variables.spec.?os.?name.orValue("") == "windows" ||
      variables.spec.?nodeSelector[?"kubernetes.io/os"].orValue("") == "windows" ?
        "it is for Windows" : "",
      variables.spec.?tolerations.orValue([]).exists(toleration, toleration.?key.orValue("") == "headroom.dev/ordinary") ?
        "its queue admitted it on ordinary capacity" : "",
      {{- if not .Values.borrow.kueue }}
      variables.labels[?"kueue.x-k8s.io/managed"].orValue("") == "true" ?
        "Kueue manages it, and the chart's borrow.kueue is off" : "",
      {{- end }}
      "headroom.dev/eviction" in variables.annotations ?
        "it has the annotation headroom.dev/eviction" : "",
      variables.readsMovedRequests ?
        "it reads requests through a Downward API volume, or reads another container's" : "",
      {{- if include "headroom.borrow.guarded" . }}
      {{ include "headroom.borrow.guardedAnnotations" . }}.exists(key, key in variables.annotations) ?
        "the guard allows a borrower no annotation that changes its limits" : "",
      variables.namesPriority && !(variables.spec.priorityClassName in {{ include "headroom.borrow.priorityClasses" . }}) ?
        "the guard does not allow a borrower its PriorityClass" : "",
      has(variables.spec.resources) ?
        "the guard allows a borrower no pod-level resources" : "",
      {{- end }}
      variables.owners.exists(owner, params.metadata.?annotations[?("fallback.headroom.dev/" + owner.uid)].hasValue()) ?
        "its Job waited longer than headroom.dev/borrow-wait" : "",
      params.metadata.?annotations[?"cleanup.headroom.dev/borrowing-stopped"].hasValue() ?
        "Headroom is being removed" : "",
      {{- if .Values.controller.enabled }}
      params.metadata.?annotations[?"lending.headroom.dev/off"].hasValue() ?
        "the configuration lets no node lend" : "",
      variables.isControllerDown && variables.needsController ?
        "headroom-controller is down, so it could not fall back" : "",
      variables.needsController && variables.avoidsAgents ?
        "it selects no node that has an agent" : "",
      {{- end }}
      variables.annotations[?"headroom.dev/not-borrowing"].orValue("")
    ].filter(reason, reason != "")[?0].orValue("")
{{- end }}
