package inprocess

import (
	"cmp"
	"fmt"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// workload describes a pod with one container, and what that does.
type podSpec struct {
	name, namespace string
	class           api.Class
	// requests and limits are as in "cpu=200m memory=64Mi batch-cpu=100". With podLevel they are the pod's own.
	requests, limits string
	podLevel         bool
	priority         int32
	// edit changes anything else about the Pod.
	edit func(*corev1.Pod)

	wantsCPU    api.Millicores
	wantsMemory api.Bytes
	// With a disk, it writes in bulk and syncs so many small writes a second. If mapped, they go through dm-0.
	writes plan.Rate
	syncs  float64
	mapped bool
	// With a link, it transfers in bulk and makes so many calls a second, all off the node. sendsToNode stays on it.
	transfers   plan.EachWay[plan.Rate]
	calls       float64
	sendsToNode plan.Rate
	// With clients, it serves so many requests a second.
	serves float64
	// With the BPF programs, its requests are timed on port 8080, unless it multiplexes them.
	multiplexes bool
	// exitTakes is how long it goes on after SIGTERM, within its grace period of 30 s.
	exitTakes time.Duration
	// replaced gives it a controller, which makes a new pod as soon as it is deleted.
	replaced bool

	// bindTakes is how long after the scheduler has chosen the node the pod is bound to it.
	bindTakes time.Duration
	// slowStart is how long the kubelet takes between making its cgroup and writing the files.
	slowStart time.Duration
	// crun nests its container, and gVisor leaves the container's cgroup empty.
	crun, gVisor bool
}

// pod is a workload's Pod, with all that the kubelet and the kernel know of it.
type pod struct {
	podSpec
	object *corev1.Pod
	// granted is the spec that the kubelet has acted on.
	granted *corev1.PodSpec
	dir     string
	pid     int

	// Each is zero until it has happened.
	placedAt, boundAt, startedAt, termAt, exitedAt, resizeAt time.Time
	running, ended, removed                                  bool
	exitCode                                                 int32

	counters
	gets     api.Millicores
	holds    api.Bytes
	stalled  bool
	oomKills int

	// moved is its bytes on the link, and those written in bulk.
	moved               float64
	diskWait, roundTrip time.Duration
	latencies           []time.Duration
	restarts            int
	// answersNothing is set while it is stuck, and lateNetwork while its sandbox is still on the node's network.
	answersNothing, lateNetwork bool
}

func resourceList(text string) corev1.ResourceList {
	list := corev1.ResourceList{}
	for word := range strings.FieldsSeq(text) {
		name, amount, _ := strings.Cut(word, "=")
		if strings.HasPrefix(name, "batch-") {
			name = "kubernetes.io/" + name
		}
		list[corev1.ResourceName(name)] = resource.MustParse(amount)
	}
	return list
}

// resources fills in requests from limits, as the API server does.
func resources(requests, limits string) corev1.ResourceRequirements {
	return corev1.ResourceRequirements{Requests: resourceList(limits + " " + requests), Limits: resourceList(limits)}
}

func newPod(w podSpec, serial int) *pod {
	object := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Namespace: cmp.Or(w.namespace, "default"), Name: w.name, UID: types.UID(fmt.Sprint("uid-", serial)),
			Generation: 1, CreationTimestamp: metav1.Now(), Annotations: map[string]string{},
		},
		Spec: corev1.PodSpec{
			NodeName:   nodeName,
			Priority:   &w.priority,
			Containers: []corev1.Container{{Name: "main"}},
		},
		Status: corev1.PodStatus{Phase: corev1.PodPending},
	}
	if w.podLevel {
		object.Spec.Resources = new(resources(w.requests, w.limits))
	} else {
		object.Spec.Containers[0].Resources = resources(w.requests, w.limits)
	}
	if w.class != "" {
		object.Annotations[api.ClassKey] = string(w.class)
	}
	if w.replaced {
		family, _, _ := strings.Cut(w.name, "+")
		object.OwnerReferences = []metav1.OwnerReference{
			{Kind: "ReplicaSet", Name: family, UID: types.UID(family), Controller: new(true)},
		}
	}
	if w.edit != nil {
		w.edit(object)
	}

	p := &pod{podSpec: w, object: object, granted: object.Spec.DeepCopy(), pid: 100 * serial}
	p.throttled = map[string]int64{}
	request, limit := p.own()
	parent := burstableDir
	object.Status.QOSClass = corev1.PodQOSBurstable
	if request.Plus(limit) == (workload.Amount{}) {
		object.Status.QOSClass = corev1.PodQOSBestEffort
		parent = bestEffortDir
	} else if request == limit && limit.CPU > 0 && limit.Memory > 0 {
		object.Status.QOSClass = corev1.PodQOSGuaranteed
		parent = podsDir
	}
	p.dir = parent + "/pod" + cmp.Or(object.Annotations[corev1.MirrorPodAnnotationKey], string(object.UID))
	return p
}

// own is the granted requests and limits of the node's own resources.
func (p *pod) own() (request, limit workload.Amount) {
	r := cmp.Or(p.granted.Resources, &p.granted.Containers[0].Resources)
	return workload.Native(r.Requests), workload.Native(r.Limits)
}

func (p *pod) borrows() workload.Amount {
	return workload.Lent(p.granted.Containers[0].Resources.Requests)
}

func (p *pod) containerID() string  { return fmt.Sprint("c", p.pid+p.restarts) }
func (p *pod) containerDir() string { return p.dir + "/" + p.containerID() }

// levels are its cgroups, from the pod's down to the one with the processes.
func (p *pod) levels() []string {
	if p.crun {
		return []string{p.dir, p.containerDir(), p.containerDir() + "/container"}
	}
	return []string{p.dir, p.containerDir()}
}

func (p *pod) innermostDir() string {
	levels := p.levels()
	return levels[len(levels)-1]
}

type cgroupFile struct{ dir, name, text string }

// grantedFiles are those that the kubelet and the runtime write.
func (p *pod) grantedFiles() (files []cgroupFile) {
	request, limit := p.own()
	quota := noLimit
	memory := "max"
	if limit.CPU > 0 {
		quota = fmt.Sprintf("%.0f 100000", float64(100*limit.CPU))
	}
	if limit.Memory > 0 {
		memory = strconv.FormatInt(int64(limit.Memory), 10)
	}
	for _, dir := range p.levels() {
		files = append(files,
			cgroupFile{dir, "cpu.weight", weightOf(request.CPU)},
			cgroupFile{dir, "cpu.max", quota},
			cgroupFile{dir, "memory.max", memory},
		)
	}
	return files
}

// kubeletFiles adds the files that keep the kernel's defaults.
func (p *pod) kubeletFiles() []cgroupFile {
	files := p.grantedFiles()
	for _, dir := range p.levels() {
		for name, text := range map[string]string{
			"memory.high": "max", "memory.min": "0", "memory.low": "0", "cpuset.cpus": "", "cpuset.mems": "",
		} {
			files = append(files, cgroupFile{dir, name, text})
		}
	}
	return files
}

func weightOf(request api.Millicores) string {
	shares := max(2, int64(request)*1024/1000)
	return strconv.FormatInt(1+(shares-2)*9999/262142, 10)
}
