package qos

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func TestAFeatureWithNoEffectIsNotActive(t *testing.T) {
	s := newScene(t)
	s.Kernel.PSI = false
	s.settings.CPU.Suppress.WholeCores = false
	s.run(120)
	s.expectFeature(api.FeatureCPUSuppress, api.StateUnsupported, "no ceiling is set")
	s.settings.CPU.Suppress.ThresholdPercent = 65
	s.run(1)
	s.expectFeature(api.FeatureCPUSuppress, api.StateActive, "")

	s.CgroupDriverMismatch = true
	s.run(10)
	for _, f := range s.decision.Features {
		if f.State == api.StateActive {
			t.Errorf("with no container in its pod's cgroup, got %+v", f)
		}
	}
	if offer := s.decision.Offer.Amount; offer != (workload.Amount{}) {
		t.Errorf("the node lends %+v", offer)
	}
}

func TestAMissingRequirementMakesAPolicyUnsupported(t *testing.T) {
	s := newScene(t)
	service := s.service("service", corev1.PodQOSBurstable, 400)
	s.Kernel.CgroupFiles.Delete("memory.min")
	s.run(1)
	s.expectFeature(api.FeatureMemoryProtection, api.StateUnsupported,
		"the pods have no memory.min; it needs cgroup v2")
	s.expectNone(service.Cgroup, plan.KnobMemoryLow)

	s.settings.Memory.QoS.Enabled = false
	s.run(1)
	s.expectFeature(api.FeatureMemoryProtection, api.StateOff, "memory.qos.enabled is false")
}

func TestEachPolicyNamesTheKeyThatTurnsItOff(t *testing.T) {
	for _, info := range Policies() {
		if info.Enabled == nil {
			continue
		}
		for _, on := range []bool{true, false} {
			text := fmt.Sprint(on)
			for _, name := range slices.Backward(strings.Split(info.EnabledKey, ".")) {
				text = "{" + name + ": " + text + "}"
			}
			config, err := api.ParseConfig([]byte(text))
			if settings, _ := config.ForNode(nil); err != nil || info.Enabled(settings) != on {
				t.Errorf("%s does not follow %s: %v", info.Name, text, err)
			}
		}
	}
}
