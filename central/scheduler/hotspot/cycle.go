package hotspot

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"

	evictionutils "sigs.k8s.io/descheduler/pkg/descheduler/evictions/utils"

	"github.com/headroom-dev/headroom/central/jobs"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/types"
	"sigs.k8s.io/descheduler/pkg/descheduler/evictions"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/workload"
)

// cycle is one pass over the hot nodes.
type cycle struct {
	*plugin
	fleet *fleet
	// filters is nil if no node is hot.
	filters *filters
	now     time.Time
	moves   []move
	// made holds this cycle's moves, and refused the pods whose eviction failed.
	made    []candidate
	refused map[types.UID]bool
}

// run cools the hot nodes, starting with the most loaded.
func (c *cycle) run(ctx context.Context) error {
	for _, n := range slices.Backward(c.fleet.nodes) {
		if !c.fleet.isHot(n) {
			continue
		}
		if more, err := c.cool(ctx, n); err != nil || !more {
			return err
		}
	}
	return nil
}

// cool evicts pods from one hot node. It plans again after each eviction, since one may be refused. It reports whether
// the cycle may go on.
func (c *cycle) cool(ctx context.Context, n *node) (more bool, err error) {
	fit := func(pod *corev1.Pod, plan []candidate) func(*node) bool { return c.fits(ctx, pod, plan) }
	for moved := 0; moved < c.args.MaxPerNode && c.fleet.isHot(n); {
		if len(c.made) >= c.args.MaxPerCycle {
			return false, nil
		}
		candidates, kept := c.candidates(n)
		plan, noDestination := c.fleet.plan(n, candidates, fit)
		if len(plan) == 0 {
			kept["would overload or not fit any other node"] = noDestination
			kept["would not be enough"] = len(candidates) - noDestination
			message := fmt.Sprintf("%s, and no moves would cool it. Of its pods: %s", c.fleet.describe(n), kept)
			c.announce(n.Node, corev1.EventTypeWarning, "HotspotRemains", message)
			break
		}
		// Moves that the limits rule out for now wait for a later cycle.
		i := slices.IndexFunc(plan, c.mayGoNow)
		if i < 0 {
			break
		}
		if err := c.journal.write(ctx, append(c.moves, c.moveOf(plan[i], n))); err != nil {
			return false, err
		}
		err := c.evict(ctx, plan[i], n)
		if err == nil {
			moved++
			continue
		}
		c.refused[plan[i].pod.UID] = true
		undoErr := c.journal.write(ctx, c.moves)
		if undoErr != nil || errors.As(err, new(*evictions.EvictionTotalLimitError)) {
			return false, undoErr
		}
		if errors.As(err, new(*evictions.EvictionNodeLimitError)) {
			break
		}
	}
	return true, nil
}

func (c *cycle) moveOf(m candidate, from *node) move {
	return move{
		Workload: m.workload,
		From:     from.Name,
		Newest:   c.fleet.workload(m.workload).newest,
		Until:    c.now.Add(c.args.Cooldown.Duration).Truncate(time.Second),
	}
}

func (c *cycle) evict(ctx context.Context, m candidate, from *node) error {
	if err := c.handle.Evictor().Evict(ctx, m.pod, evictions.EvictOptions{StrategyName: Name}); err != nil {
		return err
	}
	message := fmt.Sprintf("%s. This pod uses %v and %s, and %s stays cool with it",
		c.fleet.describe(from), m.use.CPU, m.use.Memory.Mi(), m.to.Name)
	c.announce(m.pod, corev1.EventTypeNormal, "HotspotEvicted", message)
	w := c.fleet.workload(m.workload)
	made := c.moveOf(m, from)
	c.made = append(c.made, m)
	c.moves = append(c.moves, made)
	w.moves = append(w.moves, made)
	if jobs.Has(m.pod, corev1.PodReady) {
		w.ready--
	}
	from.pods = slices.DeleteFunc(from.pods, func(pod *corev1.Pod) bool { return pod == m.pod })
	from.sourceLoad = from.sourceLoad.Less(m.use)
	m.to.destinationLoad = m.to.destinationLoad.Plus(m.use)
	return nil
}

// counts holds a number of pods for each reason to stay on a node.
type counts map[string]int

