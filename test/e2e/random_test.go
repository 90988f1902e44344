package e2e

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"slices"
	"strconv"
	"sync"

	"github.com/headroom-dev/headroom/central/jobs"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/fleet"
)

// teamKey is the label by which the test knows whose a pod is, whatever quota the pod names by now.
const teamKey = "team"

// team is a quota of whole CPUs. Its pods have one priority, so every preemption is of another team's.
type team struct {
	name, parent, priority string
	least, most            int64
}

// auditor follows every change to the pods, in the API server's order.
type auditor struct {
	teams []team
	mu    sync.Mutex
	bound map[string]*corev1.Pod
	// ended has the pods that the test has deleted. Until the scheduler has surely seen that, they are in ghosts too.
	ended, ghosts map[string]*corev1.Pod
	preempted     int
	faults        []error
}

func (a *auditor) use(t team, pods map[string]*corev1.Pod, ending bool) (cpus int64) {
	for _, pod := range pods {
		own := a.teams[slices.IndexFunc(a.teams, func(t team) bool { return t.name == pod.Labels[teamKey] })]
		if (own == t || own.parent == t.name) && (ending || pod.DeletionTimestamp == nil) {
			cpus += pod.Spec.Containers[0].Resources.Requests.Cpu().Value()
		}
	}
	return cpus
}

func (a *auditor) see(event watch.Event) {
	a.mu.Lock()
	defer a.mu.Unlock()
	pod, isPod := event.Object.(*corev1.Pod)
	if !isPod || pod.Spec.NodeName == "" || pod.Labels[teamKey] == "" {
		return
	}
	before := a.bound[pod.Name]
	a.bound[pod.Name] = pod
	if event.Type == watch.Deleted || jobs.Ended(pod) {
		delete(a.bound, pod.Name)
	}
	victim := before != nil && before.DeletionTimestamp == nil && pod.DeletionTimestamp != nil &&
		a.ended[pod.Name] == nil && jobs.Has(pod, corev1.DisruptionTarget)
	if victim {
		a.preempted++
	}
	for _, t := range a.teams {
		if use := a.use(t, a.bound, true); use > t.most {
			a.faults = append(a.faults, fmt.Errorf("with %s, %s uses %d, above its maximum", pod.Name, t.name, use))
		}
		use := a.use(t, a.bound, false) + a.use(t, a.ghosts, true)
		if victim && t.name == pod.Labels[teamKey] && use < t.least {
			a.faults = append(a.faults, fmt.Errorf("without %s, %s uses %d, below its minimum", pod.Name, t.name, use))
		}
	}
}

func (j job) random() (random *rand.Rand, seed uint64) {
	seed, err := strconv.ParseUint(cmp.Or(os.Getenv("HEADROOM_TEST_SEED"), "1"), 10, 64)
	j.must(err)
	return rand.New(rand.NewPCG(seed, 8)), seed
}

// audit makes the teams' quotas, and follows the pods until the test ends.
func (j job) audit(teams ...team) *auditor {
	a := &auditor{
		teams: teams,
		bound: map[string]*corev1.Pod{}, ended: map[string]*corev1.Pod{}, ghosts: map[string]*corev1.Pod{},
	}
	for _, t := range teams {
		j.quota(t.name, t.parent, fmt.Sprintf("min: {cpu: %d}, max: {cpu: %d}", t.least, t.most))
	}
	j.shows("elasticquota/"+teams[0].name, ".status.conditions[0].status", "True")
	ctx, stop := context.WithCancel(j.ctx)
	j.Cleanup(stop)
	events, err := j.f.Kube.CoreV1().Pods(j.f.Name).Watch(ctx, metav1.ListOptions{})
	j.must(err)
	go func() {
		for event := range events.ResultChan() {
			a.see(event)
		}
	}()
	return a
}

