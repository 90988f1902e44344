// Package fleet stands in for many nodes on the lab's real API server: Node
// objects and their reports, with no kubelet or agent behind them.
package fleet

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
)

const (
	label = "fleet"
	// parallel is how many requests are under way at once.
	parallel = 8
)

// Fleet is a set of equal nodes, and a namespace of the same name. Only its own pods can land on them.
type Fleet struct {
	Name  string
	Nodes []string
	Size  workload.Amount
	Kube  kubernetes.Interface
}

// New creates the nodes, which have no reports yet.
func New(ctx context.Context, c *cluster.Cluster, name string, nodes int, size workload.Amount) (*Fleet, error) {
	config := rest.CopyConfig(c.Config)
	config.NegotiatedSerializer = nil
	config.ContentType = runtime.ContentTypeProtobuf
	config.Timeout = 0
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	f := &Fleet{Name: name, Size: size, Kube: kube}
	for i := range nodes {
		f.Nodes = append(f.Nodes, fmt.Sprintf("%s-%d", name, i))
	}
	namespace := &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{
		Name: name, Labels: map[string]string{api.BorrowKey: api.BorrowAllowed},
	}}
	_, namespaceErr := kube.CoreV1().Namespaces().Create(ctx, namespace, metav1.CreateOptions{})
	account := &corev1.ServiceAccount{ObjectMeta: metav1.ObjectMeta{Name: label}}
	_, accountErr := kube.CoreV1().ServiceAccounts(name).Create(ctx, account, metav1.CreateOptions{})
	if err := errors.Join(namespaceErr, accountErr); err != nil {
		return nil, err
	}
	capacity := size.Native()
	capacity[corev1.ResourcePods] = resource.MustParse("110")
	capacity[api.GPUResource] = resource.MustParse("8")
	return f, Each(f.Nodes, func(node string) error {
		labels := map[string]string{label: name, corev1.LabelHostname: node}
		_, err := kube.CoreV1().Nodes().Create(ctx, &corev1.Node{
			ObjectMeta: metav1.ObjectMeta{Name: node, Labels: labels},
			Spec:       corev1.NodeSpec{Taints: []corev1.Taint{{Key: label, Effect: corev1.TaintEffectNoSchedule}}},
			Status: corev1.NodeStatus{Capacity: capacity, Allocatable: capacity, Conditions: []corev1.NodeCondition{
				{Type: corev1.NodeReady, Status: corev1.ConditionTrue, LastHeartbeatTime: metav1.Now()},
			}},
		}, metav1.CreateOptions{})
		return err
	})
}

// Remove deletes the fleet's pods, reports and nodes.
func (f *Fleet) Remove(ctx context.Context) error {
	namespaceErr := f.Kube.CoreV1().Namespaces().Delete(ctx, f.Name, metav1.DeleteOptions{})
	podsErr := f.RemovePods(ctx)
	collections := []string{reportsPath + "nodemetrics", reportsPath + "nodetopologies", "/api/v1/nodes"}
	// One request for a large fleet would time out.
	nodesErr := Each(f.Nodes, func(node string) error {
		for _, collection := range collections {
			err := f.Kube.CoreV1().RESTClient().Delete().AbsPath(collection, node).Do(ctx).Error()
			if err != nil && !apierrors.IsNotFound(err) {
				return err
			}
		}
		return nil
	})
	return errors.Join(namespaceErr, podsErr, nodesErr)
}

// Label adds labels to a node.
func (f *Fleet) Label(ctx context.Context, node string, labels map[string]string) error {
	patch, err := json.Marshal(metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{Labels: labels}})
	if err == nil {
		_, err = f.Kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{})
	}
	return err
}

// Each calls a function for every item, several at a time.
func Each[T any](items []T, do func(T) error) error {
	var group errgroup.Group
	group.SetLimit(parallel)
	for _, item := range items {
		group.Go(func() error { return do(item) })
	}
	return group.Wait()
}

// Offer has a node advertise lent resources.
func (f *Fleet) Offer(ctx context.Context, node string, amount workload.Amount) error {
	list, err := json.Marshal(amount.Lent())
	if err == nil {
		patch := fmt.Appendf(nil, `{"status":{"capacity":%s,"allocatable":%[1]s}}`, list)
		_, err = f.Kube.CoreV1().Nodes().Patch(ctx, node, types.MergePatchType, patch, metav1.PatchOptions{}, "status")
	}
	return err
}

