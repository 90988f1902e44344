package actions

import (
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

// arrivals follows whether the scheduler may be binding a borrower to the node. It counts on the free part of the
// offer until the binding is stored, and the kubelet rejects the pod if that part has gone by then.
type arrivals struct {
	pods                 sets.Set[types.UID]
	borrowed, advertised workload.Amount
	// stirredAt is when a pod last arrived, or room last came free for one.
	stirredAt time.Time
	// waitingSince is when a fall of the offer was first put off. It is zero while none is.
	waitingSince time.Time
}

// patience is how long a node must have been quiet for its offer to fall, and the longest that a fall waits for that.
type patience struct{ quiet, longest time.Duration }

// patienceFor is short for an offer that is withdrawn, since no more pods are to start at all.
func patienceFor(withdrawn bool) patience {
	if withdrawn {
		return patience{quiet: 250 * time.Millisecond, longest: time.Second}
	}
	return patience{quiet: 2 * time.Second, longest: 10 * time.Second}
}

// see counts any pod's arrival: a service lowers the offer, and is often made together with batch work.
func (a *arrivals) see(pods []*workload.Pod, borrowed, advertised workload.Amount, now time.Time) {
	arrived := false
	for _, pod := range pods {
		arrived = arrived || !a.pods.Has(pod.Owner.UID)
	}
	if arrived || len(pods) != len(a.pods) {
		a.pods = sets.New[types.UID]()
		for _, pod := range pods {
			a.pods.Insert(pod.Owner.UID)
		}
	}
	moreRoom := advertised.Less(borrowed).Less(a.advertised.Less(a.borrowed)) != workload.Amount{}
	if arrived || moreRoom {
		a.stirredAt = now
	}
	a.borrowed = borrowed
	a.advertised = advertised
}

// inUse is the part of the advertised amount that a binding may count on: each resource that has room left.
func (a *arrivals) inUse() (amount workload.Amount) {
	if a.advertised.CPU > a.borrowed.CPU {
		amount.CPU = a.advertised.CPU
	}
	if a.advertised.Memory > a.borrowed.Memory {
		amount.Memory = a.advertised.Memory
	}
	return amount
}

// takesRoom reports whether advertising an amount would take away room that the scheduler sees as free.
func (a *arrivals) takesRoom(amount workload.Amount) bool { return amount.Max(a.inUse()) != amount }

// allow returns what may be advertised now in place of wanted.
func (a *arrivals) allow(wanted workload.Amount, p patience, now time.Time) workload.Amount {
	if !a.takesRoom(wanted) {
		a.waitingSince = time.Time{}
		return wanted
	}
	if a.waitingSince.IsZero() {
		a.waitingSince = now
	}
	if now.Sub(a.stirredAt) >= p.quiet || now.Sub(a.waitingSince) >= p.longest {
		return wanted
	}
	return wanted.Max(a.inUse())
}
