package plan

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Offer is the lent capacity that the Node is to advertise. It advertises more if bound pods request more.
type Offer struct {
	Amount workload.Amount
	// Withdrawn means that the resources are to be removed from the Node, once no pod requests them.
	Withdrawn bool
	// KeepAdvertised means that the advertised amount must not fall: the scheduler is preempting pods
	// to make room for another, and counts on all of it.
	KeepAdvertised bool
	Reason         Reason
	// CPU and Memory show how Amount was calculated. They are nil while there is no prediction.
	CPU    *Sum[api.Millicores]
	Memory *Sum[api.Bytes]
}

// Advertised includes what bound pods request. It is zero while there is no prediction.
func (o *Offer) Advertised() workload.Amount {
	if o == nil || o.CPU == nil {
		return workload.Amount{}
	}
	return workload.Amount{CPU: o.CPU.Offered, Memory: o.Memory.Offered}
}

// Sum is api.LendingSum in the resource's own unit.
type Sum[T api.Millicores | api.Bytes] struct {
	Rule                                                        api.LendingRule
	Capacity, Margin, Predicted, UnusedRequests, UnusedReserved T
	Lendable, Requested, Offered                                T
}

// Needed is what is set aside for work that is not batch.
func (s *Sum[T]) Needed() T { return s.Predicted + s.UnusedRequests + s.UnusedReserved }
