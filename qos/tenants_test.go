package qos

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// separate puts the services into the namespace bank, and batch work into studio.
func separate(pods []metrics.PodSample) {
	for _, p := range pods {
		p.Owner.Namespace = "bank"
		if p.Batch() {
			p.Owner.Namespace = "studio"
		}
	}
}

// restartFromDisk hands the engine's state on as JSON, as the state folder does.
func (s *scene) restartFromDisk() {
	s.Helper()
	text, _ := json.Marshal(s.decision.Saved)
	var saved Saved
	if err := json.Unmarshal(text, &saved); err != nil {
		s.Fatal(err)
	}
	s.engine = New(Start{Saved: saved})
}

func TestOnlyAnOperatorAndItsOwnerLearnWhichServiceSuffered(t *testing.T) {
	for _, c := range []struct {
		policy api.FeatureName
		// evidence is the service's name, and the start of its figures.
		evidence string
		run      func(*testing.T) []plan.Setting
	}{
		{api.FeatureCPUSuppress, "bank/service waited 60%", func(t *testing.T) []plan.Setting {
			n := newNode(t, 2, 1)
			separate(n.snapshot.Pods)
			n.service = 600
			n.waits = func(api.Millicores) api.Percent { return 60 }
			n.run(2 * time.Second)
			return n.claims
		}},
		{api.FeatureTailLatency, "bank/service waited for a CPU 6.0%", func(t *testing.T) []plan.Setting {
			n := newTailNode(t, 2)
			separate(n.snapshot.Pods)
			n.curedBy(idlePods, 6)
			n.run(25 * time.Second)
			return n.claims
		}},
		{api.FeatureCPUSuppress, "bank/service waited for a CPU 6.0%", func(t *testing.T) []plan.Setting {
			n := newTailNode(t, 2)
			separate(n.snapshot.Pods)
			n.curedBy(separateCPUs, 6)
			n.run(25 * time.Second)
			return n.claims
		}},
		{api.FeatureCPUSuppress, "bank/database served", func(t *testing.T) []plan.Setting {
			s := newShop(t)
			separate(s.Pods)
			s.engine = New(Start{})
			s.run(30)
			return s.decision.Plan.Settings
		}},
		{api.FeatureDiskQoS, "bank/database waited", func(t *testing.T) []plan.Setting {
			v := newVolume(t)
			separate(v.Pods)
			v.wants = 2 * diskRate
			v.run(30)
			v.restartFromDisk()
			v.run(5)
			return v.decision.Plan.Settings
		}},
		{api.FeatureNetworkQoS, "bank/redis had its packets delayed by 50", func(t *testing.T) []plan.Setting {
			l := newLink(t)
			l.sender("uploader", 400*mbit)
			separate(l.Pods)
			l.run(30)
			return l.decision.Plan.Settings
		}},
	} {
		t.Run(c.evidence, func(t *testing.T) {
			found := false
			for _, setting := range c.run(t) {
				if setting.Owner.Namespace != "studio" {
					continue
				}
				reason := setting.Reason
				if setting.Policy == c.policy && strings.Contains(reason.For("bank").String(), c.evidence) {
					found = true
				}
				shown := reason.For("studio")
				if shown != (plan.Reason{Rule: reason.Rule}) || strings.Contains(shown.Rule, "bank") {
					t.Errorf("the batch pod's owner reads %q", shown)
				}
			}
			if !found {
				t.Errorf("no reason of %s has it", c.policy)
			}
		})
	}
}

// secondsInTrials asks for one trial after another, for two hours.
func secondsInTrials(s *scene) (seconds int) {
	s.Helper()
	for i := range 2 * 3600 {
		if s.decision.Trial.Status.Phase != api.TrialRunning {
			s.engine.AskTrial(&plan.Trial{
				UID: types.UID(fmt.Sprint(i)), Pod: types.NamespacedName{Namespace: "bank", Name: "web"},
				Duration: 3 * time.Minute, Turn: 3 * time.Second,
			})
		} else {
			seconds++
		}
		s.run(1)
	}
	return seconds
}

func TestOneNamespacesTrialsCannotHoldAnothersWorkDownForGood(t *testing.T) {
	s := newScene(t)
	s.add("web", api.ClassLatency, corev1.PodQOSBurstable)
	job := s.batch("job", 0, 0)
	job.CPU.Value = 1000
	separate(s.Pods)
	s.run(2)
	if seconds := secondsInTrials(s); seconds < 30*60 || seconds > 42*60 {
		t.Errorf("trials ran for %d s", seconds)
	}
	job.Owner.Namespace = "bank"
	if seconds := secondsInTrials(s); seconds < 115*60 {
		t.Errorf("beside only its own batch work, trials ran for %d s", seconds)
	}
}
