package quota

import (
	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/jobs/elasticquota"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// ledger holds each quota's use, from the scheduler's snapshot. It changes only at the start of a cycle.
type ledger struct {
	*elasticquota.Tree
	version uint64
	census  simulation.Census
	charges map[types.UID]elasticquota.Charge
	// terminating is the part of used that belongs to pods which are being deleted.
	used, terminating elasticquota.Usage
	// unconfirmed are the pods that lack the PodScheduled condition in the snapshot. They are few, so it is cheap to
	// ask the informer whether each is bound.
	unconfirmed map[types.UID]*corev1.Pod
}

func newLedger(t *elasticquota.Tree, version uint64) *ledger {
	return &ledger{
		Tree:        t,
		version:     version,
		charges:     map[types.UID]elasticquota.Charge{},
		used:        elasticquota.Usage{},
		terminating: elasticquota.Usage{},
		unconfirmed: map[types.UID]*corev1.Pod{},
	}
}

func (l *ledger) update(nodes []fwk.NodeInfo) {
	enter := func(c elasticquota.Charge, sign int64) {
		l.used.Add(c, sign)
		if c.Pod.DeletionTimestamp != nil {
			l.terminating.Add(c, sign)
		}
	}
	l.census.Update(nodes, func(pod *corev1.Pod, _ *corev1.Node) {
		if c, counted := l.charges[pod.UID]; counted {
			enter(c, -1)
			delete(l.charges, pod.UID)
			delete(l.unconfirmed, pod.UID)
		}
	}, func(pod *corev1.Pod, _ *corev1.Node) {
		if c := l.ChargeOf(pod); c.Quota != nil {
			enter(c, 1)
			l.charges[pod.UID] = c
			if !jobs.Has(pod, corev1.PodScheduled) {
				l.unconfirmed[pod.UID] = pod
			}
		}
	})
}
