// Package simulation places pods on copies of nodes, with the profile's own filters and scores. It also
// holds what the plugins that plan ahead share: node preferences, held room and a census of pods.
package simulation

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"slices"
	"strings"

	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/names"

	"github.com/headroom-dev/headroom/central/scheduler/internal/control"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/klog/v2"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework"
)

const (
	// scoredNodes is how many nodes are scored for a pod. It is kube-scheduler's own minimum.
	scoredNodes = 100
	// maxSkipped limits the pods that Fill skips, since each may have been tried on every node.
	maxSkipped = 3
)

// Framework is a plugin's handle, plus a method that kube-scheduler implements but fwk.Handle does not declare.
type Framework interface {
	fwk.Handle
	RunPreFilterPlugins(
		context.Context, fwk.CycleState, *corev1.Pod,
	) (*fwk.PreFilterResult, *fwk.Status, sets.Set[string])
}

// Pod is a pod whose pre-filters have run. It is good for one scheduling cycle.
type Pod struct {
	*corev1.Pod
	// handle is that of the pod's profile.
	handle  Framework
	state   fwk.CycleState
	allowed *fwk.PreFilterResult
	refusal *fwk.Status
	ranks   []Rank
	// reserves is set if the pod may need devices or volumes. reach lists where the claims that it shares are usable.
	reserves bool
	reach    []*nodeaffinity.LazyErrorNodeSelector
}

// Clone implements fwk.StateData. A Pod is stored in its own cycle state, to mark that state as a simulation's.
func (p *Pod) Clone() fwk.StateData { return p }

const podKey = "headroom/simulation"

// Prepare runs the pod's pre-filters on a new cycle state, for which Running is true.
func Prepare(ctx context.Context, h Framework, pod *corev1.Pod) *Pod {
	p := &Pod{Pod: pod, handle: h, state: framework.NewCycleState()}
	p.state.Write(podKey, p)
	p.allowed, p.refusal, _ = h.RunPreFilterPlugins(ctx, p.state, pod)
	p.reserves = !p.state.GetSkipFilterPlugins().HasAll(names.DynamicResources, names.VolumeBinding)
	return p
}

// Refusal is what the pod's pre-filters have against it, or nil.
func (p *Pod) Refusal() error { return p.refusal.AsError() }

// Running reports whether a state is a simulation's. A plugin must start no simulation of its own then.
func Running(state fwk.CycleState) bool { return Read[*Pod](state, podKey) != nil }

// Read returns the value of a key in a cycle state, or nil if there is none.
func Read[T fwk.StateData](state fwk.CycleState, key fwk.StateKey) T {
	data, _ := state.Read(key)
	typed, _ := data.(T)
	return typed
}

// Simulation is a set of nodes, with the pods added and removed so far. It never changes the real nodes. One that has
// placed pods must be closed before the next begins.
type Simulation struct {
	handle  Framework
	nodes   []fwk.NodeInfo
	changes []change
	// next is where the last search stopped. Equal pods would fail again on the nodes before it.
	next int
	// Placed holds copies of the pods, with their nodes filled in.
	Placed []*corev1.Pod
	// Caps holds the most pods that may be placed on some nodes.
	Caps     map[string]int
	reserved []reservation
}

type change struct {
	pod   fwk.PodInfo
	node  fwk.NodeInfo
	added bool
}

// New starts from the nodes as they are.
func New(h Framework, nodes []fwk.NodeInfo) *Simulation {
	return &Simulation{handle: h, nodes: slices.Clone(nodes), next: rand.IntN(len(nodes) + 1)}
}

// State is a pod's cycle state after the changes so far.
func (s *Simulation) State(ctx context.Context, p *Pod) (fwk.CycleState, error) {
	// Preemption may resolve an Unschedulable status. After any other failure, some pre-filters have not run.
	if !p.refusal.IsSuccess() && p.refusal.Code() != fwk.Unschedulable {
		return nil, p.refusal.AsError()
	}
	state := p.state.Clone()
	for _, c := range s.changes {
		notify := p.handle.RunPreFilterExtensionRemovePod
		if c.added {
			notify = p.handle.RunPreFilterExtensionAddPod
		}
		if err := notify(ctx, state, p.Pod, c.pod, c.node).AsError(); err != nil {
			return nil, err
		}
	}
	return state, nil
}

// Nodes lists those that the pod's pre-filters, its shared claims and the caps allow.
func (s *Simulation) Nodes(p *Pod) []fwk.NodeInfo {
	if p.allowed.AllNodes() && len(p.reach) == 0 && len(s.Caps) == 0 {
		return s.nodes
	}
	return slices.DeleteFunc(slices.Clone(s.nodes), func(info fwk.NodeInfo) bool {
		n := info.Node()
		return !p.allowed.AllNodes() && !p.allowed.NodeNames.Has(n.Name) || !p.reaches(n) || s.isAtCap(n.Name)
	})
}

func (s *Simulation) isAtCap(node string) bool {
	left, capped := s.Caps[node]
	for i := 0; capped && i < len(s.Placed); i++ {
		if s.Placed[i].Spec.NodeName == node {
			left--
		}
	}
	return capped && left <= 0
}

