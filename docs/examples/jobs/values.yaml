# Chart values with every plugin for jobs, and some labels from live state.
scheduler:
  enabled: true
  plugins:
    gang: {enabled: true}
    quota: {enabled: true}
    pools: {enabled: true}
    dependencies: {enabled: true}
    locality: {enabled: true}
    labels: {enabled: true}

config:
  nodeLabels:
    - {name: rdt, field: rdt}
    - {name: nvlink, field: nvLinks}
    - {name: hot, field: cpuPercent, above: 80, until: 60, for: 10m}
