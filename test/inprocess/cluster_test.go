package inprocess

import (
	"fmt"
	"slices"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	graceSeconds = 30
	// The kubelet syncs its pods this often, and takes resizeTakes for a resize.
	syncInterval = 10 * time.Second
	resizeTakes  = time.Second
)

// create adds a pod for the scheduler to place.
func (n *node) create(w podSpec) *pod {
	n.serial++
	p := newPod(w, n.serial)
	n.pods = append(n.pods, p)
	return p
}

// runPod also gives the agent a moment to act on it.
func (n *node) runPod(w podSpec) *pod {
	n.Helper()
	p := n.create(w)
	n.await(w.name+" running", time.Minute, func() bool { return p.running })
	n.run(2 * time.Second)
	return p
}

func (n *node) update(p *pod, edit func(*corev1.Pod)) {
	n.api.change(func() {
		edit(p.object)
		n.api.put("pods", p.object)
	})
}

// annotate removes the annotation if the value is empty.
func (n *node) annotate(p *pod, key, value string) {
	n.update(p, func(object *corev1.Pod) {
		object.Annotations[key] = value
		if value == "" {
			delete(object.Annotations, key)
		}
	})
}

// mark sets the class of pods, and gives the agent a moment to act on it.
func (n *node) mark(class api.Class, pods ...*pod) {
	for _, p := range pods {
		n.annotate(p, api.ClassKey, string(class))
	}
	n.run(2 * time.Second)
}

func (n *node) updateNode(edit func(*corev1.Node)) {
	n.api.change(func() {
		edit(n.api.node)
		n.api.put("nodes", n.api.node)
	})
}

func (n *node) resize(p *pod, requests, limits string) {
	p.resizeAt = time.Now().Add(resizeTakes)
	n.update(p, func(object *corev1.Pod) {
		object.Generation++
		if p.podLevel {
			object.Spec.Resources = new(resources(requests, limits))
		} else {
			object.Spec.Containers[0].Resources = resources(requests, limits)
		}
	})
}

func (n *node) delete(p *pod) {
	n.api.change(func() { n.api.terminate(p.object, graceSeconds) })
}

// forceDelete removes the Pod at once. The kubelet still gives the processes their grace period.
func (n *node) forceDelete(p *pod) {
	n.api.change(func() {
		if p.object.DeletionTimestamp == nil {
			n.api.terminate(p.object, graceSeconds)
		}
		p.removed = true
		n.api.remove("pods", p.name)
	})
}

// advanceCluster is the kubelet, the controllers and the scheduler. The scheduler is as quick as
// can be: it binds a pod in the very moment that there is room, before the agent can know.
func (n *node) advanceCluster() {
	if n.kubeletWorks() {
		n.advancePods()
	}
	n.pods = slices.DeleteFunc(n.pods, func(p *pod) bool { return p.ended })
	for _, p := range n.pods {
		if p.placedAt.IsZero() && n.fits(p) {
			p.placedAt = time.Now()
		}
		if p.boundAt.IsZero() && !p.placedAt.IsZero() && time.Since(p.placedAt) >= p.bindTakes {
			n.bind(p)
		}
	}
	if time.Since(n.syncedAt) >= syncInterval {
		n.syncedAt = time.Now()
		n.syncPods()
	}
}

func (n *node) advancePods() {
	for _, p := range n.pods {
		switch {
		case p.boundAt.IsZero() || p.ended:
		case !p.exitedAt.IsZero():
			n.afterExit(p)
		case p.object.DeletionTimestamp != nil:
			n.terminate(p)
		case !p.running:
			n.startPod(p)
		case !p.resizeAt.IsZero() && !time.Now().Before(p.resizeAt):
			p.resizeAt = time.Time{}
			p.granted = p.object.Spec.DeepCopy()
			n.grant(p)
		}
	}
}

func (n *node) bind(p *pod) {
	others := n.borrowed(func(other *pod) time.Time { return other.boundAt })
	p.boundAt = time.Now()
	n.api.put("pods", p.object)
	n.kernel.makeCgroup(p.dir)
	n.admit(p, others)
}

