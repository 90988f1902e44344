package gang

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// siblingWait is how long a replacement waits for those of the gang's other lost members to be created.
const siblingWait = 5 * time.Second

// refusalTTL is how long a failed search is cached for the gang's other members.
const refusalTTL = time.Second

// refusal is a cached failed search, so that a gang is not searched once for each member. Each member can use it once.
// An event that could change the result usually requeues all members, and the first to come back starts a new search.
type refusal struct {
	cause   error
	verdict *string
	until   time.Time
	// unanswered are the members that have not used the cached result yet.
	unanswered sets.Set[types.UID]
}

// resume plans the gangs that the previous leader left partly bound, before any other pod can take their room.
func (p *Plugin) resume(ctx context.Context, nodes []fwk.NodeInfo) {
	for _, name := range p.names() {
		if g := p.gather(name); g.isBroken() {
			_, _, _ = p.plan(ctx, g, "", nodes)
		}
	}
}

// tooFew gives no count, which would be out of date on every member but the last.
func (g *gang) tooFew() error {
	if g.others > 0 {
		return fmt.Errorf("gang %s waits for members that are gated, lack their ResourceClaims, "+
			"or name another scheduler", g.name.Name)
	}
	return fmt.Errorf("gang %s waits for members: it has fewer than its minimum of %d", g.name.Name, g.Minimum)
}

// goesAlone reports whether a member is placed by itself. That is so beyond the minimum, and in a started gang
// that has too few pods to reach it, once no more seem to come: the gang has been scaled down, or members have ended.
func (p *Plugin) goesAlone(g *gang, member *corev1.Pod) bool {
	if !g.isBroken() || len(g.pending)+g.others >= g.need() {
		return g.problem == nil && g.need() <= 0
	}
	wait := time.Until(member.CreationTimestamp.Add(siblingWait))
	if wait > 0 {
		time.AfterFunc(wait, func() { control.Retry(p.handle, []*corev1.Pod{member}) })
	}
	return wait <= 0
}

// plan finds and holds room for a gang that is below its minimum, or says why it cannot.
func (p *Plugin) plan(
	ctx context.Context, g *gang, requester types.UID, nodes []fwk.NodeInfo,
) (*plan, *Shortfall, error) {
	if g.isStuck() {
		p.stuck.Add(g.name)
	}
	last, _ := p.refusals.Get(g.name)
	switch r, _ := last.(refusal); {
	case g.problem != nil:
		return nil, nil, control.Waiting(fmt.Errorf("gang %s: %w", g.name.Name, g.problem))
	case len(g.pending) < g.need():
		return nil, nil, control.Waiting(g.tooFew())
	case r.unanswered.Has(requester) && time.Now().Before(r.until):
		r.unanswered.Delete(requester)
		return nil, &Shortfall{Verdict: r.verdict}, r.cause
	}

	// This comes first, so that nothing is preempted for a gang that may not start.
	promised, err := p.admit(ctx, g, nodes)
	if err != nil {
		p.refuse(g, requester, err)
		return nil, nil, err
	}

	// Room that is held for this gang, which preemption may still be clearing, must count as free.
	held := p.holds.Release(g.pending...)
	members, short, err := p.findRoom(ctx, g, nodes)
	if err != nil {
		p.holds.Add(held...)
		p.freeClaims(ctx, g.pending)
		short.Verdict = p.refuse(g, requester, err)
		return nil, short, err
	}
	if promised != nil {
		promised.node = members[0].Spec.NodeName
		p.promises[g.name] = promised
	}
	p.refusals.Remove(g.name)
	pl := p.plans.start(g, members, time.Now())
	reclaimed := slices.ContainsFunc(held, func(h simulation.Hold) bool { return h.Reclaimed })
	unplanned := func(pod *corev1.Pod) bool { return pl.members[pod.UID] == nil }
	planned := slices.DeleteFunc(slices.Clone(g.pending), unplanned)
	for _, pod := range planned {
		node := pl.members[pod.UID].Spec.NodeName
		p.holds.Add(simulation.Hold{Pod: pod, Node: node, Until: pl.deadline, Reclaimed: reclaimed})
	}
	p.retryDue(pl)
	return pl, nil, nil
}

// refuse caches the failure for the other members, and requeues those whose conditions show a different reason.
func (p *Plugin) refuse(g *gang, requester types.UID, cause error) (verdict *string) {
	r := refusal{cause, new(string), time.Now().Add(refusalTTL), sets.New[types.UID]()}
	// The details in brackets can differ from one search to the next.
	gist, _, _ := strings.Cut(cause.Error(), " (")
	showsGist := func(c corev1.PodCondition) bool { return strings.Contains(c.Message, gist) }
	var outdated []*corev1.Pod
	for _, pod := range g.pending {
		if pod.UID == requester {
			continue
		}
		r.unanswered.Insert(pod.UID)
		if !slices.ContainsFunc(pod.Status.Conditions, showsGist) {
			outdated = append(outdated, pod)
		}
	}
	p.refusals.Add(g.name, r)
	control.Retry(p.handle, outdated)
	return r.verdict
}
