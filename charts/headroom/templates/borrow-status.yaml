{{- if include "headroom.borrow.served" . }}
# From Kubernetes 1.36 the kubelet reports a pod's CPU weight as its request, and the agent raises a borrower's weight
# for a probe or a shutdown. Schedulers would count that, and a kubelet that restarts on a fully requested node would
# reject another pod for it. Both read the stored status, so there the request stays at what the pod was allocated.
{{ include "headroom.borrow.mutating" (list . "Policy" "headroom-borrow-status") }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  matchConstraints:
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status]}
  matchConditions:
    - name: shows-more-than-it-was-allocated
      expression: >-
        quantity(object.status.?resources.?requests[?"cpu"].orValue("0"))
          .isGreaterThan(quantity(object.status.?allocatedResources[?"cpu"].orValue("0")))
    - name: is-a-borrower
      expression: {{ include "headroom.borrow.isBorrower" . | squote }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          [JSONPatch{op: "add", path: "/status/resources/requests/cpu",
            value: dyn(object).status.?allocatedResources[?"cpu"].orValue("0")}]
---
{{ include "headroom.borrow.mutating" (list . "PolicyBinding" "headroom-borrow-status") }}
spec:
  policyName: headroom-borrow-status
{{- end }}