// borrowed sums the requests of the pods that have got as far as a moment.
func (n *node) borrowed(moment func(*pod) time.Time) (sum workload.Amount) {
	for _, p := range n.pods {
		if !moment(p).IsZero() && !p.removed && !p.ended {
			sum = sum.Plus(p.borrows())
		}
	}
	return sum
}

func (n *node) fits(p *pod) bool {
	placed := n.borrowed(func(other *pod) time.Time { return other.placedAt })
	return p.borrows().Less(n.api.offered().Less(placed)) == workload.Amount{}
}

func (n *node) startPod(p *pod) {
	if time.Since(p.boundAt) < p.slowStart {
		return
	}
	sandbox := p.dir + "/sandbox"
	for _, dir := range append(p.levels()[1:], sandbox) {
		n.kernel.makeCgroup(dir)
	}
	n.kernel.spawn(sandbox, p.pid+1, 1)
	if !p.gVisor {
		n.kernel.spawn(p.innermostDir(), p.pid, 1)
	}
	p.running = true
	p.startedAt = time.Now()
	n.weighParents()
	status := &p.object.Status
	status.Phase = corev1.PodRunning
	status.StartTime = &metav1.Time{Time: p.boundAt}
	status.ContainerStatuses = []corev1.ContainerStatus{{
		Name: "main", ContainerID: "containerd://" + p.containerID(),
		State: corev1.ContainerState{Running: &corev1.ContainerStateRunning{StartedAt: metav1.Now()}},
	}}
	n.grant(p)
}

func (n *node) grant(p *pod) {
	for _, f := range p.grantedFiles() {
		n.kernel.write(f.dir, f.name, f.text)
	}
	status := &p.object.Status
	status.ObservedGeneration = p.object.Generation
	status.Resources = n.echo(p)
	status.ContainerStatuses[0].Resources = p.granted.Containers[0].Resources.DeepCopy()
	n.api.put("pods", p.object)
}

// echo reads a pod's resources back from its cgroup, as the kubelet does from Kubernetes 1.36.
func (n *node) echo(p *pod) *corev1.ResourceRequirements {
	number := func(name string) (int64, bool) {
		word, _, _ := strings.Cut(n.kernel.read(p.dir, name), " ")
		value, err := strconv.ParseInt(word, 10, 64)
		return value, err == nil
	}
	r := resources("", "")
	weight, _ := number("cpu.weight")
	shares := 2 + (weight-1)*262142/9999
	r.Requests[corev1.ResourceCPU] = *resource.NewMilliQuantity(shares*1000/1024, resource.DecimalSI)
	if quota, limited := number("cpu.max"); limited {
		r.Limits[corev1.ResourceCPU] = *resource.NewMilliQuantity(quota/100, resource.DecimalSI)
	}
	if limit, limited := number("memory.max"); limited {
		r.Limits[corev1.ResourceMemory] = *resource.NewQuantity(limit, resource.BinarySI)
	}
	return &r
}

func (n *node) syncPods() {
	for _, p := range n.pods {
		if !p.running || p.removed {
			continue
		}
		if echoed := n.echo(p); !equality.Semantic.DeepEqual(echoed, p.object.Status.Resources) {
			p.object.Status.Resources = echoed
			n.api.put("pods", p.object)
		}
	}
	n.weighParents()
}

func (n *node) weighParents() {
	n.kernel.write(burstableDir, "cpu.weight", n.burstableWeight())
	n.kernel.write(bestEffortDir, "cpu.weight", weightOf(0))
}

func (n *node) burstableWeight() string {
	var burstable api.Millicores
	for _, p := range n.pods {
		if request, _ := p.own(); p.running && p.object.Status.QOSClass == corev1.PodQOSBurstable {
			burstable += request.CPU
		}
	}
	return weightOf(burstable)
}

func (n *node) terminate(p *pod) {
	if p.termAt.IsZero() {
		p.termAt = time.Now()
		if p.replaced {
			next := p.podSpec
			family, _, _ := strings.Cut(p.name, "+")
			next.name = fmt.Sprint(family, "+", n.serial)
			n.create(next)
		}
	}
	if p.running && time.Since(p.termAt) < p.exitTakes && time.Now().Before(p.object.DeletionTimestamp.Time) {
		return
	}
	n.exit(p, 0)
}
