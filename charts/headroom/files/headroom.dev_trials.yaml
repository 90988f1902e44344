---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: trials.headroom.dev
spec:
  group: headroom.dev
  names:
    kind: Trial
    listKind: TrialList
    plural: trials
    singular: trial
  scope: Namespaced
  versions:
  - additionalPrinterColumns:
    - jsonPath: .spec.podName
      name: Pod
      type: string
    - jsonPath: .status.phase
      name: Phase
      type: string
    - jsonPath: .status.verdict
      name: Verdict
      type: string
    - jsonPath: .metadata.creationTimestamp
      name: Age
      type: date
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: |-
          Trial asks a node's agent to measure what batch work costs one pod, by holding batch work down in short random
          turns. Deleting it ends the trial.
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
            description: TrialSpec names a pod in the Trial's namespace.
            properties:
              nodeName:
                maxLength: 253
                type: string
              podName:
                maxLength: 253
                type: string
              seconds:
                default: 180
                description: Seconds is the longest that the trial runs.
                format: int32
                maximum: 900
                minimum: 24
                type: integer
              turnSeconds:
                default: 3
                description: TurnSeconds is the length of a turn. Its first second
                  is not measured.
                format: int32
                maximum: 20
                minimum: 2
                type: integer
            required:
            - nodeName
            - podName
            type: object
            x-kubernetes-validations:
            - message: a trial's spec cannot be changed
              rule: self == oldSelf
          status:
            description: TrialStatus is a trial's progress and result.
            properties:
              culprit:
                description: |-
                  Culprit is the batch pod that is most to blame, as NAMESPACE/NAME. A pod of another namespace has an alias,
                  here and among the suspects, which "headroom trial" resolves for a caller who may list that pod.
                type: string
              harm:
                description: Harm is how much higher the measure is with all batch
                  work free.
                properties:
                  estimate:
                    type: string
                  high:
                    type: string
                  low:
                    type: string
                required:
                - estimate
                - high
                - low
                type: object
              held:
                description: Held is the pod's median with all batch work held.
                type: string
              measure:
                description: Measure says what the durations here are, such as "p99
                  latency".
                type: string
              message:
                description: Message is text for people.
                type: string
              phase:
                description: TrialPhase is how far a trial has come. It is empty until
                  the agent has seen the trial.
                type: string
              rounds:
                description: Rounds is how many times the pod was measured both with
                  batch work held and with it free.
                format: int32
                type: integer
              suspects:
                description: Suspects lists the batch pods that had turns of their
                  own, the most harmful first.
                items:
                  description: TrialSuspect is the harm of one batch pod, while all
                    the others are held.
                  properties:
                    harm:
                      description: Difference is an estimate with its 95% confidence
                        interval.
                      properties:
                        estimate:
                          type: string
                        high:
                          type: string
                        low:
                          type: string
                      required:
                      - estimate
                      - high
                      - low
                      type: object
                    pod:
                      type: string
                  required:
                  - harm
                  - pod
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              verdict:
                description: TrialVerdict is what a trial has shown.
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
