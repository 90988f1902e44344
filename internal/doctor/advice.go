package doctor

import "github.com/headroom-dev/headroom/api"

// advice says what a feature needs, and what to do if it lacks that.
func advice(feature api.FeatureName) (needs, fix string) {
	const v2 = "boot the node with systemd.unified_cgroup_hierarchy=1"
	switch feature {
	case api.FeatureMetrics:
		return "cgroup v1 or v2, and the kubelet's kubepods cgroup", "start the kubelet first; if its pods are elsewhere, set the chart's agent.kubepodsCgroup"
	case api.FeatureCPUQoS:
		return "the cpu controller", "use a kernel with CONFIG_FAIR_GROUP_SCHED"
	case api.FeatureCPUSuppress:
		return "PSI or CONFIG_SCHED_INFO, to see services wait", "boot with psi=1; until then, set cpu.suppress.thresholdPercent"
	case api.FeatureTailLatency:
		return "CONFIG_SCHED_INFO, to see services wake late", "use a kernel with CONFIG_SCHEDSTATS or CONFIG_TASK_DELAY_ACCT"
	case api.FeatureCPUBurst:
		return "CPU quotas", "use a kernel with CONFIG_CFS_BANDWIDTH, and leave the kubelet's cpuCFSQuota on"
	case api.FeatureCPUPinning:
		return "the cpuset controller, and the kubelet's CPU manager policy none", "set the kubelet's cpuManagerPolicy to none, or leave pinning to it"
	case api.FeatureMemoryProtection, api.FeatureMemoryThrottle:
		return "cgroup v2", v2
	case api.FeatureMemoryReclaim:
		return "cgroup v2, and Linux 5.19", v2 + ", on Linux 5.19 or later"
	case api.FeatureLimits:
		return "the memory controller", "boot with cgroup_enable=memory"
	case api.FeatureDiskLimits:
		return "the io or blkio controller", "use a kernel with CONFIG_BLK_DEV_THROTTLING, and delegate io to the pods"
	case api.FeatureNRI:
		return "NRI in the runtime, for limits from a container's first instruction", "use containerd 2.0 or CRI-O 1.30, or turn NRI on; check the chart's agent.nriDir"
	case api.FeatureRDT:
		return "resctrl, and only with rdt.enabled", "where the processor has it, run mount -t resctrl resctrl /sys/fs/resctrl"
	case api.FeatureGPU, api.FeatureGPUPlugin:
		return "NVIDIA's driver on the node", "install the driver, or set gpu.enabled to false"
	case api.FeatureEviction:
		return "the right to evict pods", "set the chart's agent.evict to true, or the configuration's eviction.enabled to false"
	case api.FeatureStorage:
		return "a writable state folder", "free space on the node, or set the chart's agent.stateDir"
	default:
		return "", "read the agent's log on that node"
	}
}

func checkOf(feature api.FeatureName, result Result, found string) Check {
	c := Check{Name: string(feature), Result: result, Found: found}
	if c.Needs, c.Fix = advice(feature); result == OK {
		c.Fix = ""
	}
	return c
}