func randomGangsAndQuotas(j job) {
	j = j.on(6, 6)
	random, seed := j.random()
	a := j.audit(
		team{"red", "warm", "high", 6, 24},
		team{"orange", "warm", "low", 14, 20},
		team{"blue", "", "", 14, 30},
		team{"warm", "", "", 20, 26},
	)
	minimums := map[string]int{}
	whole := map[string]bool{}
	rounds := 12
	if long() {
		rounds = 100
	}
	for round := range rounds {
		// One team at a time is busy, so that it borrows, and the next takes back.
		var pods []*corev1.Pod
		for i := range 5 {
			t := a.teams[(round+random.IntN(4)/3)%3]
			size := 1 + random.IntN(5)
			name := fmt.Sprint("r", round, "j", i)
			minimums[name] = max(1, size-random.IntN(3))
			cpus := api.Millicores(1 + random.IntN(3))
			marks := gangOf(name, minimums[name], quotaKey+"="+t.name, teamKey+"="+t.name, "priority="+t.priority)
			pods = append(pods, j.pods(name, size, cpus, marks...)...)
		}
		random.Shuffle(len(pods), func(x, y int) { pods[x], pods[y] = pods[y], pods[x] })
		for _, pod := range pods {
			pod.Spec.TerminationGracePeriodSeconds = new(int64(30))
		}
		j.must(fleet.Each(pods, func(pod *corev1.Pod) error { return j.f.Create(j.ctx, pod) }))
		standing := j.settleGangs(minimums, whole)

		// The last round's gangs mostly go, and this round's mostly stay.
		goes := map[string]bool{}
		for _, pod := range standing {
			name := pod.Labels[gangKey]
			if _, decided := goes[name]; !decided {
				thisRound := slices.ContainsFunc(pods, func(p *corev1.Pod) bool { return p.Name == pod.Name })
				goes[name] = random.IntN(10) < 2 || !thisRound && random.IntN(10) < 6
			}
		}
		for name := range minimums {
			if goes[name] {
				j.endGang(a, name, standing)
				delete(minimums, name)
			}
		}
		j.settleGangs(minimums, whole)
		// The scheduler hears of pods in order, so once it has placed this one it knows of the deletions.
		marker := j.pods(fmt.Sprint("marker", round), 1, 0, quotaKey+"=blue")
		marker[0].Spec.Containers[0].Resources.Requests = nil
		j.create(marker)
		j.settleGangs(minimums, whole)
		a.mu.Lock()
		clear(a.ghosts)
		a.mu.Unlock()
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	j.Logf("with seed %d, %d gangs were bound and %d pods preempted", seed, len(whole), a.preempted)
	eventful := len(whole) > rounds && a.preempted > 0
	j.must(errors.Join(append(a.faults, unless(eventful, "too little happened to show anything"))...))
}

func (j job) endGang(a *auditor, name string, standing []*corev1.Pod) {
	a.mu.Lock()
	for _, pod := range standing {
		if pod.Labels[gangKey] == name {
			// One that waits can still be bound before it goes.
			a.ended[pod.Name] = pod
			a.ghosts[pod.Name] = pod
		}
	}
	a.mu.Unlock()
	members := metav1.ListOptions{LabelSelector: gangKey + "=" + name}
	j.must(j.f.Kube.CoreV1().Pods(j.f.Name).DeleteCollection(j.ctx, *metav1.NewDeleteOptions(0), members))
}

// settleGangs ends the victims, as a kubelet would, until every pod is bound or refused and no gang is partly bound.
// The gangs' time-out is longer than its patience, so only the rest of a gang's bindings or evictions can get it there.
func (j job) settleGangs(minimums map[string]int, whole map[string]bool) (pods []*corev1.Pod) {
	j.Helper()
	j.await(func() (err error) {
		pods, err = j.f.Pods(j.ctx)
		if err != nil {
			return err
		}
		bound := map[string]int{}
		for _, pod := range pods {
			switch {
			case pod.DeletionTimestamp != nil:
				failure := j.f.Kube.CoreV1().Pods(j.f.Name).Delete(j.ctx, pod.Name, *metav1.NewDeleteOptions(0))
				if !apierrors.IsNotFound(failure) {
					j.must(failure)
				}
				err = fmt.Errorf("%s is ending", pod.Name)
			case pod.Spec.NodeName != "":
				bound[pod.Labels[gangKey]]++
			case fleet.Refusal(pod) == "" || pod.Status.NominatedNodeName != "":
				err = fmt.Errorf("%s is under way, for %q: %s",
					pod.Name, pod.Status.NominatedNodeName, fleet.Refusal(pod))
			}
		}
		for name, minimum := range minimums {
			if bound[name] >= minimum {
				whole[name] = true
			} else if bound[name] > 0 {
				err = fmt.Errorf("gang %s has %d of its %d bound", name, bound[name], minimum)
			}
		}
		return err
	})
	return pods
}
