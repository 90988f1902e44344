apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: resourcepolicies.scheduling.alibabacloud.com
spec:
  group: scheduling.alibabacloud.com
  scope: Namespaced
  names: {kind: ResourcePolicy, plural: resourcepolicies, singular: resourcepolicy}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Pods, type: string, jsonPath: .status.pods}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: ResourcePolicy lists the node pools for some pods, in the order in which they are filled.
          type: object
          required: [spec]
          properties:
            spec:
              type: object
              required: [units]
              properties:
                selector:
                  description: The labels of its pods. With none, it takes every pod of the namespace.
                  type: object
                  additionalProperties: {type: string}
                units:
                  description: The pools. A node belongs to the first that selects it.
                  type: array
                  minItems: 1
                  maxItems: 64
                  items:
                    type: object
                    properties:
                      name: {description: The pool's name in Events., type: string, maxLength: 63}
                      nodeSelector: {type: object, additionalProperties: {type: string}}
                      max: {description: The most pods of this policy in the pool., type: integer, format: int32, minimum: 0}
                      resource: {description: Only real nodes are supported., type: string, enum: [ecs]}
                matchLabelKeys:
                  description: Pods that differ in these labels count apart against each max.
                  type: array
                  maxItems: 16
                  items: {type: string}
                ignoreTerminatingPod: {description: "Unless false, a pod that is being deleted counts against no max.", type: boolean}
                strategy: {type: string, enum: [prefer]}
                preemptPolicy: {type: string, enum: [AfterAllUnits]}
            status:
              type: object
              properties:
                pods: {description: How many are bound in each pool., type: array, items: {type: integer, format: int32}}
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
