package policy

import (
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

// DiskThrottling is the Requirement of a policy that limits disks.
func DiskThrottling() Requirement {
	return Requirement{
		Needs: "the io or blkio controller",
		Fix:   "use a kernel with CONFIG_BLK_DEV_THROTTLING, and delegate io to the pods",
		Check: CgroupFile("blkio.throttle.read_bps_device", "io.max"),
	}
}

// DiskSettings limits a pod's cgroup. On v1, where a limit does not cover the cgroups below, it limits
// each container. The caller adds the reason.
func (in *Input) DiskSettings(pod *metrics.PodSample, disk plan.Disk, limits api.DiskLimits) (settings []plan.Setting) {
	targets := []metrics.ContainerSample{{Cgroup: pod.Cgroup}}
	if in.Layout.Version == cgroup.V1 {
		targets = pod.Running
	}
	for _, target := range targets {
		if target.Name == "" && target.Cgroup != pod.Cgroup {
			continue
		}
		for _, value := range plan.DiskValues(disk, limits) {
			settings = append(settings, plan.Setting{
				Cgroup: target.Cgroup, Value: value, Owner: pod.Owner.WithContainer(target.Name),
			})
		}
	}
	return settings
}
