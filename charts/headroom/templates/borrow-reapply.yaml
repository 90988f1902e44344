{{- if include "headroom.borrow.served" . }}
# Applying a bare pod's manifest again would put its requests back, which the API server refuses. So a request that
# returns to its recorded original stays as it is, and so does a variable that read it. Any other change is still refused.
{{ include "headroom.borrow.mutating" (list . "Policy" "headroom-borrow-reapply") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    objectSelector:
      matchLabels: {headroom.dev/qos: batch}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods]}
  matchConditions:
    - name: was-converted
      expression: oldObject.metadata.?annotations[?"headroom.dev/original-requests"].hasValue()
    - name: changes-the-spec
      expression: object.spec != oldObject.spec
  variables:
    - {name: originals, expression: 'oldObject.metadata.annotations["headroom.dev/original-requests"].split(",")'}
    - {name: specs, expression: "[dyn(object).spec, dyn(oldObject).spec]"}
    # For each container: its path, and its new and old versions.
    - name: containers
      expression: >-
        ["initContainers", "containers"].map(list, variables.specs[0][?list].orValue([]).transformList(i, container,
          {"path": dyn("/spec/" + list + "/" + string(i)), "new": dyn(container), "old": dyn(variables.specs[1][list][i])}))
          .flatten()
    - name: requests
      expression: >-
        variables.containers.map(c, ["cpu", "memory"].map(name,
          c.new.name + "/" + name + "=" + c.new.?resources.?requests[?name].orValue("") in variables.originals,
          [c.path + "/resources/requests/" + name, string(c.old.resources.requests[name])])).flatten() +
        ["cpu", "memory"].map(name,
          name + "=" + variables.specs[0].?resources.?requests[?name].orValue("") in variables.originals,
          ["/spec/resources/requests/" + name, string(variables.specs[1].resources.requests[name])])
    - name: environment
      expression: >-
        variables.containers.map(c, c.new.?env.orValue([]).transformList(j, variable,
          variable.?valueFrom.?resourceFieldRef.?resource.orValue("").startsWith("requests.") && has(c.old.env[j].value),
          [c.path + "/env/" + string(j), string(c.old.env[j].value)])).flatten()
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          variables.requests.map(pair, JSONPatch{op: "add", path: dyn(pair)[0], value: dyn(pair)[1]}) +
          variables.environment.map(pair, JSONPatch{op: "remove", path: dyn(pair)[0] + "/valueFrom"}) +
          variables.environment.map(pair, JSONPatch{op: "add", path: dyn(pair)[0] + "/value", value: dyn(pair)[1]})
---
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-reapply") }}
spec:
  policyName: headroom-borrow-reapply
{{- end }}