func (c counts) String() string {
	var parts []string
	for _, what := range slices.Sorted(maps.Keys(c)) {
		if c[what] > 0 {
			parts = append(parts, fmt.Sprint(c[what], " ", what))
		}
	}
	return cmp.Or(strings.Join(parts, "; "), "none is measured")
}

// candidates returns the node's movable pods, and counts the others by their reason to stay.
func (c *cycle) candidates(n *node) (movable []candidate, kept counts) {
	kept = counts{}
	for _, pod := range n.pods {
		use, measured := n.report.Pods[pod.UID]
		if !measured || use.Batch {
			continue
		}
		parsed := load.Read(pod, c.namespaces)
		if why := c.reasonToStay(pod, parsed, n); why != "" {
			kept[why]++
		} else {
			m := candidate{pod: pod, workload: load.WorkloadOf(pod), class: parsed.Class, use: use.Amount}
			movable = append(movable, m)
		}
	}
	return movable, kept
}

// reasonToStay says why a pod must not be moved. It is empty if the pod may be.
func (c *cycle) reasonToStay(pod *corev1.Pod, parsed *workload.Pod, n *node) string {
	key := load.WorkloadOf(pod)
	w := c.fleet.workload(key)
	isReplacement := func(p *corev1.Pod) bool { return load.WorkloadOf(p) == key && w.mayBeReplacement(p) }
	exhausted := func(b *policyv1.PodDisruptionBudget) bool { return b.Status.DisruptionsAllowed < 1 }
	switch {
	case key == load.Workload{} || !c.handle.Evictor().Filter(pod) || !c.handle.Evictor().PreEvictionFilter(pod):
		return "protected by the eviction policy"
	case parsed.Pinnable():
		return "with CPUs of their own"
	case koordinator.GangOf(pod) != "":
		return "in a gang"
	case len(pod.Spec.ResourceClaims) > 0:
		return "with devices of their node"
	case optedOut(pod, parsed) || evictionutils.HaveNoEvictionAnnotation(pod):
		return "opted out of eviction"
	case w.waiting:
		return "with a sibling that waits for a node"
	case w.mayBeReplacement(pod):
		return "made since their workload was moved"
	case w.movedOff(n) && slices.ContainsFunc(n.pods, isReplacement):
		return "of a workload that came back after a move"
	case w.ready == 1 && jobs.Has(pod, corev1.PodReady):
		return "the only Ready pod of their workload"
	case c.refused[pod.UID]:
		return "refused eviction"
	case slices.ContainsFunc(c.budgetsOf(pod), exhausted):
		return "held by a disruption budget"
	}
	return ""
}

// optedOut reports whether the pod has disabled eviction. An invalid annotation counts as opting out.
func optedOut(pod *corev1.Pod, parsed *workload.Pod) bool {
	text, set := pod.Annotations[api.EvictionKey]
	if !set {
		return koordinator.NeverMove(pod)
	}
	_, err := api.Overrides{}.Update(map[string]string{api.EvictionKey: text})
	return err != nil || !parsed.Overrides.Apply(api.DefaultSettings()).Eviction.Enabled
}

// mayGoNow checks maxPerWorkload and the pod's disruption budgets against the evictions that this cycle has made.
func (c *cycle) mayGoNow(m candidate) bool {
	count := func(match func(candidate) bool) (n int) {
		for _, made := range c.made {
			if match(made) {
				n++
			}
		}
		return n
	}
	spent := func(b *policyv1.PodDisruptionBudget) bool {
		return count(func(made candidate) bool { return jobs.Covers(b, made.pod) }) >= int(b.Status.DisruptionsAllowed)
	}
	siblingsMoved := count(func(made candidate) bool { return made.workload == m.workload })
	return siblingsMoved < c.args.MaxPerWorkload && !slices.ContainsFunc(c.budgetsOf(m.pod), spent)
}

// budgetsOf returns the pod's disruption budgets, so that a plan or a dry run can predict which evictions the API
// server would refuse.
func (c *cycle) budgetsOf(pod *corev1.Pod) []*policyv1.PodDisruptionBudget {
	all, _ := c.budgets.PodDisruptionBudgets(pod.Namespace).List(labels.Everything())
	return slices.DeleteFunc(all, func(b *policyv1.PodDisruptionBudget) bool { return !jobs.Covers(b, pod) })
}