// Fits returns a function that reports whether the pod fits on a node, after the changes so far.
func (s *Simulation) Fits(ctx context.Context, p *Pod) func(node string) bool {
	state, err := s.State(ctx, p)
	fitting := map[string]fwk.NodeInfo{}
	if err == nil {
		for _, info := range s.Nodes(p) {
			fitting[info.Node().Name] = info
		}
	}
	return func(node string) bool {
		return fitting[node] != nil && p.handle.RunFilterPlugins(ctx, state, p.Pod, fitting[node]).IsSuccess()
	}
}

// PlaceFirst puts a pod on the first node that takes it. The error says why none does.
func (s *Simulation) PlaceFirst(ctx context.Context, p *Pod) error {
	p = s.Renew(ctx, p)
	_, found, err := s.find(ctx, p, 1)
	if err != nil {
		return err
	}
	return s.Place(ctx, p, found[0].Node().Name)
}

// PlaceBest puts a pod on the node with the highest score.
func (s *Simulation) PlaceBest(ctx context.Context, p *Pod) error {
	p = s.Renew(ctx, p)
	state, found, err := s.find(ctx, p, scoredNodes)
	if err != nil {
		return err
	}
	if err := p.handle.RunPreScorePlugins(ctx, state, p.Pod, found).AsError(); err != nil {
		return err
	}
	scores, status := p.handle.RunScorePlugins(ctx, state, p.Pod, found)
	if err := status.AsError(); err != nil {
		return err
	}
	best := slices.MaxFunc(scores, func(a, b fwk.NodePluginScores) int { return int(a.TotalScore - b.TotalScore) })
	return s.Place(ctx, p, best.Name)
}

// find returns up to limit nodes on which the pod fits, all from the best tier that has any.
func (s *Simulation) find(
	ctx context.Context, p *Pod, limit int,
) (state fwk.CycleState, found []fwk.NodeInfo, err error) {
	if !p.refusal.IsSuccess() && !slices.ContainsFunc(s.changes, func(c change) bool { return !c.added }) {
		return nil, nil, p.refusal.AsError()
	}
	state, err = s.State(ctx, p)
	if err != nil {
		return nil, nil, err
	}
	refusals := map[string]int{}
	for _, tier := range p.tiers(s.Nodes(p)) {
		for i, start := 0, s.next; i < len(tier) && len(found) < limit; i++ {
			node := tier[(start+i)%len(tier)]
			status := p.handle.RunFilterPluginsWithNominatedPods(ctx, state, p.Pod, node)
			if status.IsSuccess() {
				found = append(found, node)
				s.next = start + i
				continue
			}
			if control.IsWaiting(status.AsError()) {
				// No other node would do.
				return nil, nil, status.AsError()
			}
			for _, reason := range status.Reasons() {
				refusals[reason]++
			}
		}
		if len(found) > 0 {
			return state, found, nil
		}
	}
	return nil, nil, summary(refusals)
}

// summary counts the nodes by their reason for refusal, as kube-scheduler's FailedScheduling message does.
func summary(refusals map[string]int) error {
	var parts []string
	for _, reason := range slices.Sorted(maps.Keys(refusals)) {
		parts = append(parts, fmt.Sprint(refusals[reason], " ", reason))
	}
	if len(parts) == 0 {
		return errors.New("no node is allowed")
	}
	return errors.New(strings.Join(parts, ", "))
}

// Add puts a pod on a node, whether or not it fits.
func (s *Simulation) Add(pod *corev1.Pod, node string) {
	placed := *pod
	placed.Spec.NodeName = node
	info := Info(&placed)
	changed := s.mutableNode(node)
	changed.AddPodInfo(info)
	s.changes = append(s.changes, change{info, changed, true})
	s.Placed = append(s.Placed, &placed)
}

// Remove takes a pod off its node, which need not be one of the simulation's.
func (s *Simulation) Remove(pod *corev1.Pod) {
	if node := s.mutableNode(pod.Spec.NodeName); node != nil && node.RemovePod(klog.Background(), pod) == nil {
		s.changes = append(s.changes, change{Info(pod), node, false})
	}
}

// mutableNode returns a copy of a node that may be changed, or nil if the node has gone.
func (s *Simulation) mutableNode(name string) fwk.NodeInfo {
	if i := slices.IndexFunc(s.nodes, func(n fwk.NodeInfo) bool { return n.Node().Name == name }); i >= 0 {
		s.nodes[i] = s.nodes[i].Snapshot()
		return s.nodes[i]
	}
	if node, err := s.handle.SnapshotSharedLister().NodeInfos().Get(name); err == nil {
		return node.Snapshot()
	}
	return nil
}

// Fill places pods in order until need of them are placed, and skips a few that fail. If it falls short, it returns the
// first failure.
func (s *Simulation) Fill(pods []*corev1.Pod, need int, place func(*corev1.Pod) error) (first error) {
	for i, pod := range pods {
		if err := place(pod); err != nil && first == nil {
			first = fmt.Errorf("%s: %w", pod.Name, err)
		}
		if len(s.Placed) == need {
			return nil
		}
		if skipped := i + 1 - len(s.Placed); skipped > min(maxSkipped, len(pods)-need) {
			break
		}
	}
	return first
}
