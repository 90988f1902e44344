package preempt

import (
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/utils/ptr"
)

// graceMargin is how long past its grace period a victim is waited for. One on a dead node never ends.
const graceMargin = time.Minute

// Victims holds the victims that are still on their nodes. They are deleted in the background, so without it the
// next cycle would count them as staying, and could take a quota or a gang below its minimum. The zero value is ready
// to use.
type Victims struct {
	mu    sync.Mutex
	byPod map[types.UID]pendingVictim
}

type pendingVictim struct {
	pod *corev1.Pod
	// claimants are the pods or gangs that wait for the victim. One victim can make room for several.
	claimants []string
	until     time.Time
}

func (v *Victims) add(claimant string, victims []*corev1.Pod, now time.Time) (until time.Time) {
	var grace int64
	for _, pod := range victims {
		period := ptr.Deref(pod.Spec.TerminationGracePeriodSeconds, corev1.DefaultTerminationGracePeriodSeconds)
		grace = max(grace, period)
	}
	until = now.Add(time.Duration(min(grace, 24*60*60))*time.Second + graceMargin)
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byPod == nil {
		v.byPod = map[types.UID]pendingVictim{}
	}
	for _, pod := range victims {
		v.byPod[pod.UID] = pendingVictim{pod, append(v.byPod[pod.UID].claimants, claimant), until}
	}
	return until
}

func (v *Victims) remove(pod *corev1.Pod) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.byPod, pod.UID)
}

// remaining lists the victims that are still on their nodes and not overdue, and forgets the others. It reports whether
// the claimant waits for any of them.
func (v *Victims) remaining(
	nodes fwk.NodeInfoLister, claimant string, now time.Time,
) (pods []*corev1.Pod, awaited bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for uid, victim := range v.byPod {
		node, err := nodes.Get(victim.pod.Spec.NodeName)
		if err != nil || !hosts(node, victim.pod) || now.After(victim.until) {
			delete(v.byPod, uid)
			continue
		}
		pods = append(pods, victim.pod)
		awaited = awaited || slices.Contains(victim.claimants, claimant)
	}
	return pods, awaited
}

func hosts(node fwk.NodeInfo, pod *corev1.Pod) bool {
	return slices.ContainsFunc(node.GetPods(), func(p fwk.PodInfo) bool { return p.GetPod().UID == pod.UID })
}
