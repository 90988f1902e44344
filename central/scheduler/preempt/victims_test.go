package preempt

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/kubernetes/pkg/scheduler/backend/cache"

	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestClaimantsWaitUntilTheirVictimHasGoneOrIsOverdue(t *testing.T) {
	victim := schedtest.Pod("victim", "", 1, 1)
	nodes := []*corev1.Node{schedtest.Node("node")}
	now := time.Now()
	victim.Spec.NodeName = "node"
	with := cache.NewSnapshot([]*corev1.Pod{victim}, nodes)
	without := cache.NewSnapshot(nil, nodes)
	for _, c := range []struct {
		nodes           *cache.Snapshot
		claimant        string
		after           time.Duration
		leaving, awaits bool
	}{
		{with, "first", time.Minute, true, true}, {with, "second", 0, true, true}, {with, "third", 0, true, false},
		{without, "first", 0, false, false}, {with, "first", 2 * time.Minute, false, false},
	} {
		var victims Victims
		victims.add("first", []*corev1.Pod{victim}, now)
		victims.add("second", []*corev1.Pod{victim}, now)
		pods, awaits := victims.remaining(c.nodes, c.claimant, now.Add(c.after))
		if (len(pods) == 1) != c.leaving || awaits != c.awaits {
			t.Errorf("%s after %v: %d are leaving, and it waits: %t", c.claimant, c.after, len(pods), awaits)
		}
	}
}
