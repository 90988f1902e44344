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
)

// Workload describes a pod that runs test/workload.
type Workload struct {
	Namespace, Name string
	// Class is the annotation's value, and there is none if it is empty.
	Class api.Class
	Args  []string
	// Request and Limit are CPU. If they are equal, the pod is Guaranteed.
	Request, Limit string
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
	if w.Request != "" {
		resources.Requests[corev1.ResourceCPU] = resource.MustParse(w.Request)
	}
	if w.Limit != "" {
		resources.Limits[corev1.ResourceCPU] = resource.MustParse(w.Limit)
	}
	if w.Limit != "" && w.Limit == w.Request {
		resources.Limits[corev1.ResourceMemory] = resource.MustParse("256Mi")
	}
	pod := &corev1.Pod{
		TypeMeta:   metav1.TypeMeta{APIVersion: "v1", Kind: "Pod"},
		ObjectMeta: metav1.ObjectMeta{Namespace: cmp.Or(w.Namespace, "default"), Name: w.Name},
		Spec: corev1.PodSpec{
			NodeName: node.Name, AutomountServiceAccountToken: new(false), TerminationGracePeriodSeconds: new(int64(2)),
			Containers: []corev1.Container{{
				Name: "main", Image: "lab.local/workload:dev", ImagePullPolicy: corev1.PullNever, Args: w.Args, Resources: resources,
			}},
		},
	}
	if w.Class != "" {
		pod.Annotations = map[string]string{api.ClassKey: string(w.Class)}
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
			if err := n.cluster.Create(ctx, "/api/v1/namespaces/"+m.Namespace+"/pods", m); !apierrors.IsAlreadyExists(err) {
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
		if pods[i], err = n.AwaitPod(ctx, PodPath(m)); err != nil {
			return nil, err
		}
	}
	return pods, nil
}

// AwaitPod waits until the pod at an API path runs, and finds its cgroup.
func (n *Node) AwaitPod(ctx context.Context, path string) (*Pod, error) {
	p := &Pod{Node: n}
	err := Await(ctx, func() (err error) {
		if p.Pod, err = Get[corev1.Pod](ctx, n.cluster, path); err == nil && (p.Status.Phase != corev1.PodRunning || p.Status.PodIP == "") {
			err = fmt.Errorf("%s is %s %s: %+v", path, p.Status.Phase, p.Status.Message, p.Status.ContainerStatuses)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	uid := strings.ReplaceAll(cmp.Or(p.Annotations["kubernetes.io/config.hash"], string(p.UID)), "-", "?")
	script := fmt.Sprintf("shopt -s nullglob; cd %s; echo kubepods*/*pod%[2]s* kubepods*/*/*pod%[2]s*", n.Either("/sys/fs/cgroup/cpu", "/sys/fs/cgroup"), uid)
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
	_, err := Fetch(ctx, http.MethodPost, fmt.Sprintf("http://%s:8080/spin?threads=%d&cpu=%d", p.Status.PodIP, threads, cpu))
	return err
}

// P99 is the service's, over the last ten seconds.
func (p *Pod) P99(ctx context.Context) (time.Duration, error) {
	text, err := Fetch(ctx, http.MethodGet, "http://"+p.Status.PodIP+":8080/p99")
	if err != nil {
		return 0, err
	}
	return time.ParseDuration(text)
}

// Fetch makes an HTTP request with no body.
func Fetch(ctx context.Context, method, url string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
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
	read := "echo ${EPOCHREALTIME/[.,]/};"
	for _, cgroup := range cgroups {
		file := n.File(cgroup, n.Either("cpuacct.usage", "cpu.stat"))
		read += n.Either("read -r ns <"+file+"; echo $((ns / 1000));", "read -r _ us <"+file+"; echo $us;")
	}
	out, err := n.Sh(ctx, fmt.Sprintf("%s sleep %f; %s", read, span.Seconds(), read))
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
	before, after := microseconds[:len(cgroups)+1], microseconds[len(cgroups)+1:]
	use := make([]api.Millicores, len(cgroups))
	for i := range use {
		use[i] = api.Millicores(1000 * (after[i+1] - before[i+1]) / (after[0] - before[0]))
	}
	return use, nil
}
