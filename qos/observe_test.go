package qos

import (
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestObserveModeOnlyRecordsActions(t *testing.T) {
	s, _ := lender(t)
	s.settings.Mode = api.ModeObserve
	s.settings.Topology.NodeResourceTopology = true
	s.run(120)
	if o := s.decision.Offer; !o.Withdrawn || o.Advertised() != (workload.Amount{}) || o.CPU.Lendable == 0 {
		t.Errorf("the offer is %+v, of %+v", o, o.CPU)
	}
	if s.decision.Settings.Topology.NodeResourceTopology || s.decision.PinsWithheld == "" {
		t.Errorf("it publishes what is not in force: %+v", s.decision)
	}
	starting := pod("new", api.ClassBatch, corev1.PodQOSBurstable, 100)
	if atStart := s.decision.OnContainerStart(starting, nil); len(atStart.Settings) > 0 {
		t.Errorf("a starting container gets %+v", atStart.Settings)
	}

	s.fill(9100)
	wouldEvict := 0
	for range 200 {
		s.run(1)
		for _, record := range s.decision.WouldDo {
			if record.Action == plan.ActionObserveEvict {
				wouldEvict++
			}
		}
	}
	s.expectEvicted()
	s.expectFeature(api.FeatureEviction, api.StateObserving, "pods that would be evicted")
	if wouldEvict != 1 {
		t.Errorf("one victim was named %d times", wouldEvict)
	}

	s.settings.Mode = api.ModeEnforce
	s.run(3)
	s.expectEvicted("batch")
}
