package preempt

import (
	"context"
	"errors"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	"k8s.io/klog/v2"
	extenderv1 "k8s.io/kube-scheduler/extender/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/gang"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// maxOutcomes limits how many feasible domains are compared.
const maxOutcomes = 10

// outcome is a way to place a gang.
type outcome struct {
	placed     []*corev1.Pod
	steps      []step
	violations int64
	cost       cost
}

// forGang preempts for a whole gang, and evicts nothing unless all of it would then fit. It returns the message for the
// members' status.
func (p *Plugin) forGang(
	ctx context.Context, claimant string, short *gang.Shortfall, nodes []fwk.NodeInfo, leaving []*corev1.Pod,
) string {
	first := short.Members[0]
	if slices.ContainsFunc(short.Members, func(pod *corev1.Pod) bool {
		return pod.Spec.PreemptionPolicy != nil && *pod.Spec.PreemptionPolicy == corev1.PreemptNever
	}) {
		return "not eligible due to preemptionPolicy=Never."
	}
	p.holds.Release(short.Members...)
	claim := p.peers.Quotas.Claim(nodes, short.Members[:short.Need], leaving)
	prepared := map[types.UID]*simulation.Pod{}
	var outcomes []*outcome
	for i, domain := range short.Domains {
		if len(outcomes) == maxOutcomes || len(outcomes) > 0 && domain.Level > short.Domains[i-1].Level {
			break
		}
		s := p.newSearch(first, claim.Fork(), leaving)
		sim := simulation.New(p.handle, domain.Nodes)
		o := new(outcome)
		err := sim.Fill(short.Members, short.Need, func(pod *corev1.Pod) error {
			if prepared[pod.UID] == nil {
				prepared[pod.UID] = simulation.Prepare(ctx, p.handle, pod)
			}
			return s.place(ctx, sim, prepared[pod.UID], o)
		})
		sim.Close(ctx)
		if err == nil {
			o.placed = sim.Placed
			o.cost = s.cost(o.steps, o.violations)
			outcomes = append(outcomes, o)
		}
	}
	if len(outcomes) == 0 {
		return "no victims would make room for the whole gang."
	}

	best := slices.MinFunc(outcomes, func(a, b *outcome) int { return slices.Compare(a.cost[:], b.cost[:]) })
	until := p.recordVictims(claimant, first, best.steps)
	for _, member := range best.placed {
		i := slices.IndexFunc(short.Members, func(pod *corev1.Pod) bool { return pod.UID == member.UID })
		pending := short.Members[i]
		p.holds.Add(simulation.Hold{
			Pod: pending, Node: member.Spec.NodeName, Until: until, Reclaimed: reclaims(best.steps),
		})
	}
	var victims []*corev1.Pod
	for _, step := range best.steps {
		if !step.leaving {
			victims = append(victims, step.pods...)
		}
	}
	go p.evict(context.WithoutCancel(ctx), short.Members, victims)
	return waitingForVictims
}

// place puts one member in the simulation, and takes victims out of it if need be.
func (s *search) place(ctx context.Context, sim *simulation.Simulation, pod *simulation.Pod, o *outcome) error {
	if sim.PlaceFirst(ctx, pod) == nil {
		return nil
	}
	pod = sim.Renew(ctx, pod)
	evaluator := s.plugin.Evaluator
	nodes := sim.Nodes(pod)
	state, stateErr := sim.State(ctx, pod)
	budgets, err := evaluator.PdbLister.List(labels.Everything())
	if err := errors.Join(stateErr, err); err != nil || len(nodes) == 0 {
		return errors.Join(err, errors.New("it can go nowhere"))
	}
	s.begin(pod.Pod, state)
	offset, wanted := s.plugin.GetOffsetAndNumCandidates(int32(len(nodes)))
	candidates, _, err := evaluator.DryRunPreemption(ctx, state, pod.Pod, nodes, budgets, offset, wanted)
	if len(candidates) == 0 {
		return errors.Join(err, errors.New("there are no victims"))
	}
	best := evaluator.SelectCandidate(ctx, candidates)
	for _, step := range s.found[best.Name()] {
		o.steps = append(o.steps, step)
		if !step.leaving {
			s.claim.Leave(step.pods)
		}
		for _, victim := range step.pods {
			sim.Remove(victim)
			s.taken.Insert(victim.UID)
		}
	}
	o.violations += best.Victims().NumPDBViolations
	return sim.Place(ctx, pod, best.Name())
}

func (p *Plugin) evict(ctx context.Context, members, victims []*corev1.Pod) {
	ctx, cancel := context.WithTimeout(ctx, 5*time.Minute)
	defer cancel()
	p.handle.Parallelizer().Until(ctx, len(victims), func(i int) {
		_, err := p.Executor.PreemptPod(ctx, victimNode{victims[i]}, preemptor{members[0]}, victims[i], Name)
		if err != nil {
			klog.ErrorS(err, "Cannot preempt a pod for a gang", "pod", klog.KObj(victims[i]))
		}
	}, Name)
	// Requeue the members: a pod's nominatedNodeName is only written after a scheduling attempt.
	control.Retry(p.handle, members)
}

// victimNode and preemptor describe an eviction to kube-scheduler's executor, whose own types for that are private.
type victimNode struct{ victim *corev1.Pod }

func (c victimNode) Name() string { return c.victim.Spec.NodeName }
func (c victimNode) Victims() *extenderv1.Victims {
	return &extenderv1.Victims{Pods: []*corev1.Pod{c.victim}}
}
func (victimNode) NumPodGroupDisruptions() int { return 0 }

type preemptor struct{ pod *corev1.Pod }

func (p preemptor) GetName() string              { return p.pod.Name }
func (p preemptor) GetNamespace() string         { return p.pod.Namespace }
func (p preemptor) UID() types.UID               { return p.pod.UID }
func (p preemptor) SchedulerName() string        { return p.pod.Spec.SchedulerName }
func (p preemptor) Obj() runtime.Object          { return p.pod }
func (p preemptor) Pods() map[string]*corev1.Pod { return map[string]*corev1.Pod{p.pod.Name: p.pod} }
func (p preemptor) Priority() int32              { return schedulinghelper.PodPriority(p.pod) }
func (preemptor) Type() string                   { return string(fwk.PodKeyType) }
