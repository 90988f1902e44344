package gang

import (
	"context"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"
	schedulinghelper "k8s.io/component-helpers/scheduling/corev1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/central/jobs/podgroup"
	"github.com/headroom-dev/headroom/central/scheduler/internal/control"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// vacancyTime is how long a lost member's room is kept. It covers a Job's first four pauses before a new pod.
const vacancyTime = 2 * time.Minute

// vacancies keeps the room of members that started gangs have lost, for their replacements. The zero value is ready.
type vacancies struct {
	// census finds the losses in the cycle's own snapshot. An informer's handler could come too late. Only the
	// scheduling cycle uses it.
	census simulation.Census

	mu     sync.Mutex
	byGang map[cache.ObjectName][]simulation.Hold
	// waiting are the pods to retry when a vacancy ends.
	waiting map[types.UID]*corev1.Pod
}

// noteLosses opens a vacancy for each member that has left the snapshot, if its gang needs a replacement.
func (p *Plugin) noteLosses(nodes []fwk.NodeInfo) {
	lost := map[cache.ObjectName][]simulation.Hold{}
	p.vacancies.census.Update(nodes, func(pod *corev1.Pod, node *corev1.Node) {
		if name := nameOf(pod); name.Name != "" && podgroup.OwnerOf(pod) != "" && p.current(pod) == nil {
			ghost := *pod
			ghost.DeletionTimestamp = nil
			hold := simulation.Hold{Pod: &ghost, Node: node.Name, Until: time.Now().Add(vacancyTime), Vacant: true}
			lost[name] = append(lost[name], hold)
		}
	}, func(*corev1.Pod, *corev1.Node) {})
	for name, holds := range lost {
		// The informer can be ahead of the snapshot, which then still counts the pod.
		holds = slices.DeleteFunc(holds, p.isInSnapshot)
		if len(holds) > 0 && p.gather(name).isBroken() {
			p.vacancies.open(name, holds)
			p.holds.Add(holds...)
		}
	}
}

func (p *Plugin) isInSnapshot(hold simulation.Hold) bool {
	node, err := p.handle.SnapshotSharedLister().NodeInfos().Get(hold.Node)
	isThePod := func(info fwk.PodInfo) bool { return info.GetPod().UID == hold.Pod.UID }
	return err == nil && slices.ContainsFunc(node.GetPods(), isThePod)
}

func (v *vacancies) open(name cache.ObjectName, holds []simulation.Hold) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if v.byGang == nil {
		v.byGang = map[cache.ObjectName][]simulation.Hold{}
		v.waiting = map[types.UID]*corev1.Pod{}
	}
	v.byGang[name] = append(v.byGang[name], holds...)
}

// closeVacancies ends those that have run out, or that their gangs no longer need.
func (p *Plugin) closeVacancies(now time.Time) {
	v := &p.vacancies
	v.mu.Lock()
	var closed, waiting []*corev1.Pod
	for name, holds := range v.byGang {
		needed := 0
		if g := p.gather(name); g.isBroken() {
			needed = g.need()
		}
		for len(holds) > needed || len(holds) > 0 && now.After(holds[0].Until) {
			closed = append(closed, holds[0].Pod)
			holds = holds[1:]
		}
		v.byGang[name] = holds
		if len(holds) == 0 {
			delete(v.byGang, name)
		}
	}
	if len(closed) > 0 {
		waiting = slices.Collect(maps.Values(v.waiting))
		clear(v.waiting)
	}
	v.mu.Unlock()
	p.holds.Release(closed...)
	control.Retry(p.handle, waiting)
}

// against lists, by node, the lost members whose room a pod may not take. As with a nomination, one of a higher
// priority may. It also notes the pod for a retry, since a vacancy counts against quotas and pools on any node.
func (v *vacancies) against(pod *corev1.Pod) (byNode map[string][]*corev1.Pod) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if len(v.byGang) == 0 {
		return nil
	}
	v.waiting[pod.UID] = pod
	byNode = map[string][]*corev1.Pod{}
	for name, holds := range v.byGang {
		for _, hold := range holds {
			if name != nameOf(pod) && schedulinghelper.PodPriority(pod) <= schedulinghelper.PodPriority(hold.Pod) {
				byNode[hold.Node] = append(byNode[hold.Node], hold.Pod)
			}
		}
	}
	return byNode
}

// placed forgets a pod that needs no retry.
func (v *vacancies) placed(pod *corev1.Pod) {
	v.mu.Lock()
	defer v.mu.Unlock()
	delete(v.waiting, pod.UID)
}

// fitsBeside runs the other filters as if the lost members were back. Their devices cannot be put back, so a pod with
// claims stays off the node of a member that had some.
func (p *Plugin) fitsBeside(
	ctx context.Context, state fwk.CycleState, pod *corev1.Pod, info fwk.NodeInfo, lost []*corev1.Pod,
) *fwk.Status {
	h := p.profileOf(pod)
	state = state.Clone()
	state.Write(Name, new(cycle))
	node := info.Snapshot()
	fits := true
	for _, member := range lost {
		added := simulation.Info(member)
		node.AddPodInfo(added)
		wantsItsDevices := len(pod.Spec.ResourceClaims) > 0 && len(member.Spec.ResourceClaims) > 0
		fits = fits && !wantsItsDevices && h.RunPreFilterExtensionAddPod(ctx, state, pod, added, node).IsSuccess()
	}
	if fits && h.RunFilterPlugins(ctx, state, pod, node).IsSuccess() {
		return nil
	}
	return control.Refuse(fmt.Errorf("node(s) kept room for a lost member of a gang, for up to %v", vacancyTime))
}
