package savings

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

const hoursPerMonth = 730

func (m *model) assumptions() []string {
	batch := "Batch work is the pods that run to completion or are marked as batch, and those in --batch-namespaces. " +
		"It can wait, and be evicted"
	demand := "It needs as much as it does now, since no hour of the history needed more"
	if !m.busiestHour.IsZero() {
		demand = "It needs as much as in its busiest hour, from " + m.busiestHour.UTC().Format("Jan 2 15:04 MST")
	}
	scalers := sets.New[string]()
	for _, n := range m.nodes {
		scalers.Insert(map[Autoscaler]string{
			Karpenter: "Karpenter", ClusterAutoscaler: "cluster-autoscaler", ByHand: "an operator's drain",
		}[n.scaler.Autoscaler])
	}
	return []string{
		batch, demand,
		"Services keep their requests. Batch work that fits no offer keeps ordinary capacity",
		"Each node lends what it would at its busiest in the last day, and all nodes are that busy at once",
		"Pods move to any pool that their selectors, tolerations, volumes and zone spreads allow",
		"A node goes if " + strings.Join(sets.List(scalers), " or ") + " would remove it; --autoscaler chooses " +
			"another. No spare node is kept, and node groups' minimum sizes are not known",
		"Money counts only the nodes that lending frees, at 730 hours a month",
	}
}

func causeOfNone(e Estimate) string {
	switch {
	case e.Freed() > 0:
		return ""
	case e.Nodes == 1:
		return "there is only one"
	case e.BatchHolds == workload.Amount{} && e.Borrowed != workload.Amount{}:
		return "all its batch work borrows already"
	case e.BatchHolds == workload.Amount{}:
		return "no batch work requests ordinary capacity; name other namespaces with --batch-namespaces"
	case len(e.HeldBack) > 0:
		return "of " + strings.Join(e.HeldBack[0].By, " and ")
	case e.BatchFits.CPU < e.BatchHolds.CPU/2:
		return "most batch work fits no offer of the nodes that it may run on"
	}
	return "the services' requests and rules of placement need all the others, or too little is left to lend"
}

func (m *model) historyMinutes() int {
	var minutes []int
	for _, n := range m.nodes {
		minutes = append(minutes, n.minutes)
	}
	slices.Sort(minutes)
	return minutes[len(minutes)/2]
}

func (m *model) warnings(fleet *Fleet, e Estimate) []string {
	const fullDay = 23 * 60
	all := slices.Clone(fleet.unread)
	if e.HistoryMinutes < fullDay {
		all = append(all, "The nodes have measured less than a day, so they may not have seen their peak")
	}
	if m.leftOut > 0 {
		all = append(all, fmt.Sprintf("Nodes left out, with no fresh report of what they would lend: %d", m.leftOut))
	}
	if fleet.HistoryErr != nil {
		all = append(all, fmt.Sprintf("On %d nodes, pods' use and batch work are as they are now, "+
			"since their history cannot be read: %v", len(fleet.Nodes)-len(fleet.Histories), fleet.HistoryErr))
	}
	for _, why := range slices.Sorted(maps.Keys(m.refused)) {
		all = append(all, fmt.Sprintf("Batch pods that cannot borrow, since %s: %d", why, m.refused[why]))
	}
	for _, pool := range e.Pools {
		if e.MoneyPerMonth != nil && pool.MoneyPerMonth == nil && pool.Freed() > 0 {
			all = append(all, "The pool "+pool.Name+" has no price, so the money leaves it out")
		}
	}
	return all
}
