package actions

import (
	"cmp"
	"context"
	"net"
	"os"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// signLasts is how long a sign of a pod's end is believed while the pod stays.
	signLasts = 30 * time.Second
	// kubeletStartup is longer than a new kubelet takes to admit its pods again.
	kubeletStartup = 30 * time.Second
)

// endings finds the borrowers that are about to leave the node, before the scheduler sees their room as free.
//
// The scheduler and a restarting kubelet read the same amount on the Node, and the kubelet counts a pod until its
// phase is terminal. So a request may be withdrawn early only while the kubelet that admitted the pod is running.
// A kubelet that is down finishes no pod, so nothing is lost by counting every pod meanwhile.
type endings struct {
	// kubeletSocket is one that the kubelet makes anew at each start.
	kubeletSocket string
	signs         map[types.UID]endSigns
	stopped       bool
}

// endSigns holds when each sign of a pod's end was first seen, or zero.
type endSigns struct {
	evicted, cgroupsGone, reported time.Time
	// cgroups is by container ID. It is empty for a container whose cgroup was never found, as under gVisor.
	cgroups map[string]workload.CgroupPath
}

func (e *endings) setEvicted(uid types.UID, at time.Time) {
	signs := e.signs[uid]
	signs.evicted = at
	e.signs[uid] = signs
}

// stop makes every pod count as staying from now on. It reports whether any may have counted as leaving.
func (e *endings) stop() (anyLeaving bool) {
	e.stopped = true
	for _, signs := range e.signs {
		anyLeaving = anyLeaving || !cmp.Or(signs.evicted, signs.cgroupsGone, signs.reported).IsZero()
	}
	return anyLeaving
}

// leaving sums the requests of the borrowers that may be withdrawn now.
func (e *endings) leaving(ctx context.Context, layout *cgroup.Layout, borrowers []*workload.Pod) workload.Amount {
	now := time.Now()
	before := e.signs
	e.signs = make(map[types.UID]endSigns, len(borrowers))
	var candidates []*workload.Pod
	for _, pod := range borrowers {
		signs := before[pod.Owner.UID].update(layout, pod, now)
		e.signs[pod.Owner.UID] = signs
		if signs.hold(pod, time.Time{}, now) {
			candidates = append(candidates, pod)
		}
	}
	// The kubelet counts the pods that are leaving when it admits a new one, too.
	awaitsAdmission := func(pod *workload.Pod) bool { return pod.Started.IsZero() && pod.EndsBy.IsZero() }
	if e.stopped || len(candidates) == 0 || slices.ContainsFunc(borrowers, awaitsAdmission) {
		return workload.Amount{}
	}
	kubeletStarted, running := e.kubeletStart(ctx)
	return requested(slices.DeleteFunc(candidates, func(pod *workload.Pod) bool {
		return !running || !e.signs[pod.Owner.UID].hold(pod, kubeletStarted, now)
	}))
}

// hold reports whether any sign is recent, and is known to have come after a kubelet had admitted the pod.
// A report is the kubelet's own work, and so is the exit of a pod that was deleted in its time.
func (s endSigns) hold(pod *workload.Pod, kubeletStarted, now time.Time) bool {
	counts := func(sign, notBefore time.Time) bool { return sign.After(notBefore) && now.Sub(sign) < signLasts }
	admitted := kubeletStarted.Add(kubeletStartup)
	killed := pod.EndsBy.Add(-pod.Grace).After(kubeletStarted) && counts(s.cgroupsGone, kubeletStarted)
	return killed || counts(s.reported, kubeletStarted) ||
		counts(s.cgroupsGone, admitted) || counts(s.evicted, admitted)
}

func (s endSigns) update(layout *cgroup.Layout, pod *workload.Pod, now time.Time) endSigns {
	since := func(first time.Time, seen bool) time.Time {
		switch {
		case !seen:
			return time.Time{}
		case first.IsZero():
			return now
		}
		return first
	}
	if s.cgroups == nil {
		s.cgroups = map[string]workload.CgroupPath{}
	}
	s.reported = since(s.reported, pod.Ending == workload.ContainersEnded)
	s.cgroupsGone = since(s.cgroupsGone, pod.Ending != workload.GoesOn && layout != nil && !s.anyCgroup(layout, pod))
	return s
}

// anyCgroup reports whether a container that was running still has its cgroup. The runtime removes
// that when the container exits, before the kubelet knows.
func (s endSigns) anyCgroup(layout *cgroup.Layout, pod *workload.Pod) bool {
	left := false
	for _, c := range pod.Containers {
		if c.Started.IsZero() {
			continue
		}
		path, looked := s.cgroups[c.ID]
		if !looked {
			path = containerCgroup(layout, pod, c.ID)
			s.cgroups[c.ID] = path
		}
		left = left || path == "" || layout.Exists(path)
	}
	return left
}

func containerCgroup(layout *cgroup.Layout, pod *workload.Pod, id string) workload.CgroupPath {
	for _, c := range layout.Containers(layout.Pod(pod.Key)) {
		if c.ID == id {
			return c.Path
		}
	}
	return ""
}

// kubeletStart returns when the running kubelet started. It sends nothing on the socket.
func (e *endings) kubeletStart(ctx context.Context) (at time.Time, running bool) {
	conn, err := new(net.Dialer).DialContext(ctx, "unix", e.kubeletSocket)
	if err != nil {
		return time.Time{}, false
	}
	_ = conn.Close()
	info, err := os.Stat(e.kubeletSocket)
	if err != nil {
		return time.Time{}, false
	}
	return info.ModTime(), true
}
