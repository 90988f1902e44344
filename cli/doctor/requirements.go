package doctor

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/qos/policy"
)

// requirementOf says what a feature needs, and what to do if it lacks that. Each policy declares its own.
func requirementOf(feature api.FeatureName) policy.Requirement {
	for _, info := range qos.Policies() {
		if info.Name == feature && info.Requires.Needs != "" {
			return info.Requires
		}
	}
	switch feature {
	case api.FeatureMetrics:
		return policy.Requirement{
			Needs: "cgroup v1 or v2, and the kubelet's kubepods cgroup",
			Fix:   "start the kubelet first; if its pods are elsewhere, set the chart's agent.kubepodsCgroup",
		}
	case api.FeatureRunQueueDelay, api.FeatureRequestLatency:
		return policy.Requirement{
			Needs: "a kernel with BTF, and the right to load BPF programs; for requests, cgroup v2 or a hybrid",
			Fix:   "use a kernel with CONFIG_DEBUG_INFO_BTF; on a node, run this command as root",
		}
	case api.FeatureNRI:
		return policy.Requirement{
			Needs: "NRI in the runtime, for limits from a container's first instruction",
			Fix:   "use containerd 2.0 or CRI-O 1.30, or turn NRI on; check the chart's agent.nriDir",
		}
	case api.FeatureGPU, api.FeatureGPUPlugin:
		return policy.Requirement{
			Needs: "NVIDIA's driver on the node",
			Fix:   "install the driver, or set gpu.enabled to false",
		}
	case api.FeatureStorage:
		return policy.Requirement{
			Needs: "a writable state folder",
			Fix:   "free space on the node, or set the chart's agent.stateDir",
		}
	default:
		return policy.Requirement{Fix: "read the agent's log on that node"}
	}
}

func checkOf(feature api.FeatureName, result Result, found string) Check {
	requirement := requirementOf(feature)
	c := Check{Name: string(feature), Result: result, Found: found, Needs: requirement.Needs}
	if result != OK {
		c.Fix = requirement.Fix
	}
	return c
}
