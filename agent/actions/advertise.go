package actions

import (
	"bytes"
	"context"
	"encoding/json"
	"fmt"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/resourceversion"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// recheckInterval is shorter than a kubelet takes to finish a pod whose containers have ended, and than
	// a new one takes to admit its pods.
	recheckInterval = 40 * time.Millisecond
	// repairInterval keeps a conflict with another controller from becoming a hot loop.
	repairInterval = time.Second
	// lastPatchWait is how long a stopping agent waits for the API server.
	lastPatchWait = 2 * time.Second
)

// Cluster is the cluster state that the Advertiser reads. Node returns nil if the Node does not exist.
type Cluster interface {
	Node() *corev1.Node
	Pods() []*workload.Pod
	ListPods(context.Context) ([]*workload.Pod, error)
	Layout() *cgroup.Layout
}

// Advertiser keeps the batch resources in the Node's status equal to the latest offer.
type Advertiser struct {
	client  *kube.Client
	cluster Cluster
	record  func(...plan.Record)
	latest  atomic.Pointer[plan.Offer]
	wake    chan struct{}
	failure mailbox.LastError

	mu       sync.Mutex
	endings  endings
	arrivals arrivals
	promises promises
	// patchedNode is the answer to the last patch. The watch may show an older Node for a moment.
	patchedNode   *corev1.Node
	patchedAmount workload.Amount
	patchedAt     time.Time
}

// NewAdvertiser returns an Advertiser, which changes nothing until Run is called.
func NewAdvertiser(client *kube.Client, cluster Cluster, kubeletDir string, record func(...plan.Record)) *Advertiser {
	a := &Advertiser{client: client, cluster: cluster, record: record, wake: make(chan struct{}, 1)}
	a.endings.kubeletSocket = filepath.Join(kubeletDir, "pod-resources/kubelet.sock")
	a.endings.signs = map[types.UID]endSigns{}
	return a
}

// Submit sets the latest offer without blocking. It is called on every tick, and any change to the Node or a
// pod causes a tick.
func (a *Advertiser) Submit(offer *plan.Offer) {
	// A fast tick repeats the last offer.
	if last := a.latest.Swap(offer); offer != nil && offer != last {
		mailbox.TrySend(a.wake, struct{}{})
	}
}

// Err returns the error of the last patch, if it failed.
func (a *Advertiser) Err() error { return a.failure.Get() }

// Run patches the Node whenever it differs from the offer, until ctx ends.
func (a *Advertiser) Run(ctx context.Context) {
	var recheck <-chan time.Time
	firstRetry := wait.Backoff{Duration: 2 * time.Second, Factor: 2, Jitter: 0.5, Steps: 3}
	for retry := firstRetry; ; {
		select {
		case <-ctx.Done():
			a.restoreRequests(context.WithoutCancel(ctx))
			return
		case <-a.wake:
		case <-recheck:
		}
		a.mu.Lock()
		inForce, err := a.advertise(ctx, false)
		a.mu.Unlock()
		recheck = nil
		if !inForce {
			recheck = time.After(recheckInterval)
		}
		if err == nil {
			retry = firstRetry
			continue
		}
		pause.For(ctx, retry.Step())
	}
}

// restoreRequests puts back the requests of the pods that are leaving, since nothing will watch the kubelet now.
func (a *Advertiser) restoreRequests(ctx context.Context) {
	ctx, cancel := context.WithTimeout(ctx, lastPatchWait)
	defer cancel()
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.endings.stop() {
		_, _ = a.advertise(ctx, true)
	}
}

// withhold lowers the offer at once, and takes a victim for a pod that is leaving, before the victim is evicted.
// Otherwise the scheduler would bind its replacement here. A failed patch does not stop the eviction.
func (a *Advertiser) withhold(ctx context.Context, victim types.UID) (undo func()) {
	a.mu.Lock()
	defer a.mu.Unlock()
	a.endings.setEvicted(victim, time.Now())
	_, _ = a.advertise(ctx, true)
	mailbox.TrySend(a.wake, struct{}{})
	return func() {
		a.mu.Lock()
		defer a.mu.Unlock()
		a.endings.setEvicted(victim, time.Time{})
		mailbox.TrySend(a.wake, struct{}{})
	}
}

