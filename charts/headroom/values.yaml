image:
  # Build it from the Dockerfile, and push it where your nodes can pull it.
  repository: headroom-agent
  # Defaults to the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
  pullSecrets: []

# The content of config.yaml in the ConfigMap headroom-config: see docs/configuration.md.
config: {}

configMap:
  # Set to false if something other than Helm owns headroom-config.
  create: true

crds:
  # The CRDs are templates, so that helm upgrade upgrades them.
  install: true

agent:
  # There is no CPU limit: a throttled agent would react late.
  resources:
    requests:
      cpu: 25m
      memory: 64Mi
  priorityClassName: system-node-critical
  nodeSelector: {}
  tolerations:
    - operator: Exists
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
