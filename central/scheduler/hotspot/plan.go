package hotspot

import (
	"cmp"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/internal/workload"
)

// candidate is a pod that may be moved.
type candidate struct {
	pod      *corev1.Pod
	workload load.Workload
	class    api.Class
	use      workload.Amount
	// to is the destination, set once the candidate is part of a plan.
	to *node
}

// cheaper orders candidates by what moving them costs.
func cheaper(a, b candidate) int {
	cost := func(c candidate) int {
		n, _ := strconv.Atoi(c.pod.Annotations[corev1.PodDeletionCost])
		return n
	}
	return cmp.Or(
		cmp.Compare(ptr.Deref(a.pod.Spec.Priority, 0), ptr.Deref(b.pod.Spec.Priority, 0)),
		cmp.Compare(slices.Index(api.Classes(), b.class), slices.Index(api.Classes(), a.class)),
		cmp.Compare(cost(a), cost(b)),
		cmp.Compare(a.use.CPU, b.use.CPU),
		cmp.Compare(a.use.Memory, b.use.Memory),
		cmp.Compare(a.pod.Name, b.pod.Name),
	)
}

// fits tells on which nodes a pod's constraints and requests allow it, after the plan's other moves.
type fits func(pod *corev1.Pod, plan []candidate) func(to *node) bool

// plan returns the moves that would cool a node, or none if it cannot be cooled: evicting small pods does not help if
// the cause is a large one that fits nowhere else. It also counts the candidates that have no destination.
func (f *fleet) plan(from *node, candidates []candidate, fit fits) (plan []candidate, noDestination int) {
	candidates = slices.SortedFunc(slices.Values(candidates), cheaper)
	for excess := f.excess(from); excess != (workload.Amount{}); {
		i := pick(candidates, excess)
		if i < 0 {
			return nil, noDestination
		}
		c := candidates[i]
		candidates = slices.Delete(candidates, i, i+1)
		c.to = f.destination(c, from, plan, fit)
		if c.to == nil {
			noDestination++
			continue
		}
		plan = append(plan, c)
		excess = excess.Less(c.use)
	}
	return plan, noDestination
}

// pick returns the index of the candidate that covers the excess in the fewest moves, the cheapest among equals. It
// returns -1 if all of them together cannot cover it.
func pick(cheapestFirst []candidate, excess workload.Amount) int {
	relief := func(c candidate) float64 {
		part := load.ShareOf(c.use.Min(excess), excess.Max(workload.Amount{CPU: 1e-6, Memory: 1}))
		return part.CPU + part.Memory
	}
	largestFirst := slices.SortedStableFunc(slices.Values(cheapestFirst), func(a, b candidate) int {
		return cmp.Compare(relief(b), relief(a))
	})
	// needed counts how many more candidates must move after first, and reports whether that covers the excess.
	needed := func(first candidate) (count int, enough bool) {
		left := excess.Less(first.use)
		for _, c := range largestFirst {
			if after := left.Less(c.use); c.pod != first.pod && after != left {
				left = after
				count++
			}
		}
		return count, left == workload.Amount{}
	}
	best := -1
	fewest := len(cheapestFirst)
	for i, c := range cheapestFirst {
		if count, enough := needed(c); enough && count < fewest && relief(c) > 0 {
			best = i
			fewest = count
		}
	}
	return best
}

// destination returns a node that stays cool with the pod on it, or nil.
func (f *fleet) destination(c candidate, from *node, plan []candidate, fit fits) *node {
	allows := fit(c.pod, plan)
	for _, to := range f.nodes {
		after := to.destinationLoad.Plus(c.use)
		for _, earlier := range plan {
			if earlier.to == to {
				after = after.Plus(earlier.use)
			}
		}
		staysCool := f.args.Targets.Excess(after, to.allocatable) == workload.Amount{}
		if to != from && staysCool && !f.workload(c.workload).movedOff(to) && allows(to) {
			return to
		}
	}
	return nil
}
