package gang

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
)

// A gang whose plan has failed backs off, or it would take the same room again at once.
const shortBackoff, longBackoff = 2 * time.Second, time.Minute

// setbackTime is how long a failed plan is remembered.
const setbackTime = 10 * time.Minute

// evictionTime is how long evicting a whole gang may take.
const evictionTime = 2 * time.Minute

// plan assigns a node to each of some members. None binds until all are reserved and have their volumes.
type plan struct {
	gang cache.ObjectName
	// members are copies, with their nodes filled in.
	members map[types.UID]*corev1.Pod
	// order is that in which the search placed them. With inOrder, they must be reserved in that order too.
	order   []*corev1.Pod
	inOrder bool
	// sharesClaims is set if one member must have a claim allocated before another can be reserved.
	sharesClaims bool

	timeout  time.Duration
	deadline time.Time
	// done is closed when the members may bind, or when failure is set.
	done chan struct{}

	stages  map[types.UID]stage
	failure error
	// retryAt is when a failed plan is dropped, so that a new one can be made.
	retryAt time.Time
}

// stage is how far a member has got: reserved at Permit, and prepared at PreBind.
type stage int

const (
	planned stage = iota
	reserved
	prepared
)

// behind lists the members that have not reached a stage.
func (pl *plan) behind(s stage) (members []*corev1.Pod) {
	for _, pod := range pl.order {
		if pl.stages[pod.UID] < s {
			members = append(members, pod)
		}
	}
	return members
}

// setback is what a gang's failed plans have shown.
type setback struct {
	// caps holds, for each node on which a member has failed, how many others got further there.
	caps     map[string]int
	failures int
	until    time.Time
}

// plans is the state shared by the scheduling cycle, the binding cycles and the periodic sweep.
type plans struct {
	mu sync.Mutex
	// open holds each gang's plan until it succeeds, or has failed and finished its backoff.
	open map[cache.ObjectName]*plan
	// released holds the members that may bind, until the informer shows that they have.
	released map[cache.ObjectName]map[types.UID]*corev1.Pod
	// evicting holds the placed members that are about to be evicted, each with an expiry time. Evictions take one
	// request each, and meanwhile the replacement of the first pod must not mistake the others for a running gang that
	// it can join.
	evicting map[types.UID]time.Time
	setbacks map[cache.ObjectName]*setback
}

func newPlans() *plans {
	return &plans{
		open:     map[cache.ObjectName]*plan{},
		released: map[cache.ObjectName]map[types.UID]*corev1.Pod{},
		evicting: map[types.UID]time.Time{},
		setbacks: map[cache.ObjectName]*setback{},
	}
}

// of returns nil if the gang has no plan. The error is that of a plan that has failed.
func (s *plans) of(name cache.ObjectName) (*plan, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pl := s.open[name]; pl != nil {
		return pl, pl.failure
	}
	return nil, nil
}

func (s *plans) start(g *gang, members []*corev1.Pod, now time.Time) *plan {
	pl := &plan{
		gang: g.name, members: map[types.UID]*corev1.Pod{}, timeout: g.Timeout, deadline: now.Add(g.Timeout),
		done: make(chan struct{}), stages: map[types.UID]stage{},
		order: members, inOrder: slices.ContainsFunc(members, dependsOnOrder), sharesClaims: shareAClaim(g.pending),
	}
	for _, pod := range members {
		pl.members[pod.UID] = pod
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	s.open[g.name] = pl
	return pl
}

// advance moves a member to a stage, and reports whether it is the last to get there. When the last is prepared, the
// plan succeeds.
func (s *plans) advance(pl *plan, member types.UID, to stage) (last bool, failure error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pl.failure != nil {
		return false, pl.failure
	}
	pl.stages[member] = to
	for uid := range pl.members {
		if pl.stages[uid] < to {
			return false, nil
		}
	}
	if to == prepared {
		for _, pod := range pl.members {
			s.releaseLocked(pod)
		}
		delete(s.open, pl.gang)
		close(pl.done)
	}
	return true, nil
}

// caps returns the most members that a gang's next plan should put on some nodes.
func (s *plans) caps(name cache.ObjectName) map[string]int {
	s.mu.Lock()
	defer s.mu.Unlock()
	if known := s.setbacks[name]; known != nil {
		return maps.Clone(known.caps)
	}
	return nil
}

// blameLocked remembers that a member has failed on its node, and returns how many plans have failed before.
func (s *plans) blameLocked(pl *plan, culprit *corev1.Pod) (earlier int) {
	known := cmp.Or(s.setbacks[pl.gang], &setback{caps: map[string]int{}})
	s.setbacks[pl.gang] = known
	node := pl.members[culprit.UID].Spec.NodeName
	known.caps[node] = 0
	for _, pod := range pl.order {
		if pod.Spec.NodeName == node && pl.stages[pod.UID] > pl.stages[culprit.UID] {
			known.caps[node]++
		}
	}
	known.until = time.Now().Add(setbackTime)
	known.failures++
	return known.failures - 1
}

// fail ends a plan with an error. culprit is the member whose node is to blame, or nil. It returns false if the plan
// has already ended.
func (s *plans) fail(pl *plan, cause error, culprit *corev1.Pod, backoff time.Duration) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	if pl.failure != nil {
		return false
	}
	// A binding can fail after its plan has succeeded.
	if culprit != nil {
		backoff = min(backoff<<min(s.blameLocked(pl, culprit), 5), longBackoff)
	}
	if s.open[pl.gang] != pl {
		return false
	}
	pl.failure = fmt.Errorf("gang %s gave up its room, and will try again: %w", pl.gang.Name, cause)
	pl.retryAt = time.Now().Add(backoff)
	close(pl.done)
	return true
}

