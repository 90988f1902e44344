apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  name: elasticquotas.scheduling.x-k8s.io
spec:
  group: scheduling.x-k8s.io
  scope: Namespaced
  names: {kind: ElasticQuota, plural: elasticquotas, singular: elasticquota, shortNames: [eq, eqs]}
  versions:
    - name: v1alpha1
      served: true
      storage: true
      subresources: {status: {}}
      additionalPrinterColumns:
        - {name: Used, type: string, jsonPath: .status.used}
        - {name: Min, type: string, jsonPath: .spec.min}
        - {name: Max, type: string, jsonPath: .spec.max}
        - {name: Parent, type: string, jsonPath: '.metadata.labels.quota\.scheduling\.koordinator\.sh/parent'}
        - {name: Valid, type: string, jsonPath: '.status.conditions[?(@.type=="Valid")].status'}
        - {name: Age, type: date, jsonPath: .metadata.creationTimestamp}
      schema:
        openAPIV3Schema:
          description: ElasticQuota is a team's share of the cluster, counted in requests.
          type: object
          properties:
            spec:
              type: object
              properties:
                min:
                  description: What the team can take back from borrowers.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$'}
                max:
                  description: What the team cannot pass, with all that it borrows.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true, pattern: '^[0-9]{1,19}(\.[0-9]{1,9})?([KMGTPE]i|[mkMGTPE]|[eE][0-9]{1,2})?$'}
            status:
              type: object
              properties:
                used:
                  description: What the bound pods request of the resources that the quota names, its children's included.
                  type: object
                  additionalProperties: {x-kubernetes-int-or-string: true}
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
