// Package preempt is kube-scheduler's preemption with a different choice of victims: batch work first, gangs whole, and
// borrowed quota at any priority. It also preempts for a gang as a whole. docs/jobs/preemption.md has the rules.
package preempt

import (
	"context"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	"k8s.io/kubernetes/pkg/scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultpreemption"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/gang"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/quota"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

// Name is the plugin's name in a KubeSchedulerConfiguration.
const Name = "HeadroomPreemption"

const waitingForVictims = "waits for its victims to end."

// Peers are the profile's plugins that have a say in preemption. One that is off is nil.
type Peers struct {
	Gangs  *gang.Plugin
	Quotas *quota.Plugin
}

// Plugin takes the place of DefaultPreemption.
type Plugin struct {
	*defaultpreemption.DefaultPreemption
	handle  simulation.Framework
	peers   *Peers
	holds   *simulation.Holds
	victims *Victims
	// early are the pods that may find victims once other pods are bound. The queue does not retry them on that event,
	// so a timer does.
	early reports.Waiting
	// search is the search in progress. kube-scheduler's evaluator reaches it through the plugin's methods.
	search *search
}

var _ interface {
	fwk.PostFilterPlugin
	fwk.PreEnqueuePlugin
	fwk.ReservePlugin
	preemption.Interface
} = (*Plugin)(nil)

// New wraps DefaultPreemption. The peers are not read until pods are scheduled, so they may be filled in later.
// All profiles share the holds and the victims.
func New(
	ctx context.Context, h simulation.Framework, holds *simulation.Holds, victims *Victims, peers *Peers,
) (*Plugin, error) {
	h = confinedEvents{h}
	// These are kube-scheduler's defaults.
	args := &config.DefaultPreemptionArgs{MinCandidateNodesPercentage: 10, MinCandidateNodesAbsolute: 100}
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	upstream, err := defaultpreemption.New(ctx, args, h, features)
	if err != nil {
		return nil, err
	}
	p := &Plugin{DefaultPreemption: upstream, handle: h, peers: peers, holds: holds, victims: victims}
	upstream.Evaluator.Interface = p
	upstream.Evaluator.PluginName = Name
	evict := upstream.Executor.PreemptPod
	upstream.Executor.PreemptPod = func(
		ctx context.Context, c preemption.Candidate, by preemption.ExecutorPreemptor, victim *corev1.Pod, plugin string,
	) (bool, error) {
		// A member whose plan was aborted is back in the queue and holds no room. The executor would delete it.
		if peers.Gangs != nil && peers.Gangs.Withdraw(victim) {
			return true, nil
		}
		inMemory, err := evict(ctx, c, by, victim, plugin)
		if err != nil {
			p.victims.remove(victim)
			if peers.Gangs != nil {
				peers.Gangs.Reinstate(victim)
			}
		}
		return inMemory, err
	}
	// Pods are added with version 0, so with version 1 they are always retried once the pause has passed.
	go p.early.Run(ctx, func() uint64 { return 1 }, h.Activate)
	return p, nil
}

// Name implements fwk.Plugin.
func (*Plugin) Name() string { return Name }

// PostFilter makes room for a pod, or for its gang.
func (p *Plugin) PostFilter(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, statuses fwk.NodeToStatusReader,
) (*fwk.PostFilterResult, *fwk.Status) {
	nodes, err := p.handle.SnapshotSharedLister().NodeInfos().List()
	if err != nil {
		return nil, fwk.AsStatus(err)
	}
	defer func() {
		if p.search != nil && p.search.claim.Early() && p.holds.Node(pod) == "" {
			p.early.Add(pod, 0, time.Now())
		}
		p.search = nil
	}()
	// The scheduler drops a nomination that is not repeated.
	keep := func(reason string) (*fwk.PostFilterResult, *fwk.Status) {
		status := fwk.NewStatus(fwk.Unschedulable)
		if reason != "" {
			status.AppendReason("preemption: " + reason)
		}
		return framework.NewPostFilterResultWithNominatedNode(p.holds.Node(pod)), status
	}
	waits, short := p.peers.Gangs.Waits(state, pod)
	claimant := string(pod.UID)
	if waits {
		claimant = pod.Namespace + "/" + koordinator.GangOf(pod)
	}
	leaving, awaited := p.victims.remaining(p.handle.SnapshotSharedLister().NodeInfos(), claimant, time.Now())
	switch {
	case awaited:
		return keep(waitingForVictims)
	case waits && short == nil:
		return keep("")
	case waits:
		if len(short.Domains) > 0 {
			*short.Verdict = p.forGang(ctx, claimant, short, nodes, leaving)
		}
		return keep(*short.Verdict)
	}

	s := p.newSearch(pod, p.peers.Quotas.Claim(nodes, []*corev1.Pod{pod}, leaving), leaving)
	s.begin(pod, state)
	result, status := p.DefaultPreemption.PostFilter(ctx, state, pod, statuses)
	if status.IsSuccess() {
		chosen := s.found[result.NominatedNodeName]
		until := p.recordVictims(claimant, pod, chosen)
		p.holds.Add(simulation.Hold{
			Pod: pod, Node: result.NominatedNodeName, Until: until, Reclaimed: reclaims(chosen),
		})
	} else if result != nil {
		p.holds.Release(pod)
	}
	return result, status
}

// recordVictims remembers the victims, emits Events that say why they were chosen, and returns the time by which they
// should have ended.
func (p *Plugin) recordVictims(claimant string, pod *corev1.Pod, chosen []step) (until time.Time) {
	var victims []*corev1.Pod
	for _, step := range chosen {
		for _, victim := range step.pods {
			victims = append(victims, victim)
			if step.leaving {
				continue
			}
			if p.peers.Gangs != nil {
				p.peers.Gangs.Withdraw(victim)
			}
			if step.reclaim != "" {
				p.handle.EventRecorder().Eventf(victim, pod, corev1.EventTypeNormal, "QuotaReclaimed", "Preempting",
					"%s", step.reclaim)
			}
			if step.breaks != "" {
				p.handle.EventRecorder().Eventf(victim, pod, corev1.EventTypeNormal, "GangPreempted", "Preempting",
					"gang %s would fall below its minimum, so all of it goes", step.breaks)
			}
		}
	}
	return p.victims.add(claimant, victims, time.Now())
}

// SelectVictimsOnNode implements preemption.Interface.
func (p *Plugin) SelectVictimsOnNode(
	ctx context.Context, state fwk.CycleState, _ *corev1.Pod, node fwk.NodeInfo,
	residents []*preemption.DomainVictim, budgets []*policyv1.PodDisruptionBudget,
) ([]*corev1.Pod, int, *fwk.Status) {
	return p.search.onNode(ctx, state, node, residents, budgets)
}

// OrderedScoreFuncs implements preemption.Interface.
func (p *Plugin) OrderedScoreFuncs(_ context.Context, victims map[string]*extenderv1.Victims) []func(string) int64 {
	scores := make([]func(string) int64, len(cost{}))
	for i := range scores {
		scores[i] = func(node string) int64 {
			return -p.search.cost(p.search.found[node], victims[node].NumPDBViolations)[i]
		}
	}
	return scores
}

// Reserve ends the pod's hold. A pod that was preempted before it was bound comes back with its own UID.
func (p *Plugin) Reserve(_ context.Context, state fwk.CycleState, pod *corev1.Pod, _ string) *fwk.Status {
	if !simulation.Running(state) {
		p.holds.Release(pod)
		p.victims.remove(pod)
	}
	return nil
}

// Unreserve has nothing to undo.
func (*Plugin) Unreserve(context.Context, fwk.CycleState, *corev1.Pod, string) {}
