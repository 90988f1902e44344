package gang

import (
	"errors"
	"maps"
	"slices"
	"testing"

	"k8s.io/client-go/informers"

	"github.com/headroom-dev/headroom/central/jobs/kinds"
	"github.com/headroom-dev/headroom/central/jobs/podgroup"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/kubernetes/fake"
	clienttesting "k8s.io/client-go/testing"
	"k8s.io/client-go/tools/cache"
	"k8s.io/client-go/tools/events"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// queue records the pods that are requeued.
type queue struct {
	simulation.Framework
	retried []string
}

func (*queue) EventRecorder() events.EventRecorderLogger { return new(events.FakeRecorder) }
func (q *queue) Activate(_ klog.Logger, pods map[string]*corev1.Pod) {
	q.retried = slices.AppendSeq(q.retried, maps.Keys(pods))
}

func TestMembersThatCannotBeEvictedStillCount(t *testing.T) {
	q := new(queue)
	client := fake.NewClientset()
	index := func() cache.Indexer { return cache.NewIndexer(cache.MetaNamespaceKeyFunc, podgroup.Indexers()) }
	p := &Plugin{
		handle: q, client: client, plans: newPlans(), live: index(), ended: index(), jobs: index(),
		groups:  new(kinds.Kind[sigs.PodGroupSpec, sigs.PodGroupStatus]),
		budgets: informers.NewSharedInformerFactory(client, 0).Policy().V1().PodDisruptionBudgets().Lister(),
	}
	name := cache.NewObjectName("default", "job")
	for member, node := range map[string]string{"a": "node", "b": "node", "c": "node", "d": ""} {
		pod := schedtest.Pod(member, "job", 1, 1)
		pod.Spec.NodeName = node
		pod.OwnerReferences[0].UID = "job"
		pod.Annotations = map[string]string{
			"gang.scheduling.koordinator.sh/name": "job", "gang.scheduling.koordinator.sh/min-available": "4",
		}
		if err := p.live.Add(pod); err != nil {
			t.Fatal(err)
		}
	}
	expect := func(when, want string) {
		t.Helper()
		var placed string
		for _, pod := range p.gather(name).placed {
			placed += pod.Name
		}
		if placed != want {
			t.Fatalf("%s, the gang has %q placed, not %q", when, placed, want)
		}
	}

	refusal := errors.New("a disruption budget has run out")
	client.PrependReactor("create", "pods", func(action clienttesting.Action) (bool, runtime.Object, error) {
		eviction := action.(clienttesting.CreateAction).GetObject().(*policyv1.Eviction)
		if eviction.Name == "b" && eviction.DeleteOptions.DryRun == nil {
			return true, nil, refusal
		}
		return true, nil, nil
	})
	err := p.evict(t.Context(), p.gather(name))
	if !errors.Is(err, refusal) || !slices.Equal(q.retried, []string{"d"}) {
		t.Fatalf("evicting gave %v, and %v had another turn", err, q.retried)
	}
	expect("after a refused eviction", "bc")

	victim := p.gather(name).placed[0]
	p.Withdraw(victim)
	expect("during a preemption", "c")
	p.Reinstate(victim)
	expect("after a failed preemption", "bc")
}
