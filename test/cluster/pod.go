package cluster

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"net/http"
	"strconv"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
)

// Workload describes a pod that runs test/workload.
type Workload struct {
	Namespace, Name string
	// Class is the annotation's value, and there is none if it is empty.
	Class api.Class
	Args  []string
	// Request and Limit are CPU. If they are equal, the pod is Guaranteed.
	Request, Limit string
	// MemoryRequest and MemoryLimit override what Request and Limit imply.
	MemoryRequest, MemoryLimit string
	// BatchCPU and BatchMemory are both requests and limits.
	BatchCPU, BatchMemory string
	// Data mounts an emptyDir named data at /data.
	Data bool
}

// Pod is a running workload.
type Pod struct {
	*corev1.Pod
	Node *Node
	// Cgroup is its path from the root of the hierarchy.
	Cgroup string
}

// Manifest is the workload's Pod, bound to a node.
func (w Workload) Manifest(node *Node) *corev1.Pod {
	resources := corev1.ResourceRequirements{Requests: corev1.ResourceList{}, Limits: corev1.ResourceList{}}
	set := func(list corev1.ResourceList, name corev1.ResourceName, amount string) {
		if amount != "" {
			list[name] = resource.MustParse(amount)
		}
	}
	set(resources.Requests, corev1.ResourceCPU, w.Request)
	set(resources.Limits, corev1.ResourceCPU, w.Limit)
	if w.Limit != "" && w.Limit == w.Request {
		set(resources.Limits, corev1.ResourceMemory, "256Mi")
	}
	set(resources.Requests, corev1.ResourceMemory, w.MemoryRequest)
	set(resources.Limits, corev1.ResourceMemory, w.MemoryLimit)
	set(resources.Limits, api.BatchCPU, w.BatchCPU)
	set(resources.Limits, api.BatchMemory, w.BatchMemory)
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(w.Namespace, "default"), Name: w.Name},
		Spec: corev1.PodSpec{
			NodeName: node.Name, AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(2)),
			Containers: []corev1.Container{{
				Name:            "main",
				Image:           "lab.local/workload:dev",
				ImagePullPolicy: corev1.PullNever,
				Args:            w.Args,
				Resources:       resources,
			}},
		},
	}
	if w.BatchCPU != "" || w.BatchMemory != "" {
		pod.Spec.PriorityClassName = borrow.PriorityClass
	}
	pod.Annotations = map[string]string{}
	if w.Class != "" {
		pod.Annotations[api.ClassKey] = string(w.Class)
	}
	if w.Data {
		pod.Spec.Volumes = []corev1.Volume{{
			Name:         "data",
			VolumeSource: corev1.VolumeSource{EmptyDir: &corev1.EmptyDirVolumeSource{}},
		}}
		pod.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
	}
	return pod
}

// PodPath is a pod's path in the API.
func PodPath(pod *corev1.Pod) string {
	return "/api/v1/namespaces/" + pod.Namespace + "/pods/" + pod.Name
}

// Start creates those of the pods that do not exist, and waits until all of them run.
func (n *Node) Start(ctx context.Context, manifests ...*corev1.Pod) ([]*Pod, error) {
	for _, m := range manifests {
		// A new namespace takes pods only once it has its ServiceAccount.
		if err := Await(ctx, func() error {
			err := n.cluster.Create(ctx, "/api/v1/namespaces/"+m.Namespace+"/pods", m)
			if !apierrors.IsAlreadyExists(err) {
				return err
			}
			return nil
		}); err != nil {
			return nil, err
		}
	}
	pods := make([]*Pod, len(manifests))
	for i, m := range manifests {
		var err error
		pods[i], err = n.AwaitPod(ctx, PodPath(m))
		if err != nil {
			return nil, err
		}
	}
	return pods, nil
}

