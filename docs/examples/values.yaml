# Chart values for a careful start: enforce on one pool, observe elsewhere, and keep pinning to some namespaces.
config:
  mode: observe
  classes:
    pinned: {namespaces: [default, "db-*"]}
    exclusive: {namespaces: []}
  nodes:
    - name: canary
      selector: {matchLabels: {pool: canary}}
      mode: enforce
scheduler:
  enabled: true
monitoring:
  dashboard: {enabled: true}
