---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: historyrequests.headroom.dev
spec:
  group: headroom.dev
  names:
    kind: HistoryRequest
    listKind: HistoryRequestList
    plural: historyrequests
    singular: historyrequest
  scope: Namespaced
  versions:
  - name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          HistoryRequest asks a node's agent about the pods of the request's namespace. The headroom command makes and
          deletes one for a caller who may not read all of a node's figures. The agent deletes it after a minute.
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
          spec:
            description: HistoryRequestSpec names a pod, which may be gone, and a
              stretch of time.
            properties:
              from:
                description: |-
                  From and To are Unix times. They are numbers, since one time that the agent could not parse would stop its
                  watch for every request.
                format: int64
                type: integer
              nodeName:
                maxLength: 253
                type: string
              podName:
                description: PodName is empty to ask for the present use of all the
                  namespace's pods on the node.
                maxLength: 253
                type: string
              to:
                format: int64
                type: integer
            required:
            - from
            - nodeName
            - to
            type: object
            x-kubernetes-validations:
            - message: a request's spec cannot be changed
              rule: self == oldSelf
          status:
            description: HistoryRequestStatus has one of its fields set once the agent
              has answered.
            properties:
              answer:
                description: Answer is for the headroom command. Its format may change
                  in any release.
                type: string
              error:
                type: string
            type: object
        required:
        - spec
        type: object
    selectableFields:
    - jsonPath: .spec.nodeName
    served: true
    storage: true
    subresources:
      status: {}
