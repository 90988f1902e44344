package preempt

import (
	"cmp"
	"context"
	"math"
	"slices"
	"sync"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/framework/preemption"

	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/central/scheduler/quota"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

// search looks for victims for one pod or one gang. Nodes are searched in parallel.
type search struct {
	plugin *Plugin
	claim  *quota.Claim
	// own is the preemptors' gang, whose members are never victims.
	own gangName
	// leaving are the victims of earlier searches. taken are the victims chosen for the gang's earlier members, which
	// the simulation has already removed.
	leaving, taken sets.Set[types.UID]

	// pod is the one being placed. blockers are pods, on any node, that use up a quota maximum which it would exceed.
	pod      *corev1.Pod
	blockers []candidate

	mu    sync.Mutex
	found map[string][]step
	gangs map[gangName]standing
	batch map[types.UID]bool
}

type gangName struct{ namespace, name string }

func gangOf(pod *corev1.Pod) gangName { return gangName{pod.Namespace, koordinator.GangOf(pod)} }

// standing is a gang's reserved or bound members, and the fewest that may remain unless all are preempted.
type standing struct {
	members []*corev1.Pod
	least   int
}

// candidate is a pod, or a group that Kubernetes itself preempts as one.
type candidate struct {
	preemption.Victim
	pods []*corev1.Pod
	// budgeted is set if preempting it violates a PodDisruptionBudget, and breaksGang if its gang must go with it.
	leaving, budgeted, batch, breaksGang bool
}

func (p *Plugin) newSearch(pod *corev1.Pod, claim *quota.Claim, leaving []*corev1.Pod) *search {
	p.search = &search{
		plugin: p, claim: claim, own: gangOf(pod), leaving: sets.New[types.UID](), taken: sets.New[types.UID](),
		gangs: map[gangName]standing{}, batch: map[types.UID]bool{},
	}
	for _, victim := range leaving {
		p.search.leaving.Insert(victim.UID)
	}
	return p.search
}

// begin starts the search for one pod.
func (s *search) begin(pod *corev1.Pod, state fwk.CycleState) {
	s.pod = pod
	s.found = map[string][]step{}
	s.blockers = nil
	for _, blocker := range quota.Blockers(state) {
		if c, possible := s.consider(preemption.NewPodVictim(simulation.Info(blocker), nil, nil)); possible {
			s.blockers = append(s.blockers, c)
		}
	}
	slices.SortFunc(s.blockers, expendableFirst)
}

// consider makes a candidate of a victim. It returns false for one that can never be preempted, whichever others are.
func (s *search) consider(v preemption.Victim) (c candidate, possible bool) {
	c.Victim = v
	for _, info := range v.Pods() {
		c.pods = append(c.pods, info.GetPod())
	}
	pod := c.pods[0]
	priority := schedulinghelper.PodPriority(s.pod)
	sameGang := s.own.name != "" && gangOf(pod) == s.own
	if s.taken.Has(pod.UID) || sameGang || v.Priority() >= priority && !s.claim.Guaranteed() {
		return c, false
	}
	c.leaving = s.isLeaving(pod)
	if !c.leaving {
		if _, allowed := s.claim.Fork().Take(c.pods, priority); !allowed {
			return c, false
		}
	}
	members, least := s.staying(pod)
	c.batch = s.isBatch(pod)
	c.breaksGang = len(members) > 1 && len(members) <= least
	return c, true
}

func (s *search) isLeaving(pod *corev1.Pod) bool {
	return pod.DeletionTimestamp != nil || s.leaving.Has(pod.UID) || s.taken.Has(pod.UID)
}

func (s *search) isBatch(pod *corev1.Pod) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	batch, known := s.batch[pod.UID]
	if !known {
		batch = load.IsBatch(pod, s.plugin.handle.SharedInformerFactory().Core().V1().Namespaces().Lister())
		s.batch[pod.UID] = batch
	}
	return batch
}

