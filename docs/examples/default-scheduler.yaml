# Sends every new pod that names no scheduler to headroom-scheduler. Needs Kubernetes 1.36.
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicy
metadata:
  name: headroom-default-scheduler
spec:
  matchConstraints:
    # The scheduler's own pods, and the cluster's, must never wait for it. Add any namespace whose pods it needs in order
    # to start, such as that of an admission webhook.
    namespaceSelector:
      matchExpressions:
        - {key: kubernetes.io/metadata.name, operator: NotIn, values: [headroom-system, kube-system]}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods]}
  matchConditions:
    - name: names-no-scheduler
      expression: object.spec.schedulerName == "default-scheduler"
    # A CNI or Karpenter may be in any namespace, and without them the scheduler has no node to run on.
    - name: is-not-infrastructure
      expression: >-
        !object.spec.?hostNetwork.orValue(false) &&
        !object.spec.?priorityClassName.orValue("").startsWith("system-") &&
        !object.metadata.?ownerReferences.orValue([]).exists(owner, owner.kind == "DaemonSet")
  failurePolicy: Ignore
  reinvocationPolicy: Never
  mutations:
    - patchType: ApplyConfiguration
      applyConfiguration:
        expression: 'Object{spec: Object.spec{schedulerName: "headroom-scheduler"}}'
---
apiVersion: admissionregistration.k8s.io/v1
kind: MutatingAdmissionPolicyBinding
metadata:
  name: headroom-default-scheduler
spec:
  policyName: headroom-default-scheduler
