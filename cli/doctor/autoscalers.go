package doctor

import (
	"context"
	"fmt"
	"slices"
	"strconv"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/workload"
)

// docs/rollout/autoscalers.md says where in each autoscaler's source these rules come from.

const (
	// defaultCutoff is the priority under which cluster-autoscaler ignores a pod.
	defaultCutoff = -10
	// borrowerPriority is that of the chart's PriorityClass.
	borrowerPriority = -100
)

func (b borrowing) nodeAutoscalers(ctx context.Context) []Check {
	return slices.Concat(b.clusterAutoscaler(ctx), b.karpenter())
}

func (b borrowing) clusterAutoscaler(ctx context.Context) []Check {
	flags, runs, err := b.cluster.ClusterAutoscaler(ctx)
	switch {
	case err != nil:
		return unread("Autoscaler", err)
	case !runs:
		return nil
	case flags != nil:
		return clusterAutoscalerChecks(flags, b.waiting)
	}
	return append(buyingBorrowers(b.waiting, defaultCutoff), Check{
		Name:   "Autoscaler",
		Result: Limited,
		Found:  "cluster-autoscaler runs where its flags cannot be read",
		Fix:    "if it balances similar node groups, lending stops that: see docs/rollout/autoscalers.md",
	})
}

func clusterAutoscalerChecks(flags remote.Flags, waiting []corev1.Pod) (checks []Check) {
	balance, balances := flags.Value("balance-similar-node-groups")
	if on, err := strconv.ParseBool(balance); err == nil {
		balances = on
	}
	if _, byLabel := flags.Value("balancing-label"); balances && !byLabel {
		checks = append(checks, Check{
			Name:   "Autoscaler",
			Result: Failed,
			Needs:  "node groups with equal capacity, and each node lends a different amount",
			Found:  "cluster-autoscaler's --balance-similar-node-groups finds no similar groups",
			Fix:    "add --balancing-label with a label that similar groups share",
		})
	}
	cutoff := defaultCutoff
	text, _ := flags.Value("expendable-pods-priority-cutoff")
	if given, err := strconv.Atoi(text); err == nil {
		cutoff = given
	}
	if cutoff <= borrowerPriority {
		checks = append(checks, Check{
			Name:   "Autoscaler",
			Result: Failed,
			Needs:  fmt.Sprintf("a cutoff above the borrowers' priority of %d", borrowerPriority),
			Found:  fmt.Sprintf("cluster-autoscaler buys nodes for borrowers, since its priority cutoff is %d", cutoff),
			Fix:    "raise --expendable-pods-priority-cutoff",
		})
	}
	checks = append(checks, buyingBorrowers(waiting, cutoff)...)
	if len(checks) == 0 {
		return []Check{{Name: "Autoscaler", Result: OK, Found: "cluster-autoscaler buys no nodes for borrowers"}}
	}
	return checks
}

func buyingBorrowers(waiting []corev1.Pod, cutoff int) []Check {
	var names []string
	for _, pod := range waiting {
		if int(ptr.Deref(pod.Spec.Priority, 0)) >= cutoff {
			names = append(names, pod.Namespace+"/"+pod.Name)
		}
	}
	return ifAny(names, Check{
		Name:   "Autoscaler",
		Result: Limited,
		Needs:  fmt.Sprintf("borrowers with a priority under %d", cutoff),
		Found:  "cluster-autoscaler may buy nodes for these waiting borrowers",
		Fix:    "give them the PriorityClass headroom-borrower",
	})
}

// karpenter names Karpenter's nodes whose borrowers, taken together, exceed what its other nodes have free.
func (b borrowing) karpenter() []Check {
	var free workload.Amount
	for _, n := range b.nodes {
		free = free.Plus(n.FreeToLend())
	}
	isKarpenters := func(n remote.Node) bool { return n.Labels[remote.KarpenterPoolLabel] != "" }
	var held []string
	for _, n := range b.nodes {
		elsewhere := free.Less(n.FreeToLend())
		if isKarpenters(n) && n.Borrowed().Less(elsewhere) != (workload.Amount{}) {
			held = append(held, n.Name)
		}
	}
	if len(held) == 0 && slices.ContainsFunc(b.nodes, isKarpenters) {
		found := "the other nodes lend enough for the borrowers of each of Karpenter's"
		return []Check{{Name: "Karpenter", Result: OK, Found: found}}
	}
	return ifAny(held, Check{
		Name:   "Karpenter",
		Result: Limited,
		Needs:  "lent capacity elsewhere for a node's borrowers, since it cannot launch any",
		Found:  "it will not replace or consolidate these until their borrowers end",
		Fix:    "wait, or drain those nodes; see docs/rollout/autoscalers.md",
	})
}