// staying lists the members of a pod's gang that are not leaving, and how many it needs.
func (s *search) staying(pod *corev1.Pod) (members []*corev1.Pod, least int) {
	name := gangOf(pod)
	gangs := s.plugin.peers.Gangs
	if name.name == "" || gangs == nil {
		return nil, 0
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	g, known := s.gangs[name]
	if !known {
		g.members, g.least = gangs.Standing(pod)
		s.gangs[name] = g
	}
	return slices.DeleteFunc(slices.Clone(g.members), s.isLeaving), g.least
}

// expendableFirst puts first those that leave anyway, those that no budget protects, batch work, the lowest
// priority, those that take no gang with them, and the youngest.
func expendableFirst(a, b candidate) int {
	trueLast := func(a, b bool) int { return cmp.Compare(oneIf(a), oneIf(b)) }
	return cmp.Or(
		trueLast(!a.leaving, !b.leaving),
		trueLast(a.budgeted, b.budgeted),
		trueLast(!a.batch, !b.batch),
		cmp.Compare(a.Priority(), b.Priority()),
		trueLast(a.breaksGang, b.breaksGang),
		b.EarliestStartTime().Compare(a.EarliestStartTime().Time),
		cmp.Compare(a.pods[0].UID, b.pods[0].UID),
	)
}

func oneIf(yes bool) int64 {
	if yes {
		return 1
	}
	return 0
}

// onNode returns the victims for one node, and how many of them break a disruption budget.
func (s *search) onNode(
	ctx context.Context, state fwk.CycleState, node fwk.NodeInfo, residents []*preemption.DomainVictim,
	budgets []*policyv1.PodDisruptionBudget,
) (victims []*corev1.Pod, violations int, status *fwk.Status) {
	var local []candidate
	for _, resident := range residents {
		if c, possible := s.consider(resident); possible {
			local = append(local, c)
		}
	}
	if len(local)+len(s.blockers) == 0 {
		return nil, 0, fwk.NewStatus(fwk.UnschedulableAndUnresolvable, "No preemption victims found for incoming pod")
	}
	slices.SortFunc(local, expendableFirst)
	budgeted, _ := preemption.FilterVictimsWithPDBViolation(local, budgets)
	for _, v := range budgeted {
		local[slices.IndexFunc(local, func(c candidate) bool { return c.pods[0] == v.Victim.pods[0] })].budgeted = true
	}
	slices.SortFunc(local, expendableFirst)

	steps, status := s.attempt(state, node).run(ctx, local)
	if !status.IsSuccess() && s.claim != nil && len(local) > 1 {
		// Small victims can use up what a quota has above its minimum, and so rule out a large one that would suffice.
		slices.SortStableFunc(local, largestFirst)
		steps, status = s.attempt(state, node).run(ctx, local)
	}
	if !status.IsSuccess() {
		return nil, 0, status
	}
	s.mu.Lock()
	s.found[node.Node().Name] = steps
	s.mu.Unlock()
	var each []preemption.Victim
	for _, step := range steps {
		for _, pod := range step.pods {
			victims = append(victims, pod)
			if !step.leaving {
				each = append(each, preemption.NewPodVictim(simulation.Info(pod), nil, nil))
			}
		}
	}
	violating, _ := preemption.FilterVictimsWithPDBViolation(each, budgets)
	return victims, len(violating), nil
}

func largestFirst(a, b candidate) int { return simulation.LargestFirst(a.Pods()[0], b.Pods()[0]) }

// cost compares sets of victims, by the first entry in which they differ. Lower is better.
type cost [5]int64

// cost lists the PodDisruptionBudget violations, whether any victim is not batch work, the highest priority, the number
// of victims, and how early the first of them started.
func (s *search) cost(steps []step, violations int64) cost {
	var services, victims int64
	priority := int64(math.MinInt32)
	started := int64(math.MaxInt64)
	for _, step := range steps {
		for _, pod := range step.pods {
			if step.leaving {
				continue
			}
			services = max(services, oneIf(!s.isBatch(pod)))
			victims++
			priority = max(priority, int64(schedulinghelper.PodPriority(pod)))
			if pod.Status.StartTime != nil {
				started = min(started, pod.Status.StartTime.Unix())
			}
		}
	}
	return cost{violations, services, priority, victims, -started}
}
