package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const mib = 1 << 20

// container returns the cgroup of one of a pod's containers.
func (e *env) container(pod *cluster.Pod, name string) string {
	e.Helper()
	var id string
	e.await(func() error {
		status := e.pod(pod).Status
		all := slices.Concat(status.InitContainerStatuses, status.ContainerStatuses, status.EphemeralContainerStatuses)
		for _, c := range all {
			if c.Name == name && c.State.Running != nil {
				_, id, _ = strings.Cut(c.ContainerID, "://")
			}
		}
		return unless(id != "", "%s is not running in %s", name, pod.Name)
	})
	if e.node.Guest() {
		id = "cri-containerd-" + id + ".scope"
	}
	return pod.Cgroup + "/" + id
}

// control calls a route of the workload once it listens, and returns the number in its reply.
func (e *env) control(pod *cluster.Pod, method, format string, args ...any) float64 {
	e.Helper()
	e.awaitListening(pod)
	reply, err := pod.Control(e.ctx, method, fmt.Sprintf(format, args...))
	e.must(err)
	n, _ := strconv.ParseFloat(reply, 64)
	return n
}

func (e *env) awaitListening(pod *cluster.Pod) {
	e.Helper()
	e.await(func() error {
		_, err := pod.Control(e.ctx, http.MethodGet, "/ready")
		return err
	})
}

func (e *env) hold(pod *cluster.Pod, mebibytes int) {
	e.Helper()
	e.control(pod, http.MethodPost, "/hold?mib=%d", mebibytes)
}

func (e *env) awaitUse(pod *cluster.Pod, least, most api.Millicores) {
	e.Helper()
	e.await(func() error {
		use := e.use(pod)[0]
		return unless(use >= least && use <= most, "%s uses %v, not %v to %v", pod.Name, use, least, most)
	})
}

func (e *env) awaitLog(name, container string) (printed string) {
	e.Helper()
	e.await(func() error {
		printed = e.kubectl("logs", name, "--container", container)
		return unless(strings.Contains(printed, "\nshown"), "%s has printed only %q", name, printed)
	})
	return strings.Replace(printed, "\nshown", "", 1)
}

func (e *env) awaitGone(pod *cluster.Pod) {
	e.Helper()
	e.await(func() error {
		_, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, cluster.PodPath(pod.Pod))
		return unless(apierrors.IsNotFound(err), "%s is still there (%v)", pod.Name, err)
	})
}

// expectUndisturbed fails if a pod has been deleted, killed or restarted.
func (e *env) expectUndisturbed(pods ...*cluster.Pod) {
	e.Helper()
	for _, pod := range pods {
		now := e.pod(pod)
		if now.DeletionTimestamp != nil || now.Status.Phase != corev1.PodRunning ||
			now.Status.ContainerStatuses[0].RestartCount != 0 ||
			now.Status.ContainerStatuses[0].State.Running == nil {
			e.Errorf("%s did not run on undisturbed: deleted at %v, %+v", pod.Name, now.DeletionTimestamp, now.Status)
		}
	}
}

// countRecords counts the test's decision records with an action.
func (e *env) countRecords(action string) int {
	e.Helper()
	return strings.Count(strings.Join(e.records(), "\n"), `"action":"`+action+`"`)
}

// meminfo reads a line of the node's /proc/meminfo, in MiB.
func (e *env) meminfo(field string) int {
	e.Helper()
	const script = `while read -r name kib _; do [ $name != %s: ] || echo $((kib / 1024)); done </proc/meminfo`
	n, err := strconv.Atoi(e.sh(script, field))
	e.must(err)
	return n
}

// memoryPercent is the node's use without page cache, plus some MiB.
func (e *env) memoryPercent(plus int) float64 {
	e.Helper()
	total := e.meminfo("MemTotal")
	return 100 * float64(total-e.meminfo("MemAvailable")+plus) / float64(total)
}

// ownFile is where a container sees one of its own cgroup's files.
func (e *env) ownFile(v1, v2 string) string { return e.node.File("", e.node.Either(v1, v2)) }

func (e *env) pod(pod *cluster.Pod) *corev1.Pod {
	e.Helper()
	now, err := cluster.Get[corev1.Pod](e.ctx, e.cluster, cluster.PodPath(pod.Pod))
	e.must(err)
	return now
}

// signal sends one to a container's first process.
func (e *env) signal(pod *corev1.Pod, name string) {
	e.Helper()
	_, id, _ := strings.Cut(pod.Status.ContainerStatuses[0].ContainerID, "://")
	e.sh("kill -%s $(</run/containerd/io.containerd.runtime.v2.task/k8s.io/%s/init.pid)", name, id)
}

// allowedCPUs is where the kernel lets a pod's threads run.
func (e *env) allowedCPUs(pod *cluster.Pod) cpuset.CPUSet {
	e.Helper()
	lists := e.sh(`for pid in $(cat %s); do grep -h Cpus_allowed_list /proc/$pid/task/*/status; done | `+
		`cut -f2 | sort -u`,
		strings.Replace(e.node.File(pod.Cgroup+"/*", "cpu.procs"), "cpu.procs", "cgroup.procs", 1))
	set, err := cpuset.Parse(strings.ReplaceAll(lists, "\n", ","))
	e.must(err)
	return set
}

// restartContainer kills a pod's container for the first time, and waits for the next.
func (e *env) restartContainer(pod *cluster.Pod) {
	e.Helper()
	e.signal(e.pod(pod), "KILL")
	e.await(func() error {
		status := e.pod(pod).Status.ContainerStatuses[0]
		return unless(status.RestartCount == 1 && status.Ready, "the container has not restarted: %+v", status)
	})
}

// awaitLimited waits until the shapes, marked and spinning under a fixed cpuset budget, have every knob set.
func (e *env) awaitLimited() {
	e.Helper()
	e.awaitFile(e.node.WeightFile(e.burstable.Cgroup), e.lowestWeight())
	e.awaitFile(e.node.WeightFile(e.guaranteed.Cgroup), e.lowestWeight())
	e.awaitHeld(e.shapes()...)
	if allowed := e.allowedCPUs(e.burstable); allowed.Size() == e.node.CPUs {
		e.Errorf("batch work may run on all of CPUs %v", allowed)
	}
}