// advertise patches the Node if it needs it. inForce is false while the Node is to show anything but the offer
// itself, since no event tells of all that can change the amount then.
func (a *Advertiser) advertise(ctx context.Context, atOnce bool) (inForce bool, err error) {
	node := a.node()
	offer := a.latest.Load()
	if node == nil || offer == nil {
		return true, nil
	}
	defer func() { a.failure.Set(err) }()
	pods := slices.DeleteFunc(slices.Clone(a.cluster.Pods()), func(pod *workload.Pod) bool { return pod.Removed })
	amount, inForce := a.amount(ctx, node, offer, pods, atOnce)
	changes := advertisement(node, amount, offer.Withdrawn, inForce)
	isRepair := amount == a.patchedAmount && time.Since(a.patchedAt) < repairInterval
	if len(changes) == 0 || isRepair {
		return inForce && len(changes) == 0, nil
	}
	if a.arrivals.takesRoom(amount) && !atOnce {
		pods, err = a.withUnseen(ctx, pods)
		if err != nil {
			return false, err
		}
		amount, inForce = a.amount(ctx, node, offer, pods, false)
		changes = advertisement(node, amount, offer.Withdrawn, inForce)
	}
	if len(changes) == 0 {
		return inForce, nil
	}
	patched, err := a.patch(ctx, node, changes)
	if err != nil {
		return false, err
	}
	a.patchedNode = patched
	a.patchedAmount = amount
	a.patchedAt = time.Now()
	a.record(advertiseRecords(node, changes, offer.Reason)...)
	return inForce, nil
}

// node returns the newer of the watch's Node and the last patch's.
func (a *Advertiser) node() *corev1.Node {
	watched := a.cluster.Node()
	if watched == nil || time.Since(a.patchedAt) >= kube.RequestTimeout {
		return watched
	}
	order, err := resourceversion.CompareResourceVersion(watched.ResourceVersion, a.patchedNode.ResourceVersion)
	if err == nil && order < 0 {
		return a.patchedNode
	}
	return watched
}

// withUnseen adds the pods that are bound to the node, and that the watch has yet to show.
func (a *Advertiser) withUnseen(ctx context.Context, pods []*workload.Pod) ([]*workload.Pod, error) {
	listed, err := a.cluster.ListPods(ctx)
	if err != nil {
		return nil, fmt.Errorf("listing the node's pods before lowering its offer: %w", err)
	}
	unseen := slices.DeleteFunc(listed, func(pod *workload.Pod) bool { return a.arrivals.pods.Has(pod.Owner.UID) })
	return append(pods, unseen...), nil
}

// amount returns what to advertise now. It is never less than the pods that stay request: a restarting kubelet
// runs admission on its pods again, and would reject them. The same goes for the borrowers that placeholders hold
// room for. inForce reports that no pod holds it above the offer.
func (a *Advertiser) amount(
	ctx context.Context, node *corev1.Node, offer *plan.Offer, pods []*workload.Pod, atOnce bool,
) (amount workload.Amount, inForce bool) {
	advertised := workload.Lent(node.Status.Allocatable)
	borrowers := slices.DeleteFunc(slices.Clone(pods), func(pod *workload.Pod) bool { return !pod.Borrows() })
	var offered workload.Amount
	var delay patience
	if !offer.Withdrawn {
		offered = offer.Amount
	}
	// The offer tells of a preemption a tick later, by when a victim may have ended.
	preempting := offer.KeepAdvertised ||
		slices.ContainsFunc(borrowers, func(p *workload.Pod) bool { return p.Preempted })
	if preempting && !offer.Withdrawn {
		offered = offered.Max(advertised)
	}
	if !atOnce {
		delay = patienceFor(offer.Withdrawn)
	}
	borrowed := requested(borrowers).Plus(a.promises.open(pods))
	heldUp := offered.Max(borrowed) != offered
	amount = offered
	if heldUp || atOnce {
		staying := borrowed.Less(a.endings.leaving(ctx, a.cluster.Layout(), borrowers))
		amount = offered.Max(staying)
	}
	a.arrivals.see(pods, borrowed, advertised, time.Now())
	amount = a.arrivals.allow(amount, delay, time.Now())
	return amount, amount == offered && !heldUp
}

