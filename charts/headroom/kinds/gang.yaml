apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: podgroups.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: PodGroup, plural: podgroups, singular: podgroup, shortNames: [pg, pgs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Phase, type: string, jsonPath: .status.phase}
        - {name: Minimum, type: integer, jsonPath: .spec.minMember}
        - {name: Running, type: integer, jsonPath: .status.running}
        - {name: Succeeded, type: integer, jsonPath: .status.succeeded}
        - {name: Failed, type: integer, jsonPath: .status.failed}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: PodGroup is a gang. Pods join it with the label scheduling.x-k8s.io/pod-group.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [minMember]
              properties:
                minMember: {description: So many members bind together or not at all., type: integer, format: int32, minimum: 1}
                scheduleTimeoutSeconds:
                  description: How long the gang may hold room while it is below its minimum. Absent or 0 is 600.
                  type: integer
                  format: int32
                  minimum: 0
                minResources:
                  description: Accepted and not used. Room is found for the members themselves.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$'}
            status:
              type: object
              properties:
                phase: {description: "Pending, Scheduling, Running, Finished or Failed.", type: string}
                running: {type: integer, format: int32}
                succeeded: {type: integer, format: int32}
                failed: {type: integer, format: int32}
                conditions:
                  description: Valid is False, with the cause, if the object cannot be used as it stands.
                  type: array
                  x-kubernetes-list-type: map
                  x-kubernetes-list-map-keys: [type]
                  items:
                    type: object
                    required: [type, status]
                    properties:
                      type: {type: string}
                      status: {type: string}
                      reason: {type: string}
                      message: {type: string}
                      observedGeneration: {type: integer, format: int64}
                      lastTransitionTime: {type: string, format: date-time}
