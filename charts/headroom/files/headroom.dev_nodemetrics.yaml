---
apiVersion: apiextensions.k8s.io/v1
kind: CustomResourceDefinition
metadata:
  annotations:
    controller-gen.kubebuilder.io/version: v0.23.0
  name: nodemetrics.headroom.dev
spec:
  group: headroom.dev
  names:
    categories:
    - headroom
    kind: NodeMetric
    listKind: NodeMetricList
    plural: nodemetrics
    shortNames:
    - hnm
    singular: nodemetric
  scope: Cluster
  versions:
  - additionalPrinterColumns:
    - jsonPath: .status.summary.cpu
      name: CPU(cores)
      type: string
    - jsonPath: .status.summary.cpuPercent
      name: CPU(%)
      type: string
    - jsonPath: .status.summary.memory
      name: Memory(bytes)
      type: string
    - jsonPath: .status.summary.memoryPercent
      name: Memory(%)
      type: string
    - jsonPath: .status.summary.batchCPU
      name: Batch(cores)
      type: string
    - jsonPath: .status.summary.status
      name: Status
      type: string
    - jsonPath: .status.updateTime
      name: Updated
      type: date
    - jsonPath: .status.config.pool
      name: Pool
      priority: 1
      type: string
    - jsonPath: .status.config.revision
      name: Config
      priority: 1
      type: string
    - jsonPath: .status.summary.lent
      name: Lent
      priority: 1
      type: string
    name: v1alpha1
    schema:
      openAPIV3Schema:
        description: NodeMetric is the agent's report on the node of the same name.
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
            description: |-
              NodeMetricStatus is one report. A figure that could not be measured is left
              out, and never means zero.
            properties:
              capacity:
                description: Capacity is the node's online CPUs and its memory.
                properties:
                  cpu:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                type: object
              classes:
                additionalProperties:
                  description: Load is current use with its history.
                  properties:
                    cpu:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    cpuPressurePercent:
                      description: CPUPressurePercent is the share of time spent waiting
                        for a CPU.
                      format: int32
                      type: integer
                    diskIOPS:
                      description: DiskIOPS is the reads and writes a second.
                      format: int32
                      type: integer
                    diskRead:
                      description: DiskRead is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    diskWritten:
                      description: DiskWritten is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    ioPressurePercent:
                      description: IOPressurePercent is the share of time spent waiting
                        for a disk.
                      format: int32
                      type: integer
                    l3Occupancy:
                      description: L3Occupancy and MemoryBandwidth, in bytes a second,
                        are for classes with an RDT group that is monitored.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    memory:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    memoryBandwidth:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    memoryPressurePercent:
                      description: MemoryPressurePercent is the share of time spent
                        waiting for memory.
                      format: int32
                      type: integer
                    networkReceived:
                      description: NetworkReceived is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    networkTransmitted:
                      description: NetworkTransmitted is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    throttledPercent:
                      description: ThrottledPercent is the share of quota periods
                        in which a CPU quota ran out.
                      format: int32
                      type: integer
                    windows:
                      description: Windows summarises the one-second samples of the
                        last 5m, 30m and 24h.
                      items:
                        description: Window summarises the samples of a stretch of
                          time that ends at the report.
                        properties:
                          cpu:
                            description: Distribution describes one resource's samples
                              in a window.
                            properties:
                              avg:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              histogram:
                                description: |-
                                  Histogram counts the samples in each tenth of the node's capacity, lowest
                                  first. Only the node has one.
                                items:
                                  format: int32
                                  type: integer
                                type: array
                                x-kubernetes-list-type: atomic
                              max:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p50:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p90:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p95:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p99:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                            required:
                            - avg
                            - max
                            - p50
                            - p90
                            - p95
                            - p99
                            type: object
                          duration:
                            type: string
                          memory:
                            description: Distribution describes one resource's samples
                              in a window.
                            properties:
                              avg:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              histogram:
                                description: |-
                                  Histogram counts the samples in each tenth of the node's capacity, lowest
                                  first. Only the node has one.
                                items:
                                  format: int32
                                  type: integer
                                type: array
                                x-kubernetes-list-type: atomic
                              max:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p50:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p90:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p95:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                              p99:
                                pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                                x-kubernetes-int-or-string: true
                            required:
                            - avg
                            - max
                            - p50
                            - p90
                            - p95
                            - p99
                            type: object
                          samples:
                            description: Samples is how many seconds of the window
                              were measured.
                            format: int32
                            type: integer
                        required:
                        - cpu
                        - duration
                        - memory
                        - samples
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  type: object
                description: Classes holds the summed use of each class that has pods
                  on the node.
                type: object
                x-kubernetes-map-type: atomic
              config:
                description: Config says which configuration is in force.
                properties:
                  error:
                    description: Error says why the latest configuration was refused.
                    type: string
                  mode:
                    description: Mode says whether the agent acts on its decisions.
                    type: string
                  pool:
                    description: Pool is the entry of nodes that matches this node.
                    type: string
                  revision:
                    description: Revision is the first 12 digits of the SHA-256 of
                      its text.
                    type: string
                required:
                - mode
                type: object
              disks:
                description: Disks holds the file systems on the node's own block
                  devices.
                items:
                  description: DiskUse is one file system's use.
                  properties:
                    busyPercent:
                      description: BusyPercent is the share of about the last minute
                        in which its disk had a request under way.
                      format: int32
                      type: integer
                    device:
                      type: string
                    free:
                      description: Free leaves out what only root may use.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    kubelet:
                      description: Kubelet marks the file system that holds the kubelet's
                        directory, and so the emptyDir volumes.
                      type: boolean
                    mounts:
                      description: Mounts lists up to four of its mount points.
                      items:
                        type: string
                      type: array
                      x-kubernetes-list-type: atomic
                    size:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                  required:
                  - device
                  - free
                  - mounts
                  - size
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              features:
                description: Features holds each feature's actual state on the node.
                items:
                  description: Feature is the state of one feature on one node.
                  properties:
                    name:
                      description: FeatureName names a part of the agent that can
                        be on or off.
                      type: string
                    reason:
                      description: Reason is text for people.
                      type: string
                    state:
                      description: FeatureState says whether a feature is really on.
                      enum:
                      - Active
                      - Observing
                      - "Off"
                      - Unsupported
                      - Failing
                      type: string
                  required:
                  - name
                  - reason
                  - state
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              gpus:
                additionalProperties:
                  description: GPUUse is one GPU's use.
                  properties:
                    memory:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    utilizationPercent:
                      description: UtilizationPercent is absent under MIG.
                      format: int32
                      type: integer
                    windows:
                      description: Windows summarises the utilisation of the last
                        5m, 30m and 24h, since the agent started.
                      items:
                        description: GPUWindow describes utilisation samples, in percent,
                          taken five seconds apart.
                        properties:
                          avg:
                            format: int32
                            type: integer
                          duration:
                            type: string
                          histogram:
                            description: Histogram counts the samples in each tenth,
                              lowest first.
                            items:
                              format: int32
                              type: integer
                            type: array
                            x-kubernetes-list-type: atomic
                          max:
                            format: int32
                            type: integer
                          p50:
                            format: int32
                            type: integer
                          p95:
                            format: int32
                            type: integer
                          samples:
                            format: int32
                            type: integer
                        required:
                        - avg
                        - duration
                        - histogram
                        - max
                        - p50
                        - p95
                        - samples
                        type: object
                      type: array
                      x-kubernetes-list-type: atomic
                  type: object
                description: GPUs holds each readable GPU's use, by its UUID.
                type: object
                x-kubernetes-map-type: atomic
              intervalSeconds:
                description: IntervalSeconds is about how long the node goes without
                  a report while nothing changes. Absent is 60.
                format: int32
                type: integer
              lending:
                description: Lending shows how the capacity that the node lends to
                  batch pods is calculated.
                properties:
                  cpu:
                    description: LendingSum is Capacity - Margin - Predicted - UnusedRequests
                      - UnusedReserved = Lendable.
                    properties:
                      capacity:
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      lendable:
                        description: Lendable is never below zero.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      margin:
                        description: Margin is the capacity above the threshold.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      offered:
                        description: |-
                          Offered is what the Node is to advertise. It follows Lendable in steps, and
                          is never below Requested.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      predicted:
                        description: Predicted is what all but batch pods are expected
                          to use, by the rule.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      requested:
                        description: Requested is what the pods bound to the node
                          request of the lent resource.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      rule:
                        description: LendingRule says what is set aside for the work
                          that is not batch.
                        type: string
                      unusedRequests:
                        description: UnusedRequests is the unused part of the requests
                          of pods that are counted at their full requests.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      unusedReserved:
                        description: UnusedReserved is the part of the kubelet's reservation
                          that the system does not use.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                    required:
                    - capacity
                    - lendable
                    - margin
                    - offered
                    - predicted
                    - requested
                    - rule
                    - unusedRequests
                    - unusedReserved
                    type: object
                  memory:
                    description: LendingSum is Capacity - Margin - Predicted - UnusedRequests
                      - UnusedReserved = Lendable.
                    properties:
                      capacity:
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      lendable:
                        description: Lendable is never below zero.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      margin:
                        description: Margin is the capacity above the threshold.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      offered:
                        description: |-
                          Offered is what the Node is to advertise. It follows Lendable in steps, and
                          is never below Requested.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      predicted:
                        description: Predicted is what all but batch pods are expected
                          to use, by the rule.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      requested:
                        description: Requested is what the pods bound to the node
                          request of the lent resource.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      rule:
                        description: LendingRule says what is set aside for the work
                          that is not batch.
                        type: string
                      unusedRequests:
                        description: UnusedRequests is the unused part of the requests
                          of pods that are counted at their full requests.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                      unusedReserved:
                        description: UnusedReserved is the part of the kubelet's reservation
                          that the system does not use.
                        pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                        x-kubernetes-int-or-string: true
                    required:
                    - capacity
                    - lendable
                    - margin
                    - offered
                    - predicted
                    - requested
                    - rule
                    - unusedRequests
                    - unusedReserved
                    type: object
                required:
                - cpu
                - memory
                type: object
              network:
                description: Network holds the traffic of each NIC.
                items:
                  description: NICUse is one NIC's traffic over about the last minute,
                    in bytes a second.
                  properties:
                    name:
                      type: string
                    received:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    speedMbps:
                      description: SpeedMbps is absent for a NIC that reports no speed,
                        such as a virtual one.
                      format: int32
                      type: integer
                    transmitted:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                  required:
                  - name
                  - received
                  - transmitted
                  type: object
                type: array
                x-kubernetes-list-type: atomic
              node:
                description: Node is the whole node's use.
                properties:
                  cpu:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  cpuPressurePercent:
                    description: CPUPressurePercent is the share of time spent waiting
                      for a CPU.
                    format: int32
                    type: integer
                  diskIOPS:
                    description: DiskIOPS is the reads and writes a second.
                    format: int32
                    type: integer
                  diskRead:
                    description: DiskRead is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  diskWritten:
                    description: DiskWritten is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  ioPressurePercent:
                    description: IOPressurePercent is the share of time spent waiting
                      for a disk.
                    format: int32
                    type: integer
                  l3Occupancy:
                    description: L3Occupancy and MemoryBandwidth, in bytes a second,
                      are for classes with an RDT group that is monitored.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memoryBandwidth:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memoryPressurePercent:
                    description: MemoryPressurePercent is the share of time spent
                      waiting for memory.
                    format: int32
                    type: integer
                  networkReceived:
                    description: NetworkReceived is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  networkTransmitted:
                    description: NetworkTransmitted is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  throttledPercent:
                    description: ThrottledPercent is the share of quota periods in
                      which a CPU quota ran out.
                    format: int32
                    type: integer
                  windows:
                    description: Windows summarises the one-second samples of the
                      last 5m, 30m and 24h.
                    items:
                      description: Window summarises the samples of a stretch of time
                        that ends at the report.
                      properties:
                        cpu:
                          description: Distribution describes one resource's samples
                            in a window.
                          properties:
                            avg:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            histogram:
                              description: |-
                                Histogram counts the samples in each tenth of the node's capacity, lowest
                                first. Only the node has one.
                              items:
                                format: int32
                                type: integer
                              type: array
                              x-kubernetes-list-type: atomic
                            max:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p50:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p90:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p95:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p99:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          required:
                          - avg
                          - max
                          - p50
                          - p90
                          - p95
                          - p99
                          type: object
                        duration:
                          type: string
                        memory:
                          description: Distribution describes one resource's samples
                            in a window.
                          properties:
                            avg:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            histogram:
                              description: |-
                                Histogram counts the samples in each tenth of the node's capacity, lowest
                                first. Only the node has one.
                              items:
                                format: int32
                                type: integer
                              type: array
                              x-kubernetes-list-type: atomic
                            max:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p50:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p90:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p95:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p99:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          required:
                          - avg
                          - max
                          - p50
                          - p90
                          - p95
                          - p99
                          type: object
                        samples:
                          description: Samples is how many seconds of the window were
                            measured.
                          format: int32
                          type: integer
                      required:
                      - cpu
                      - duration
                      - memory
                      - samples
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              pods:
                additionalProperties:
                  description: |-
                    PodUse is one pod's use. To keep a report small, it leaves out the disk and
                    network figures that are close to zero. A node with over 110 pods also leaves
                    out their names, and their percentages that round to zero.
                  properties:
                    class:
                      description: Class says how Headroom treats a pod.
                      type: string
                    cpu:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    cpuPressurePercent:
                      description: CPUPressurePercent is the share of time spent waiting
                        for a CPU.
                      format: int32
                      type: integer
                    diskIOPS:
                      description: DiskIOPS is the reads and writes a second.
                      format: int32
                      type: integer
                    diskRead:
                      description: DiskRead is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    diskWritten:
                      description: DiskWritten is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    ioPressurePercent:
                      description: IOPressurePercent is the share of time spent waiting
                        for a disk.
                      format: int32
                      type: integer
                    memory:
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    memoryPressurePercent:
                      description: MemoryPressurePercent is the share of time spent
                        waiting for memory.
                      format: int32
                      type: integer
                    name:
                      type: string
                    namespace:
                      type: string
                    networkReceived:
                      description: NetworkReceived is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    networkTransmitted:
                      description: NetworkTransmitted is in bytes a second.
                      pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                      x-kubernetes-int-or-string: true
                    realtime:
                      description: Realtime is set for a pod of that class.
                      properties:
                        neededCPU:
                          description: NeededCPU is the least CPU request that would
                            have kept its priority throughout. It is absent if none
                            would have.
                          pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                          x-kubernetes-int-or-string: true
                        priorityPercent:
                          description: PriorityPercent is the share of that time in
                            which it had strict priority, rounded down.
                          format: int32
                          type: integer
                        reason:
                          description: Reason says why it went without priority.
                          type: string
                      required:
                      - priorityPercent
                      type: object
                    requests:
                      description: Requests is set for a service with a class or a
                        latency target, once it has had requests.
                      properties:
                        p50Microseconds:
                          format: int32
                          type: integer
                        p99Microseconds:
                          format: int32
                          type: integer
                        perSecond:
                          description: PerSecond is absent if the requests cannot
                            be measured, and the percentiles also if there were none.
                          format: int32
                          type: integer
                        port:
                          description: Port is absent if the figures come from the
                            histogram that the pod's latency target names.
                          format: int32
                          type: integer
                        reason:
                          description: Reason says why they cannot be measured.
                          type: string
                      type: object
                    throttledPercent:
                      description: ThrottledPercent is the share of quota periods
                        in which a CPU quota ran out.
                      format: int32
                      type: integer
                  required:
                  - class
                  type: object
                description: Pods holds each running pod's use, by the pod's UID.
                type: object
                x-kubernetes-map-type: atomic
              protected:
                description: 'Protected is the node''s use less that of batch work:
                  what a service competes with.'
                properties:
                  cpu:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  cpuPressurePercent:
                    description: CPUPressurePercent is the share of time spent waiting
                      for a CPU.
                    format: int32
                    type: integer
                  diskIOPS:
                    description: DiskIOPS is the reads and writes a second.
                    format: int32
                    type: integer
                  diskRead:
                    description: DiskRead is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  diskWritten:
                    description: DiskWritten is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  ioPressurePercent:
                    description: IOPressurePercent is the share of time spent waiting
                      for a disk.
                    format: int32
                    type: integer
                  l3Occupancy:
                    description: L3Occupancy and MemoryBandwidth, in bytes a second,
                      are for classes with an RDT group that is monitored.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memory:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memoryBandwidth:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memoryPressurePercent:
                    description: MemoryPressurePercent is the share of time spent
                      waiting for memory.
                    format: int32
                    type: integer
                  networkReceived:
                    description: NetworkReceived is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  networkTransmitted:
                    description: NetworkTransmitted is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  throttledPercent:
                    description: ThrottledPercent is the share of quota periods in
                      which a CPU quota ran out.
                    format: int32
                    type: integer
                  windows:
                    description: Windows summarises the one-second samples of the
                      last 5m, 30m and 24h.
                    items:
                      description: Window summarises the samples of a stretch of time
                        that ends at the report.
                      properties:
                        cpu:
                          description: Distribution describes one resource's samples
                            in a window.
                          properties:
                            avg:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            histogram:
                              description: |-
                                Histogram counts the samples in each tenth of the node's capacity, lowest
                                first. Only the node has one.
                              items:
                                format: int32
                                type: integer
                              type: array
                              x-kubernetes-list-type: atomic
                            max:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p50:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p90:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p95:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p99:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          required:
                          - avg
                          - max
                          - p50
                          - p90
                          - p95
                          - p99
                          type: object
                        duration:
                          type: string
                        memory:
                          description: Distribution describes one resource's samples
                            in a window.
                          properties:
                            avg:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            histogram:
                              description: |-
                                Histogram counts the samples in each tenth of the node's capacity, lowest
                                first. Only the node has one.
                              items:
                                format: int32
                                type: integer
                              type: array
                              x-kubernetes-list-type: atomic
                            max:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p50:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p90:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p95:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                            p99:
                              pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                              x-kubernetes-int-or-string: true
                          required:
                          - avg
                          - max
                          - p50
                          - p90
                          - p95
                          - p99
                          type: object
                        samples:
                          description: Samples is how many seconds of the window were
                            measured.
                          format: int32
                          type: integer
                      required:
                      - cpu
                      - duration
                      - memory
                      - samples
                      type: object
                    type: array
                    x-kubernetes-list-type: atomic
                type: object
              summary:
                description: Summary is text for kubectl's columns. Programs should
                  read the other fields.
                properties:
                  batchCPU:
                    type: string
                  cpu:
                    type: string
                  cpuPercent:
                    description: CPUPercent is a share of the node's allocatable CPU.
                    type: string
                  lent:
                    description: Lent is the CPU and the memory on offer to batch
                      pods.
                    type: string
                  memory:
                    type: string
                  memoryPercent:
                    description: MemoryPercent is a share of the node's allocatable
                      memory.
                    type: string
                  status:
                    description: Status is Enforcing, Observing or Draining, followed
                      by BadConfig or Failing where they apply.
                    type: string
                type: object
              system:
                description: System is the node's use outside every pod.
                properties:
                  cpu:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  cpuPressurePercent:
                    description: CPUPressurePercent is the share of time spent waiting
                      for a CPU.
                    format: int32
                    type: integer
                  diskIOPS:
                    description: DiskIOPS is the reads and writes a second.
                    format: int32
                    type: integer
                  diskRead:
                    description: DiskRead is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  diskWritten:
                    description: DiskWritten is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  ioPressurePercent:
                    description: IOPressurePercent is the share of time spent waiting
                      for a disk.
                    format: int32
                    type: integer
                  memory:
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  memoryPressurePercent:
                    description: MemoryPressurePercent is the share of time spent
                      waiting for memory.
                    format: int32
                    type: integer
                  networkReceived:
                    description: NetworkReceived is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  networkTransmitted:
                    description: NetworkTransmitted is in bytes a second.
                    pattern: ^(\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))(([KMGTPE]i)|[numkMGTPE]|([eE](\+|-)?(([0-9]+(\.[0-9]*)?)|(\.[0-9]+))))?$
                    x-kubernetes-int-or-string: true
                  throttledPercent:
                    description: ThrottledPercent is the share of quota periods in
                      which a CPU quota ran out.
                    format: int32
                    type: integer
                type: object
              updateTime:
                description: UpdateTime is when the report was made, by the node's
                  clock.
                format: date-time
                type: string
              usage:
                additionalProperties:
                  description: UsageCounter is one namespace's use of one node.
                  properties:
                    cpuMilliseconds:
                      description: CPUMilliseconds and MemoryMiBSeconds are what pods
                        have used on lent capacity. Memory is the working set.
                      format: int64
                      type: integer
                    evictions:
                      format: int64
                      type: integer
                    fallbacks:
                      format: int64
                      type: integer
                    id:
                      description: ID is new whenever the totals start from zero,
                        and Since is that Unix time.
                      type: string
                    lastEvictions:
                      items:
                        description: PodEviction is an eviction by an agent.
                        properties:
                          controller:
                            description: Controller is the UID of the pod's owner,
                              such as its Job.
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
                    since:
                      format: int64
                      type: integer
                    waitedSeconds:
                      description: WaitedSeconds is the time in which borrowers found
                        no node.
                      format: int64
                      type: integer
                  required:
                  - id
                  - since
                  type: object
                description: Usage holds the counters from which the controller keeps
                  the Ledgers, by namespace.
                type: object
                x-kubernetes-map-type: atomic
            required:
            - capacity
            - config
            - node
            - summary
            - system
            - updateTime
            type: object
        type: object
    served: true
    storage: true
    subresources:
      status: {}
