package e2e

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"slices"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/jobs"
)

// Every node of the random fleet has this many CPUs and devices.
const livesCPUs, livesDevices = 6, 2

// life is a gang under a real controller. Its minimum is its size.
type life struct {
	name          string
	team          team
	size, cpus    int
	isJob, device bool
	// succeeded counts a Job's pods. started is set once all of it has been bound.
	succeeded int
	started   bool
}

// lives does at random what happens to gangs in a cluster, and checks the fleet after each step. No quota has a minimum
// and no pod a priority, so the scheduler has no reason to evict anything.
type lives struct {
	job
	random *rand.Rand
	teams  []team
	gangs  []*life
	// pods is as last listed, and lost holds the nodes that are out of use.
	pods []*corev1.Pod
	lost []string
	done map[string]int
}

func randomLives(j job) {
	j = j.on(5, livesCPUs)
	j.devices(slices.Repeat([]int{livesDevices}, len(j.f.Nodes))...)
	random, seed := j.random()
	a := j.audit(team{name: "green", most: 18}, team{name: "yellow", most: 16})
	l := &lives{job: j, random: random, teams: a.teams, done: map[string]int{}}
	steps := []struct {
		name string
		do   func(*life) bool
	}{
		{"finish", l.finish}, {"lose a pod", l.losePod}, {"lose a node", l.loseNode}, {"roll out", l.rollOut},
		{"relabel", l.relabel}, {"delete", l.remove},
	}
	rounds := 3
	if long() {
		rounds = 25
	}
	var slowest time.Duration
	for round := range rounds {
		for _, i := range random.Perm(len(steps)) {
			for n := 0; len(l.gangs) < 7; n++ {
				l.add(fmt.Sprint("r", round, "s", i, "g", n))
			}
			l.settle()
			for _, g := range random.Perm(len(l.gangs)) {
				if steps[i].do(l.gangs[g]) {
					l.done[steps[i].name]++
					break
				}
			}
			slowest = max(slowest, l.settle())
		}
	}

	a.mu.Lock()
	defer a.mu.Unlock()
	j.Logf("with seed %d: %v, and the slowest step settled in %v", seed, l.done, slowest.Round(time.Second))
	j.must(errors.Join(append(a.faults,
		unless(a.preempted == 0, "%d pods were evicted", a.preempted),
		unless(len(l.done) >= len(steps)-1, "too little happened to show anything"))...))
}

func (l *lives) add(name string) {
	g := &life{
		name: name, team: l.teams[l.random.IntN(len(l.teams))], size: 2 + l.random.IntN(3), cpus: 1 + l.random.IntN(3),
		isJob: l.random.IntN(2) == 0, device: l.random.IntN(3) == 0,
	}
	marks := gangOf(name, g.size, quotaKey+"="+g.team.name, teamKey+"="+g.team.name)
	pod := l.workload(name, api.Millicores(g.cpus), marks...)
	if g.device {
		withDevice(pod)
	}
	size := int32(g.size)
	l.gangs = append(l.gangs, g)
	if g.isJob {
		// With a limit for each index, a Job's pause before a new pod does not grow with every loss.
		l.runJob(pod, batchv1.JobSpec{
			Parallelism: &size, Completions: &size,
			CompletionMode: new(batchv1.IndexedCompletion), BackoffLimitPerIndex: new(int32(99)),
		})
		return
	}
	l.must(l.f.Deploy(l.ctx, pod, size))
	// A full fleet has no room for a surge.
	l.k("patch", "deployment", name, "--patch",
		`{"spec":{"strategy":{"rollingUpdate":{"maxSurge":0,"maxUnavailable":1}}}}`)
}

// members splits a gang's live pods.
func (l *lives) members(g *life) (bound, pending []*corev1.Pod) {
	for _, pod := range l.pods {
		switch {
		case pod.Labels[gangKey] != g.name || jobs.Ended(pod) || pod.DeletionTimestamp != nil:
		case pod.Spec.NodeName != "":
			bound = append(bound, pod)
		default:
			pending = append(pending, pod)
		}
	}
	return bound, pending
}

// finish has a Job's pod succeed, and collects it once the Job has counted it.
func (l *lives) finish(g *life) bool {
	bound, _ := l.members(g)
	if !g.isJob || len(bound) < 2 {
		return false
	}
	l.succeed(bound[:1])
	g.succeeded++
	l.shows("job/"+g.name, ".status.succeeded", fmt.Sprint(g.succeeded))
	l.k("delete", "pod", bound[0].Name)
	return true
}

// losePod also checks that a gang which has lost only this pod gets its room back.
func (l *lives) losePod(g *life) bool {
	bound, pending := l.members(g)
	if len(bound) < 2 || len(pending) > 0 {
		return false
	}
	l.end(corev1.PodFailed, bound[0])
	l.bound(g.name, len(bound))
	return true
}