func requested(pods []*workload.Pod) (sum workload.Amount) {
	for _, pod := range pods {
		sum = sum.Plus(pod.Borrowed)
	}
	return sum
}

// resourceChanges maps a resource to its new amount, or to nil for its removal.
type resourceChanges map[corev1.ResourceName]*resource.Quantity

// advertisement returns what must change on a Node for it to show an amount. A withdrawn offer's resources are
// removed once that is in force.
func advertisement(node *corev1.Node, amount workload.Amount, withdrawn, inForce bool) resourceChanges {
	changes := resourceChanges{}
	for name, want := range amount.Lent() {
		capacity, inCapacity := node.Status.Capacity[name]
		allocatable, inAllocatable := node.Status.Allocatable[name]
		absent := !inCapacity && !inAllocatable
		switch {
		case absent && amount == workload.Amount{}:
		// Koordinator and Volcano use the same resource names, so leave theirs alone.
		case withdrawn && !absent && !managedByAgent(node, name):
		case withdrawn && inForce:
			changes[name] = nil
		case !inCapacity || !inAllocatable || !capacity.Equal(want) || !allocatable.Equal(want):
			changes[name] = &want
		}
	}
	return changes
}

// managedByAgent reports whether the Node's managedFields name the agent as a resource's manager.
func managedByAgent(node *corev1.Node, name corev1.ResourceName) bool {
	field := []byte(`"f:` + name + `"`)
	return slices.ContainsFunc(node.ManagedFields, func(m metav1.ManagedFieldsEntry) bool {
		return m.Manager == kube.Component && m.FieldsV1 != nil && bytes.Contains(m.FieldsV1.GetRawBytes(), field)
	})
}

// patch sets both capacity and allocatable. The kubelet would copy capacity to allocatable, but only at its
// next sync, and it would never remove these resources from allocatable.
func (a *Advertiser) patch(ctx context.Context, node *corev1.Node, changes resourceChanges) (*corev1.Node, error) {
	var patch struct {
		Status struct {
			Capacity    resourceChanges `json:"capacity"`
			Allocatable resourceChanges `json:"allocatable"`
		} `json:"status"`
	}
	patch.Status.Capacity = changes
	patch.Status.Allocatable = changes
	patched := new(corev1.Node)
	body, err := json.Marshal(patch)
	if err == nil {
		err = a.client.Urgent.Patch(types.MergePatchType).Resource("nodes").Name(node.Name).SubResource("status").
			Param("fieldManager", kube.Component).Body(body).Timeout(kube.RequestTimeout).Do(ctx).Into(patched)
	}
	if err != nil {
		return nil, fmt.Errorf("advertising on the Node: %w", err)
	}
	return patched, nil
}

func advertiseRecords(node *corev1.Node, changes resourceChanges, reason plan.Reason) (records []plan.Record) {
	for name, amount := range changes {
		r := plan.Record{
			Time:   time.Now(),
			Action: plan.ActionAdvertise,
			File:   string(name),
			Policy: api.FeatureLending,
			Reason: reason,
		}
		if old, found := node.Status.Allocatable[name]; found {
			r.Old = old.String()
		}
		if amount != nil {
			r.New = amount.String()
		}
		records = append(records, r)
	}
	return records
}
