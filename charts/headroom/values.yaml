image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: headroom-agent
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The content of config.yaml in the ConfigMap headroom-config: see docs/rollout/configuration.md.
config: {}

configMap:
  # Set to false if something other than Helm owns headroom-config.
  create: true

crds:
  # The CRDs are templates, so that helm upgrade upgrades them.
  install: true

# A ResourceQuota that limits nothing. Without it, GKE refuses Headroom's pods.
criticalPodsQuota: true

# Rights to OpenShift's SecurityContextConstraints. Helm adds them by itself when it can see the cluster.
openshift: false

agent:
  # With requests, the agent would preempt a pod on a full node. It uses about 10m and 50Mi.
  # The memory limit keeps it out of the BestEffort class. There is no CPU limit: a throttled agent would react late.
  resources:
    requests:
      cpu: "0"
      memory: "0"
    limits:
      memory: 1Gi
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
  # These nodes run no DaemonSet.
  affinity:
    nodeAffinity:
      requiredDuringSchedulingIgnoredDuringExecution:
        nodeSelectorTerms:
          - matchExpressions:
              - {key: eks.amazonaws.com/compute-type, operator: NotIn, values: [fargate]}
              - {key: type, operator: NotIn, values: [virtual-kubelet]}
  podAnnotations: {}
  logLevel: info
  # Serves /metrics and the probes, on the pod's own address.
  port: 9753
  # The parent cgroup of all pods. It is discovered when empty.
  kubepodsCgroup: ""
  # Folders on the node.
  stateDir: /var/lib/headroom
  kubeletDir: /var/lib/kubelet
  # The folder of nri.sock. Empty turns NRI off.
  nriDir: /var/run/nri
  # The right to evict pods. From Kubernetes 1.36 it is confined to the agent's own node: see docs/rollout/security.md.
  evict: true
  # Holds each agent to its own node, by an admission policy and by impersonating that node.
  confine: true

# Ordinary pods on lent capacity: see docs/jobs/borrowing.md.
borrow:
  # The admission policy for the label headroom.dev/borrow: true, false, or auto for wherever the cluster has the API.
  policy: auto
  # Holds borrowers to their limits, their class and their team's budget: see docs/jobs/budgets.md.
  guard:
    enabled: true
    # Those that a borrower may name, besides headroom-borrower.
    priorityClasses: []
  # Keeps Kueue's lent quota at the nodes' offers, and lets its plain pods borrow. Set Kueue up first: see docs/jobs/kueue.md.
  kueue: false

# Keeps new pods on ordinary capacity while no node may lend, and finds a borrower room there after headroom.dev/borrow-wait.
# It runs from the agent's image.
# The scheduler's plugins gang, quota, pools and labels install it for their own needs, even if this is off.
controller:
  enabled: true
  replicas: 1
  resources:
    requests:
      cpu: 10m
      memory: 64Mi
  priorityClassName: ""
  nodeSelector: {}
  tolerations: []

# The Job with which helm uninstall restores the nodes.
cleanup:
  enabled: true
  # Also evict the borrowers that nothing would start again. Without it, they stop the uninstall.
  force: false
  # Keep it under the --timeout of helm uninstall, which is 5m by default.
  timeout: 4m
  nodeSelector: {}
  tolerations:
    - {key: CriticalAddonsOnly, operator: Exists}
    - {key: node-role.kubernetes.io/control-plane, operator: Exists}

# See docs/operate/monitoring.md. The first two need the Prometheus Operator's CRDs.
monitoring:
  podMonitor:
    enabled: false
  rules:
    enabled: false
  dashboard:
    enabled: false
  # For all three, so that your Prometheus and Grafana select them.
  labels: {}

# kube-scheduler with Headroom's plugins: see docs/jobs/scheduler.md.
scheduler:
  enabled: false
  # The descheduler runs from this image too.
  image:
    # Defaults to image.repository, with headroom-scheduler in place of headroom-agent.
    repository: ""
    # Defaults to the agent's.
    tag: ""
  # More names that pods may give as their schedulerName, such as scheduler-plugins-scheduler for KubeRay.
  extraNames: []
  # The arguments of HeadroomLoad: thresholds, thresholdWait, weights, statistic, window, maxReportAge, onStale, typeAware.
  load: {}
  # For jobs: see docs/jobs/placing.md. Each brings its own rights, and its CRD if it has one.
  plugins:
    gang:
      enabled: false
    quota:
      enabled: false
    pools:
      enabled: false
    dependencies:
      enabled: false
    # It also takes topologyKeys, weights and networkMbps.
    locality:
      enabled: false
    labels:
      enabled: false
    # It is on with gang or quota, whatever this says.
    preemption:
      enabled: false
  # Keys of the KubeSchedulerConfiguration, which replace the chart's.
  config: {}
  replicas: 2
  resources:
    requests:
      cpu: 50m
      memory: 128Mi
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []

# The Kubernetes descheduler with Headroom's hotspot plugin: see docs/jobs/descheduler.md.
descheduler:
  enabled: false
  # Log what would be evicted, by every strategy, and evict nothing.
  dryRun: false
  interval: 2m
  # The arguments of HeadroomHotspot.
  hotspot: {}
  # The arguments of the DefaultEvictor in its profile.
  evictor:
    podProtections:
      # A volume or a device can tie a pod to its node.
      extraEnabled: [PodsWithPVC, PodsWithResourceClaims]
  # Keys of the DeschedulerPolicy. Its profiles run after Headroom's.
  policy: {}
  replicas: 1
  resources:
    requests:
      cpu: 25m
      memory: 128Mi
  priorityClassName: system-cluster-critical
  nodeSelector: {}
  tolerations: []