// loseNode takes one node out of use, and brings back the one before it.
func (l *lives) loseNode(g *life) bool {
	bound, _ := l.members(g)
	if len(bound) == 0 {
		return false
	}
	node := bound[0].Spec.NodeName
	l.k("taint", "node", node, "lost:NoSchedule")
	for _, back := range l.lost {
		l.k("taint", "node", back, "lost-")
	}
	l.lost = []string{node}
	for _, pod := range l.pods {
		if pod.Spec.NodeName == node && !jobs.Ended(pod) {
			l.end(corev1.PodFailed, pod)
		}
	}
	return true
}

func (l *lives) rollOut(g *life) bool {
	if bound, _ := l.members(g); g.isJob || len(bound) < g.size {
		return false
	}
	l.k("set", "env", "deployment/"+g.name, fmt.Sprint("VERSION=", l.random.Int()))
	l.await(func() error {
		l.playKubelet()
		_, err := l.cluster.Kubectl(l.ctx, "rollout", "status", "deployment/"+g.name, "--timeout=1s", "-n", l.f.Name)
		return err
	})
	return true
}

// relabel has a Job's running pods name another quota, or none that exists. The auditor still counts them as before.
func (l *lives) relabel(g *life) bool {
	bound, _ := l.members(g)
	if !g.isJob || len(bound) == 0 {
		return false
	}
	for _, pod := range bound {
		name := []string{"green", "yellow", "nobody"}[l.random.IntN(3)]
		l.k("label", "pod", pod.Name, "--overwrite", quotaKey+"="+name)
	}
	return true
}

func (l *lives) remove(g *life) bool {
	l.k("delete", "jobs,deployments", g.name, "--ignore-not-found")
	l.gangs = slices.DeleteFunc(l.gangs, func(other *life) bool { return other == g })
	l.await(func() error {
		l.playKubelet()
		bound, pending := l.members(g)
		return unless(len(bound)+len(pending) == 0, "%s still has pods", g.name)
	})
	return true
}

func (l *lives) playKubelet() {
	var err error
	l.pods, err = l.f.Pods(l.ctx)
	l.must(errors.Join(err, l.f.Run(l.ctx, l.pods)))
}

// settle waits until every gang has its pods, none that is new is partly bound, and none that fits is waiting. That
// must take less than the test's patience. It returns how long it took.
func (l *lives) settle() time.Duration {
	l.Helper()
	start := time.Now()
	l.await(func() error {
		l.playKubelet()
		for _, g := range l.gangs {
			bound, pending := l.members(g)
			g.started = g.started || len(pending) == 0 && len(bound) > 0
			switch {
			case len(bound)+len(pending)+g.succeeded != g.size:
				return fmt.Errorf("%+v has %d pods", *g, len(bound)+len(pending))
			case !g.started && len(bound) > 0:
				return fmt.Errorf("%+v is partly bound", *g)
			case len(pending) > 0 && l.roomFor(g) >= len(pending):
				return fmt.Errorf("%+v fits, and says %q", *g, l.refusals(g.name))
			}
		}
		l.checkDevices()
		return nil
	})
	return time.Since(start)
}

// roomFor counts the further pods of a gang that the nodes and its quota would take. It leaves out the room that other
// gangs may keep for the members that they have lost.
func (l *lives) roomFor(g *life) int {
	cpus, devices := map[string]int{}, map[string]int{}
	quota := int(g.team.most)
	for _, other := range l.gangs {
		bound, pending := l.members(other)
		for _, pod := range bound {
			cpus[pod.Spec.NodeName] += other.cpus
			devices[pod.Spec.NodeName] += len(pod.Spec.ResourceClaims)
		}
		kept := 0
		if other != g && len(bound) > 0 {
			kept = len(pending)
		}
		if other.team == g.team {
			quota -= other.cpus * (len(bound) + kept)
		}
		for _, pod := range l.pods {
			if kept > 0 && pod.Labels[gangKey] == other.name && pod.Status.Phase == corev1.PodFailed {
				cpus[pod.Spec.NodeName] += other.cpus
				devices[pod.Spec.NodeName] += livesDevices * len(pod.Spec.ResourceClaims)
			}
		}
	}
	room := 0
	for _, node := range l.f.Nodes {
		here := (livesCPUs - cpus[node]) / g.cpus
		if g.device {
			here = min(here, livesDevices-devices[node])
		}
		if !slices.Contains(l.lost, node) {
			room += max(0, here)
		}
	}
	return min(room, quota/g.cpus)
}

// checkDevices fails if a device is allocated twice.
func (l *lives) checkDevices() {
	claims, err := l.f.Kube.ResourceV1().ResourceClaims(l.f.Name).List(l.ctx, metav1.ListOptions{})
	l.must(err)
	holders := map[string]string{}
	for _, claim := range claims.Items {
		if allocation := claim.Status.Allocation; allocation != nil {
			device := allocation.Devices.Results[0].Pool + "/" + allocation.Devices.Results[0].Device
			l.must(unless(holders[device] == "", "%s and %s both have %s", holders[device], claim.Name, device))
			holders[device] = claim.Name
		}
	}
}
