# Work is admitted against lent capacity first, and ordinary capacity second. See docs/jobs/kueue.md.
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: lent
  labels:
    kueue.headroom.dev/lent: "true"
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ResourceFlavor
metadata:
  name: ordinary
spec:
  # No node has this taint. Kueue adds the toleration to the pods that it admits here, and so they do not borrow.
  tolerations:
    - {key: headroom.dev/ordinary, operator: Exists, effect: NoSchedule}
---
apiVersion: kueue.x-k8s.io/v1beta2
kind: ClusterQueue
metadata:
  name: batch
spec:
  namespaceSelector:
    matchLabels:
      headroom.dev/borrow: "true"
  resourceGroups:
    - coveredResources: [cpu, memory]
      flavors:
        # headroom-controller keeps these two at the nodes' offers.
        - name: lent
          resources:
            - {name: cpu, nominalQuota: 0}
            - {name: memory, nominalQuota: 0}
        - name: ordinary
          resources:
            - {name: cpu, nominalQuota: 2}
            - {name: memory, nominalQuota: 8Gi}
---
# Apply this one to each namespace that borrows.
apiVersion: kueue.x-k8s.io/v1beta2
kind: LocalQueue
metadata:
  name: batch
spec:
  clusterQueue: batch
