---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: usages.headroom.dev
spec:
  group: headroom.dev
  names:
    kind: Usage
    listKind: UsageList
    plural: usages
    singular: usage
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: Usage is a copy of a Ledger's status, for those who have rights
          in only its namespace.
        properties:
          apiVersion:
            description: |-
              APIVersion defines the versioned schema of this representation of an object.
              Servers should convert recognized schemas to the latest internal value, and
              may reject unrecognized values.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#resources
            type: string
          kind:
            description: |-
              Kind is a string value representing the REST resource this object represents.
              Servers may infer this from the endpoint the client submits requests to.
              Cannot be updated.
              In CamelCase.
              More info: https://git.k8s.io/community/contributors/devel/sig-architecture/api-conventions.md#types-kinds
            type: string
          metadata:
            type: object
          status:
            description: UsageStatus has both its lists in the order of time.
            properties:
              days:
                items:
                  description: UsageDay is one day, in UTC.
                  properties:
                    cpuMilliseconds:
                      description: CPUMilliseconds and MemoryMiBSeconds are what pods
                        have used on lent capacity. Memory is the working set.
                      format: int64
                      type: integer
                    date:
                      description: Date is as in 2026-03-05.
                      type: string
                    evictions:
                      format: int64
                      type: integer
                    fallbacks:
                      format: int64
                      type: integer
                    lostCPUMilliseconds:
                      description: LostCPUMilliseconds is what the evicted pods had
                        used.
                      format: int64
                      type: integer
                    memoryMiBSeconds:
                      format: int64
                      type: integer
                    parkedSeconds:
                      format: int64
                      type: integer
                    waitedSeconds:
                      description: WaitedSeconds is the time in which borrowers found
                        no node.
                      format: int64
                      type: integer
                  required:
                  - date
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              lastEvictions:
                description: LastEvictions has up to 50.
                items:
                  description: PodEviction is an eviction by an agent.
                  properties:
                    controller:
                      description: Controller is the UID of the pod's owner, such
                        as its Job.
                      type: string
                    cpuMilliseconds:
                      format: int64
                      type: integer
                    pod:
                      type: string
                    ranSeconds:
                      format: int64
                      type: integer
                    reason:
                      type: string
                    time:
                      format: date-time
                      type: string
                  required:
                  - cpuMilliseconds
                  - pod
                  - ranSeconds
                  - reason
                  - time
                  type: object
                type: array
                x-kubernetes-list-type: atomic
            type: object
        type: object
    served: true
    storage: true
