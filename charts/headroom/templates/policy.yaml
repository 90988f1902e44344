{{- if ne (toString .Values.agent.confine) "false" }}
# RBAC cannot tell one node's agent from another's. The node's name in its token can.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: headroom-agent
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  failurePolicy: Fail
  matchConstraints:
    resourceRules:
      - {apiGroups: [headroom.dev], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [nodemetrics, nodemetrics/status, nodetopologies, nodetopologies/status]}
      - {apiGroups: [headroom.dev], apiVersions: ["*"], operations: [UPDATE], resources: [trials/status, historyrequests/status]}
      - {apiGroups: [headroom.dev], apiVersions: ["*"], operations: [DELETE], resources: [historyrequests]}
      - {apiGroups: [topology.node.k8s.io], apiVersions: ["*"], operations: [CREATE, UPDATE, DELETE], resources: [noderesourcetopologies]}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [nodes/status]}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE, UPDATE], resources: [events]}
      - {apiGroups: [rbac.authorization.k8s.io], apiVersions: [v1], operations: [UPDATE], resources: [clusterrolebindings]}
  matchConditions:
    - name: is-an-agent
      expression: request.userInfo.username == "system:serviceaccount:{{ .Release.Namespace }}:headroom-agent"
  variables:
    - name: node
      expression: request.userInfo.?extra[?"authentication.kubernetes.io/node-name"][?0].orValue("")
    - name: versions
      expression: "[dyn(object), dyn(oldObject)].filter(o, o != null)"
    - name: resource
      expression: request.resource.resource
    # The two versions of an object, each way round, so that what is removed counts as well as what is added.
    - name: pairs
      expression: "[[dyn(object), dyn(oldObject)], [dyn(oldObject), dyn(object)]]"
  validations:
    - expression: variables.node != ""
      message: an agent's token must be bound to a pod on a node
      reason: Forbidden
    - expression: >-
        variables.resource == "clusterrolebindings" || variables.versions.all(o, variables.node == (
          variables.resource == "events" ? o.?source.?host.orValue("") :
          variables.resource in ["trials", "historyrequests"] ? o.spec.nodeName : o.metadata.name))
      messageExpression: '"the agent on " + variables.node + " may write only its own node''s objects"'
      reason: Forbidden
    # An Event does not say where its pod runs, so any pod passes.
    - expression: >-
        variables.resource != "events" || variables.versions.all(o,
          o.?source.?component.orValue("") == "headroom-agent" &&
          o.?reportingComponent.orValue("") in ["", "headroom-agent"] &&
          o.?reportingInstance.orValue("") in ["", variables.node] &&
          [[o.involvedObject.?kind.orValue(""), o.involvedObject.?name.orValue("")]].all(about,
            about[0] == "Pod" || about in [["Node", variables.node], ["ConfigMap", "headroom-config"]]))
      message: an agent may write only its own Events, about a pod, its Node or its ConfigMap
      reason: Forbidden
    - expression: >-
        variables.resource != "clusterrolebindings" || (
          variables.versions.exists(o, "headroom.dev/withdrawn" in o.metadata.?labels.orValue({})) ?
            "headroom.dev/withdrawn" in object.metadata.?labels.orValue({}) && size(dyn(object).?subjects.orValue([])) == 0 :
            dyn(object).?subjects.orValue([]).map(s, [s.kind, s.?namespace.orValue(""), s.name]) ==
              [["ServiceAccount", {{ .Release.Namespace | quote }}, "headroom-agent"]]
        ) && variables.pairs.all(p,
          p[0].metadata.?annotations == p[1].metadata.?annotations &&
          p[0].metadata.?finalizers == p[1].metadata.?finalizers &&
          p[0].metadata.?ownerReferences == p[1].metadata.?ownerReferences &&
          p[0].metadata.labels.all(key,
            key == "headroom.dev/withdrawn" || p[0].metadata.labels[?key] == p[1].metadata.labels[?key]))
      message: an agent may only bind this role to the agents, until one withdraws it for good
      reason: Forbidden
    - expression: >-
        variables.resource != "nodes" || variables.pairs.all(p,
          p[0].?spec == p[1].?spec &&
          p[0].metadata.?labels == p[1].metadata.?labels &&
          p[0].metadata.?annotations == p[1].metadata.?annotations &&
          p[0].metadata.?finalizers == p[1].metadata.?finalizers &&
          p[0].metadata.?ownerReferences == p[1].metadata.?ownerReferences &&
          p[0].status.all(field, field in ["capacity", "allocatable"] ?
            p[0].status[field].all(name, name in ["kubernetes.io/batch-cpu", "kubernetes.io/batch-memory"] ||
              field in p[1].status && name in p[1].status[field] && p[0].status[field][name] == p[1].status[field][name]) :
            field in p[1].status && p[0].status[field] == p[1].status[field]))
      message: an agent may change only the batch resources of its Node
      reason: Forbidden
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: headroom-agent
  labels: {{- include "headroom.labels" . | nindent 4 }}
spec:
  policyName: headroom-agent
  validationActions: [Deny]
{{- end }}
