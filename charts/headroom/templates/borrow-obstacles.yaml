{{- /*
A policy that keeps a pod on ordinary capacity if an object of its namespace would refuse it as a borrower. It runs in
admission's first round, and headroom-borrow heeds its annotation in the second. Takes a dict with root, kind, and
refuses, which is a CEL condition on params.
*/}}
{{- define "headroom.borrow.obstacle" -}}
{{- $name := print "headroom-borrow-" (lower .kind) "s" }}
---
{{ include "headroom.borrow.mutating" (list .root "Policy" $name) }}
spec:
  failurePolicy: Ignore
  reinvocationPolicy: Never
  paramKind: {apiVersion: v1, kind: {{ .kind }}}
  matchConstraints:
    namespaceSelector:
      matchExpressions:
        {{- include "headroom.borrow.namespaces" .root | nindent 8 }}
        {{- include "headroom.borrow.allowingNamespaces" .root | nindent 8 }}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: is-not-converted
      expression: '!object.metadata.?annotations[?"headroom.dev/original-requests"].hasValue()'
    - name: would-be-refused
      expression: >-
        {{- .refuses | trim | nindent 8 }}
  mutations:
    - patchType: JSONPatch
      jsonPatch:
        expression: >-
          !({{ include "headroom.borrow.isLabelled" .root }}) ? [] :
          (has(object.metadata.annotations) ? [] : [JSONPatch{op: "add", path: "/metadata/annotations", value: {}}]) +
          [JSONPatch{op: "add", path: "/metadata/annotations/headroom.dev~1not-borrowing",
            value: "the {{ .kind }} " + params.metadata.name + " would refuse it as a borrower"}]
---
{{ include "headroom.borrow.mutating" (list .root "PolicyBinding" $name) }}
spec:
  policyName: {{ $name }}
  paramRef: {selector: {}, parameterNotFoundAction: Allow}
{{- end }}

{{- /* A borrower requests 0 of CPU and memory. RefusedBy in internal/borrow says the same. */}}
{{- define "headroom.borrow.limitRangeRefuses" }}
params.spec.limits.exists(item, item.type in ["Container", "Pod"] && (
  item.?min.orValue({}).exists(name, amount, name in ["cpu", "memory"] && quantity(amount).isGreaterThan(quantity("0"))) ||
  item.?maxLimitRequestRatio.orValue({}).exists(name, name in ["cpu", "memory"])))
{{- end }}

{{- /*
A quota with a scope may count a borrower and not the pod as it was written: because a pod with no limits becomes
BestEffort, or by its PriorityClass. The second kind is a budget, for which a team waits. It is an obstacle only if it
allows no pod at all, counts limits that the pod does not state, or is spent and the pod has no controller to try again.
*/}}
{{- define "headroom.borrow.quotaRefuses" }}
[object.spec.?initContainers.orValue([]) + object.spec.containers].exists(containers,
  [params.spec.?scopes.orValue([]).map(name, {"scopeName": dyn(name), "operator": dyn("Exists")}) +
   params.spec.?scopeSelector.?matchExpressions.orValue([])].exists(scopes,
    size(scopes) > 0 && scopes.all(scope,
      scope.scopeName == "PriorityClass" ?
        scope.operator == "Exists" || scope.operator != "DoesNotExist" &&
          (scope.operator == "In") == ("headroom-borrower" in scope.?values.orValue([])) :
      scope.scopeName in ["BestEffort", "NotBestEffort"] ?
        (scope.scopeName == "NotBestEffort") == containers.exists(container,
          ["cpu", "memory"].exists(name, container.?resources.?limits[?name].hasValue())) :
      scope.scopeName in ["Terminating", "NotTerminating"] &&
        (scope.scopeName == "Terminating") == has(object.spec.activeDeadlineSeconds)) &&
    (scopes.exists(scope, scope.scopeName == "BestEffort") ||
     ["pods", "count/pods"].exists(name, params.spec.?hard[?name].orValue("") == "0") ||
     ["cpu", "memory"].exists(name, params.spec.?hard[?("limits." + name)].hasValue() &&
       containers.exists(container, !container.?resources.?limits[?name].hasValue())) ||
     !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.?controller.orValue(false)) &&
       {{- include "headroom.borrow.exceedsQuota" . | trim | nindent 7 }})))
{{- end }}

{{- /*
The quota in params has no room for these containers, once their requests of CPU and memory have become 0. An init
container counts beside every sidecar, even a later one. The factor covers rounding. A quota whose use is not known
yet refuses every pod.
*/}}
{{- define "headroom.borrow.exceedsQuota" }}
params.spec.?hard.orValue({}).exists(key, hard, !params.?status.?used[?key].hasValue() ||
  [key.replace("limits.", "").replace("requests.", "")].exists(name,
    [containers.map(container, quantity(
      key.startsWith("limits.") ? container.?resources.?limits[?name].orValue("0") :
      name in ["cpu", "memory"] ? "0" : container.?resources.?requests[?name].orValue("0")).asApproximateFloat())
    ].exists(amounts,
      [size(containers) - size(object.spec.containers)].exists(initCount,
        [name in ["pods", "count/pods"] ? 1.0 :
          quantity(object.spec.?overhead[?name].orValue("0")).asApproximateFloat() +
          ([0.0] + amounts.transformList(i, amount, i < initCount && has(containers[i].restartPolicy), amount)).sum() +
          ([amounts.transformList(i, amount, i >= initCount, amount).sum()] +
            amounts.transformList(i, amount, i < initCount && !has(containers[i].restartPolicy), amount)).max()
        ].exists(needed, needed > 0.0 && needed + quantity(params.status.used[key]).asApproximateFloat() >
          quantity(hard).asApproximateFloat() * 1.00000000000001)))))
{{- end }}

{{- if include "headroom.borrow.enabled" . }}
{{ include "headroom.borrow.obstacle" (dict "root" . "kind" "LimitRange" "refuses" (include "headroom.borrow.limitRangeRefuses" .)) }}
{{ include "headroom.borrow.obstacle" (dict "root" . "kind" "ResourceQuota" "refuses" (include "headroom.borrow.quotaRefuses" .)) }}
{{- end }}