// Load is a node's steady use.
type Load struct {
	// System is the use outside the pods.
	System workload.Amount
	Pods   map[*corev1.Pod]workload.Amount
	// Disks and Network are reported as they are given.
	Disks   []api.DiskUse
	Network []api.NICUse
	// Lendable gives the report a sum of lending, unless it is zero.
	Lendable workload.Amount
	Usage    map[string]api.UsageCounter
	// Age is how old the report is.
	Age time.Duration
}

// Report publishes a NodeMetric with the fields, and so about the size, of an agent's.
func (f *Fleet) Report(ctx context.Context, node string, load Load) error {
	return f.Replay(ctx, node, load.status(f.Size))
}

func (load Load) status(size workload.Amount) api.NodeMetricStatus {
	use := func(a workload.Amount) api.Use {
		list := a.Native()
		return api.Use{
			Resources:          api.Resources{CPU: list.Cpu(), Memory: list.Memory()},
			ThrottledPercent:   new(int32),
			CPUPressurePercent: new(int32),
		}
	}
	steady := func(a workload.Amount) api.Load {
		l := api.Load{Use: use(a)}
		flat := func(q resource.Quantity) api.Distribution {
			return api.Distribution{Avg: q, P50: q, P90: q, P95: q, P99: q, Max: q}
		}
		for _, span := range []time.Duration{5 * time.Minute, 30 * time.Minute, 24 * time.Hour} {
			l.Windows = append(l.Windows, api.Window{
				Duration: metav1.Duration{Duration: span},
				Samples:  int32(span.Seconds()),
				CPU:      flat(*l.CPU),
				Memory:   flat(*l.Memory),
			})
		}
		return l
	}
	status := api.NodeMetricStatus{
		UpdateTime: metav1.NewTime(time.Now().Add(-load.Age)),
		Capacity:   use(size).Resources,
		System:     use(load.System),
		Pods:       map[types.UID]api.PodUse{},
		Config:     api.ConfigStatus{Mode: api.ModeEnforce},
		Disks:      load.Disks,
		Network:    load.Network,
		Usage:      load.Usage,
	}
	var pods workload.Amount
	for pod, amount := range load.Pods {
		pods = pods.Plus(amount)
		status.Pods[pod.UID] = api.PodUse{
			Namespace: pod.Namespace,
			Name:      pod.Name,
			Class:     api.ClassNone,
			Use:       use(amount),
		}
	}
	status.Node = steady(pods.Plus(load.System))
	status.Classes = map[api.Class]api.Load{api.ClassNone: steady(pods)}
	status.Protected = &status.Node
	if load.Lendable != (workload.Amount{}) {
		sum := func(name corev1.ResourceName) api.LendingSum {
			busy := pods.Plus(load.System)
			return api.LendingSum{
				Rule: api.LendByPeak, Capacity: size.Native()[name], Predicted: busy.Native()[name],
				Margin: size.Less(busy).Less(load.Lendable).Native()[name], Lendable: load.Lendable.Native()[name],
			}
		}
		status.Lending = &api.Lending{CPU: sum(corev1.ResourceCPU), Memory: sum(corev1.ResourceMemory)}
	}
	return status
}

// Replay publishes a NodeMetric as it is given.
func (f *Fleet) Replay(ctx context.Context, node string, status api.NodeMetricStatus) error {
	return publish(ctx, f, "NodeMetric", "nodemetrics", node, status)
}

// Describe publishes a NodeTopology.
func (f *Fleet) Describe(ctx context.Context, node string, status api.NodeTopologyStatus) error {
	status.UpdateTime = metav1.Now()
	return publish(ctx, f, "NodeTopology", "nodetopologies", node, status)
}

const reportsPath = "/apis/" + api.Group + "/" + api.Version + "/"

func publish[T api.NodeMetricStatus | api.NodeTopologyStatus](
	ctx context.Context, f *Fleet, kind, resource, node string, status T,
) error {
	value, err := json.Marshal(status)
	if err != nil {
		return err
	}
	client := f.Kube.CoreV1().RESTClient()
	patch := func() error {
		body := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, value)
		request := client.Patch(types.JSONPatchType).AbsPath(reportsPath, resource, node, "status")
		return request.Body(body).Do(ctx).Error()
	}
	if err := patch(); !apierrors.IsNotFound(err) {
		return err
	}
	object := fmt.Appendf(nil, `{"apiVersion":"%s/%s","kind":%q,"metadata":{"name":%q}}`,
		api.Group, api.Version, kind, node)
	create := client.Post().AbsPath(reportsPath, resource).SetHeader("Content-Type", runtime.ContentTypeJSON)
	if err := create.Body(object).Do(ctx).Error(); err != nil {
		return err
	}
	return patch()
}