// AwaitPod waits until the pod at an API path runs, and finds its cgroup.
func (n *Node) AwaitPod(ctx context.Context, path string) (*Pod, error) {
	p := &Pod{Node: n}
	err := Await(ctx, func() (err error) {
		p.Pod, err = Get[corev1.Pod](ctx, n.cluster, path)
		if err == nil && (p.Status.Phase != corev1.PodRunning || p.Status.PodIP == "") {
			err = fmt.Errorf("%s is %s %s: %+v", path, p.Status.Phase, p.Status.Message, p.Status.ContainerStatuses)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	uid := strings.ReplaceAll(cmp.Or(p.Annotations["kubernetes.io/config.hash"], string(p.UID)), "-", "?")
	root := n.Either("/sys/fs/cgroup/cpu", "/sys/fs/cgroup")
	script := fmt.Sprintf("shopt -s nullglob; cd %s; echo kubepods*/*pod%[2]s* kubepods*/*/*pod%[2]s*", root, uid)
	found, err := n.Sh(ctx, script)
	if err == nil && found == "" {
		err = fmt.Errorf("%s has no cgroup", path)
	}
	p.Cgroup = "/" + found
	return p, err
}

// Delete removes the pod and waits until it is gone.
func (p *Pod) Delete(ctx context.Context) error { return p.Node.cluster.Delete(ctx, PodPath(p.Pod)) }

// Spin sets how many threads of the pod spin.
func (p *Pod) Spin(ctx context.Context, threads int) error { return p.SpinOn(ctx, threads, -1) }

// SpinOn binds the threads that it starts to a CPU.
func (p *Pod) SpinOn(ctx context.Context, threads, cpu int) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprintf("/spin?threads=%d&cpu=%d", threads, cpu))
	return err
}

// Thin has the service serve only one request in so many.
func (p *Pod) Thin(ctx context.Context, every int) error {
	_, err := p.Control(ctx, http.MethodPost, fmt.Sprint("/thin?every=", every))
	return err
}

// P99 is the service's 99th percentile latency over the last ten seconds.
func (p *Pod) P99(ctx context.Context) (time.Duration, error) { return p.latency(ctx, "/p99") }

// FirstP99 is the same over the service's first ten seconds. It fails until those are over.
func (p *Pod) FirstP99(ctx context.Context) (time.Duration, error) {
	return p.latency(ctx, "/first-p99")
}

// Control calls one of the workload's routes.
func (p *Pod) Control(ctx context.Context, method, route string) (string, error) {
	return Fetch(ctx, method, "http://"+p.Status.PodIP+":8080"+route)
}

func (p *Pod) latency(ctx context.Context, route string) (time.Duration, error) {
	text, err := p.Control(ctx, http.MethodGet, route)
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(text)
}

// Fetch makes an HTTP request with no body.
func Fetch(ctx context.Context, method, url string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, method, url, http.NoBody)
	if err != nil {
		return "", err
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode != http.StatusOK {
		err = fmt.Errorf("%s %s: %s: %s", method, url, response.Status, body)
	}
	return string(body), err
}

// Use measures the CPU that each cgroup uses over one span, by the node's clock.
func (n *Node) Use(ctx context.Context, span time.Duration, cgroups ...string) ([]api.Millicores, error) {
	uses, err := n.Uses(ctx, span, 1, cgroups...)
	if err != nil {
		return nil, err
	}
	return uses[0], nil
}

// Uses is Use over several spans, with no gaps between them.
func (n *Node) Uses(
	ctx context.Context, span time.Duration, spans int, cgroups ...string,
) (uses [][]api.Millicores, err error) {
	read := "echo ${EPOCHREALTIME/[.,]/};"
	for _, cgroup := range cgroups {
		file := n.File(cgroup, n.Either("cpuacct.usage", "cpu.stat"))
		read += n.Either("read -r ns <"+file+"; echo $((ns / 1000));", "read -r _ us <"+file+"; echo $us;")
	}
	out, err := n.Sh(ctx, fmt.Sprintf("%s for _ in {1..%d}; do sleep %f; %[1]s done", read, spans, span.Seconds()))
	if err != nil {
		return nil, err
	}
	var microseconds []float64
	for word := range strings.FieldsSeq(out) {
		value, err := strconv.ParseFloat(word, 64)
		if err != nil {
			return nil, err
		}
		microseconds = append(microseconds, value)
	}
	for width := len(cgroups) + 1; len(microseconds) >= 2*width; microseconds = microseconds[width:] {
		before, after := microseconds, microseconds[width:]
		use := make([]api.Millicores, len(cgroups))
		for i := range use {
			use[i] = api.Millicores(1000 * (after[i+1] - before[i+1]) / (after[0] - before[0]))
		}
		uses = append(uses, use)
	}
	return uses, nil
}