// progress splits a plan's members into those that are reserved and those that are not yet, in order.
func (s *plans) progress(pl *plan) (holding, due []*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range pl.order {
		if pl.stages[pod.UID] == planned {
			due = append(due, pod)
		} else {
			holding = append(holding, pod)
		}
	}
	return holding, due
}

// overdue says what a plan that has run out of time still waits for. culprit is set if that depends on its node.
func (s *plans) overdue(pl *plan) (culprit *corev1.Pod, cause error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	waits := func(late []*corev1.Pod, what string) error {
		return fmt.Errorf("it timed out after %v, when %d of its members, %s among them, still waited for %s",
			pl.timeout, len(late), late[0].Name, what)
	}
	if late := pl.behind(reserved); len(late) > 0 {
		return nil, waits(late, "a turn in the queue")
	}
	if late := pl.behind(prepared); len(late) > 0 {
		return late[0], waits(late, "volumes or devices")
	}
	return nil, errors.New("it timed out")
}

// sweep drops the failed plans whose backoff has ended, and returns them and the plans that remain. It also forgets
// expired setbacks and eviction marks, and the released members that are bound or gone.
func (s *plans) sweep(now time.Time, boundOrGone func(*corev1.Pod) bool) (expired, open []*plan) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for name, pl := range s.open {
		if pl.failure != nil && now.After(pl.retryAt) {
			delete(s.open, name)
			expired = append(expired, pl)
		} else {
			open = append(open, pl)
		}
	}
	maps.DeleteFunc(s.evicting, func(_ types.UID, until time.Time) bool { return now.After(until) })
	maps.DeleteFunc(s.setbacks, func(_ cache.ObjectName, known *setback) bool { return now.After(known.until) })
	for name, pods := range s.released {
		maps.DeleteFunc(pods, func(_ types.UID, pod *corev1.Pod) bool { return boundOrGone(pod) })
		if len(pods) == 0 {
			delete(s.released, name)
		}
	}
	return expired, open
}

// release counts a member as placed while it binds.
func (s *plans) release(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	s.releaseLocked(pod)
}

func (s *plans) releaseLocked(pod *corev1.Pod) {
	name := nameOf(pod)
	if s.released[name] == nil {
		s.released[name] = map[types.UID]*corev1.Pod{}
	}
	s.released[name][pod.UID] = pod
	delete(s.evicting, pod.UID)
}

// cancelRelease undoes release, for a member whose binding has failed.
func (s *plans) cancelRelease(pod *corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	delete(s.released[nameOf(pod)], pod.UID)
}

func (s *plans) binding(name cache.ObjectName) map[types.UID]*corev1.Pod {
	s.mu.Lock()
	defer s.mu.Unlock()
	return maps.Clone(s.released[name])
}

func (s *plans) markEvicting(pods ...*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range pods {
		s.evicting[pod.UID] = time.Now().Add(evictionTime)
	}
}

func (s *plans) unmarkEvicting(pods ...*corev1.Pod) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for _, pod := range pods {
		delete(s.evicting, pod.UID)
	}
}

func (s *plans) isEvicting(pod *corev1.Pod) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return !s.evicting[pod.UID].IsZero()
}
