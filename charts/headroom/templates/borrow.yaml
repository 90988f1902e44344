{{- if include "headroom.borrow.enabled" . }}
# Moves a pod's requests onto lent resources: see docs/jobs/borrowing.md. Convert in internal/borrow does the same.
#
# Admission has two rounds if anything changes in the first. In that one this policy only marks the pod, so that webhooks
# and the policies in borrow-obstacles.yaml all see the pod as it was written. It converts the pod in the second.
{{ include "headroom.borrow.mutating" (list . "Policy" "headroom-borrow") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: IfNeeded
  paramKind: {apiVersion: scheduling.k8s.io/v1, kind: PriorityClass}
  matchConstraints:
    namespaceSelector:
      matchExpressions: {{- include "headroom.borrow.namespaces" . | nindent 8 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: is-not-a-mirror-pod
      expression: '!object.metadata.?annotations[?"kubernetes.io/config.mirror"].hasValue()'
  variables:
    {{- include "headroom.borrow.whyNot" . | nindent 4 }}
    - {name: labelled, expression: {{ include "headroom.borrow.isLabelled" . | squote }}}
    - {name: marked, expression: '"admission.headroom.dev/first-round" in variables.annotations'}
    # JobSet's label stands for the mark of borrow-retries.yaml on a Job that is older than its namespace's label.
    - name: retriesFree
      expression: >-
        (variables.converted || variables.isBorrower) &&
        "batch.kubernetes.io/job-tracking" in object.metadata.?finalizers.orValue([]) &&
        variables.labels[?"job.headroom.dev/retries"].orValue("") != "own" &&
        !("jobset.sigs.k8s.io/jobset-name" in variables.labels)

    - {name: lendable, expression: '["cpu", "memory"]'}
    # Lent CPU counts millicores, and lent memory bytes.
    - {name: unitsPerOne, expression: '{"cpu": 1000.0, "memory": 1.0}'}
    - {name: initCount, expression: "size(variables.spec.?initContainers.orValue([]))"}
    - name: paths
      expression: >-
        variables.containers.transformList(i, container, i < variables.initCount ?
          "/spec/initContainers/" + string(i) : "/spec/containers/" + string(i - variables.initCount))
    # Each container's requests as they are written, and then in units, rounded up.
    - name: requests
      expression: "variables.containers.map(container, container.?resources.?requests.orValue({}))"
    - name: units
      expression: >-
        variables.requests.map(requests, variables.unitsPerOne.transformMap(name, scale,
          int(quantity(requests[?name].orValue("0")).asApproximateFloat() * scale + 0.9995)))
    # The pod's own requests. One that is left out defaults to the limit, unless a container has a request.
    - name: podRequests
      expression: >-
        variables.unitsPerOne.transformMap(name, scale,
          variables.spec.?resources.?requests[?name].or(variables.spec.?resources.?limits[?name]).hasValue(),
          variables.spec.resources.?requests[?name].orValue(
            variables.requests.exists(requests, name in requests) ? "0" : variables.spec.resources.limits[name]))
    # What the pod requests beyond the containers that run together. The first container borrows it.
    - name: remainder
      expression: >-
        variables.unitsPerOne.transformMap(name, scale, [0,
          int(quantity(variables.podRequests[?name].orValue("0")).asApproximateFloat() * scale + 0.9995) -
          variables.containers.transformList(i, container,
            i >= variables.initCount || container.?restartPolicy.orValue("") == "Always",
            int(variables.units[i][name])).sum()].max())
    - name: borrowed
      expression: >-
        variables.units.transformList(i, units, units.transformMap(name, own,
          own + (i == variables.initCount ? variables.remainder[name] : 0)))
    - name: originals
      expression: >-
        [variables.annotations[?"headroom.dev/original-requests"].orValue("")].filter(earlier, earlier != "") +
        variables.containers.transformList(i, container, variables.lendable.map(name, variables.units[i][name] > 0,
          container.name + "/" + name + "=" + variables.requests[i][name])).flatten() +
        variables.lendable.map(name, variables.podRequests[?name].orValue("0") != "0",
          name + "=" + variables.podRequests[name])

    # A variable cannot hold a patch, so the rest hold paths, or pairs of a path and its new text.
    - name: missingMaps
      expression: >-
        variables.containers.transformList(i, container, !container.?resources.?requests.hasValue(),
          variables.paths[i] + "/resources/requests") +
        (size(variables.podRequests) > 0 && !has(variables.spec.resources.requests) ? ["/spec/resources/requests"] : [])
    - name: lentRequests
      expression: >-
        variables.paths.transformList(i, path, variables.lendable.map(name,
          variables.borrowed[i][name] > 0 && !("kubernetes.io/batch-" + name in variables.requests[i]),
          [string(path) + "/resources/requests/kubernetes.io~1batch-" + name,
           name == "memory" && variables.borrowed[i][name] == variables.units[i][name] ?
             string(variables.requests[i][name]) : string(variables.borrowed[i][name])])).flatten()
    # They become "0" rather than go: a ResourceQuota refuses a pod without them, and a LimitRange would add its own.
    - name: zeroedRequests
      expression: >-
        variables.paths.map(path, variables.lendable.map(name, path + "/resources/requests/" + name)).flatten() +
        variables.podRequests.map(name, "/spec/resources/requests/" + name)
    # A variable that reads a request gets the value that the kubelet would have given it. A divisor of 0 means 1.
    - name: environment
      expression: >-
        variables.containers.transformList(i, container, container.?env.orValue([]).transformList(j, variable,
          variables.lendable.map(name,
            variable.?valueFrom.?resourceFieldRef.?resource.orValue("") == "requests." + name &&
            variables.units[i][name] > 0,
            [quantity(variable.valueFrom.resourceFieldRef.?divisor.orValue("0")).asApproximateFloat()]
              .map(divisor, int((divisor > 0.0 ? divisor : 1.0) * variables.unitsPerOne[name] + 0.9995))
              .map(divisor, [string(variables.paths[i]) + "/env/" + string(j),
                string((int(variables.units[i][name]) + divisor - 1) / divisor)])))).flatten(3)
  mutations:
    # The conversion is one patch, so that an error leaves the pod as it was.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.labelled ? [] :
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) +
          (variables.marked ? [JSONPatch{op: "remove", path: "/metadata/annotations/admission.headroom.dev~1first-round"}] : []) +
          (variables.whyNot != "" ?
            [JSONPatch{op: "add", path: "/metadata/annotations/headroom.dev~1not-borrowing", value: variables.whyNot}] :
          !variables.marked && !variables.converted ?
            [JSONPatch{op: "add", path: "/metadata/annotations/admission.headroom.dev~1first-round", value: "done"}] :
            [JSONPatch{op: "add", path: "/metadata/annotations/headroom.dev~1original-requests",
              value: variables.originals.join(",")}] +
            (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
            variables.missingMaps.map(path, JSONPatch{op: "add", path: path, value: {}}) +
            variables.lentRequests.map(pair, JSONPatch{op: "add", path: dyn(pair)[0], value: dyn(pair)[1]}) +
            variables.zeroedRequests.map(path, JSONPatch{op: "add", path: path, value: "0"}) +
            variables.environment.map(pair, JSONPatch{op: "remove", path: dyn(pair)[0] + "/valueFrom"}) +
            variables.environment.map(pair, JSONPatch{op: "add", path: dyn(pair)[0] + "/value", value: dyn(pair)[1]}) +
            (variables.converted ? [] : [
              JSONPatch{op: "add", path: "/metadata/labels/headroom.dev~1qos", value: "batch"}]) +
            (variables.converted || variables.namesPriority ? [] : [
              JSONPatch{op: "add", path: "/spec/priorityClassName", value: params.metadata.name},
              JSONPatch{op: "add", path: "/spec/priority", value: params.value},
              JSONPatch{op: "add", path: "/spec/preemptionPolicy", value: params.preemptionPolicy}]))
    # With an affinity in place of its node's name, it can wait for lent capacity and fall back. A name is also above taints.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.followsItsRunner || !variables.converted ? [] : [
            JSONPatch{op: "remove", path: "/spec/nodeName"},
            JSONPatch{op: "add", path: "/spec/affinity", value: {"nodeAffinity": {
              "requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [{"matchFields": [
                {"key": dyn("metadata.name"), "operator": dyn("In"), "values": dyn([variables.spec.nodeName])}]}]}}}}] +
          (has(variables.spec.tolerations) ? [] : [JSONPatch{op: "add", path: "/spec/tolerations", value: []}]) +
          [JSONPatch{op: "add", path: "/spec/tolerations/-", value: {"operator": "Exists", "effect": "NoSchedule"}}]
    # The controller watches only the pods with this label.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.isBorrower || "headroom.dev/qos" in variables.labels ? [] :
          (has(object.metadata.labels) ? [] : [JSONPatch{op: "add", path: "/metadata/labels", value: {}}]) +
          [JSONPatch{op: "add", path: "/metadata/labels/headroom.dev~1qos", value: "batch"}]
    # A Job counts only the pods that have its finalizer. borrow-retries.yaml gives it back when the pod ends by itself.
    # A pod that borrows nothing can be evicted too, so the conversion counts as much as the request.
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !variables.retriesFree ? [] : [
            JSONPatch{op: "add", path: "/metadata/labels/job.headroom.dev~1retries", value: "free"},
            JSONPatch{op: "add", path: "/metadata/labels/headroom.dev~1qos",
              value: variables.labels[?"headroom.dev/qos"].orValue("batch")},
            JSONPatch{op: "add", path: "/metadata/finalizers",
              value: object.metadata.finalizers.filter(name, name != "batch.kubernetes.io/job-tracking")}]
---
# The selectors keep the policy from costing other pods anything. The class is the parameter, so that no pod is given a
# class that does not exist.
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-by-namespace") }}
spec:
  policyName: headroom-borrow
  paramRef: {name: headroom-borrower, parameterNotFoundAction: Allow}
  matchResources:
    namespaceSelector:
      matchExpressions: {{- include "headroom.borrow.allowingNamespaces" . | nindent 8 }}
---
# These pods are only told why they do not borrow.
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-by-pod") }}
spec:
  policyName: headroom-borrow
  paramRef: {name: headroom-borrower, parameterNotFoundAction: Allow}
  matchResources:
    namespaceSelector:
      matchExpressions: [{key: headroom.dev/borrow, operator: NotIn, values: ["true", allowed]}]
    objectSelector:
      matchLabels: {headroom.dev/borrow: "true"}
{{- else }}
# The label headroom.dev/borrow needs Kubernetes 1.36, so its admission policy is left out. If your cluster has that
# version, pass it to helm template with --kube-version, or set borrow.policy=true. If not, use headroom convert.
{{- end }}
