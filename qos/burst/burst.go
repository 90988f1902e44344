// Package burst is CPU Burst. A throttled request is already late, so a service's quota
// stays raised for as long as it has credit to pay for that. See docs/operate/burst.md.
package burst

import (
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// justStarted covers the time that the API takes to show a container.
	justStarted = 10 * time.Second
	// realtimeCredit keeps a pod that may also burst at real-time priority within 5% of its limit in any minute.
	realtimeCredit = time.Second
)

type burstState struct {
	accounts map[workload.CgroupPath]account
	// busy says why bursts are stopped, and is empty while they are not.
	busy plan.Reason
	// pendingSeconds counts the seconds in a row in which the load has disagreed with busy.
	pendingSeconds int
	// settingCount is how many settings the last tick made. It sizes the next tick's slice.
	settingCount int
}

// Policy holds each cgroup's credit.
type Policy struct{ state burstState }

// Reset works the credit out afresh, as after a restart.
func (p *Policy) Reset() { p.state = burstState{} }

// Info declares the policy.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name:       api.FeatureCPUBurst,
		EnabledKey: "cpu.burst.enabled",
		Enabled:    func(s api.Settings) bool { return s.CPU.Burst.Enabled },
		Requires: policy.Requirement{
			Needs: "CPU quotas",
			Fix:   "use a kernel with CONFIG_CFS_BANDWIDTH, and leave the kubelet's cpuCFSQuota on",
			Check: policy.CgroupFile("cpu.cfs_quota_us", "cpu.max"),
		},
		Pace: policy.EverySecond,
		// Without an agent, nothing would charge a burst to the pod's credit.
		OnAgentExit: policy.Release,
	}
}

// Decide charges the last second's use, and sets each quota to what the credit pays for.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	last := p.state.watchSharedPool(in)
	next := last
	next.accounts = make(map[workload.CgroupPath]account, len(last.accounts))

	result := policy.Result{State: api.StateActive, Settings: make([]plan.Setting, 0, last.settingCount)}
	pods := 0
	for i := range in.Pods {
		pod := &in.Pods[i]
		before := len(result.Settings)
		result.Settings = last.raise(result.Settings, in, pod, next.accounts)
		if len(result.Settings) > before {
			pods++
		}
		if pod.Sandboxed() && wantsBursts(pod, in.Settings) {
			result.Refusals = append(result.Refusals, policy.Refusal(pod, "", pod.SandboxReason()))
		}
	}
	next.settingCount = len(result.Settings)
	p.state = next
	if in.FirstTick {
		// A new agent raises every quota again. That is not worth an Event on each pod.
		for i := range result.Settings {
			result.Settings[i].EventLevel = plan.NoEvents
		}
	}
	result.OnContainerStart = func(pod *metrics.PodSample, _ *plan.Pins) []plan.Setting {
		return next.raise(nil, in, next.withoutReadings(*pod, in.Time), map[workload.CgroupPath]account{})
	}
	result.Reason = policy.Summary("latency pods with a CPU limit", pods, result.Refusals)
	if next.busy.Rule != "" && pods > 0 {
		result.Reason += "; held at their limits: " + next.busy.String()
	}
	if in.Settings.CPU.Burst.KernelBurst && !in.Kernel.HasBurst() {
		result.Reason += "; the kernel has no burst of its own"
	}
	return result
}

// withoutReadings fills in the readings of a container that has yet to run.
// A quota that its pod already has stays as it is, until the next tick.
func (b burstState) withoutReadings(pod metrics.PodSample, now time.Time) *metrics.PodSample {
	pod.CPUTotal = metrics.CPUTotal{At: now}
	pod.Running = slices.Clone(pod.Running)
	if existing, found := b.accounts[pod.Cgroup]; found {
		pod.CPUTotal = existing.cpuTotal
	}
	for i := range pod.Running {
		pod.Running[i].CPUTotal = metrics.CPUTotal{At: now}
		pod.Running[i].Started = time.Time{}
	}
	return &pod
}

func wantsBursts(pod *metrics.PodSample, settings api.Settings) bool {
	return pod.Class.Base() == api.ClassLatency && pod.HasCPULimit && pod.Overrides.Apply(settings).CPU.Burst.Enabled
}

// raise appends a pod's settings, and puts its accounts into next. The pod has an
// account of its own, for containers with no limit but the pod's.
func (b burstState) raise(
	settings []plan.Setting, in *policy.Input, pod *metrics.PodSample, next map[workload.CgroupPath]account,
) []plan.Setting {
	// Credit cannot be calculated without knowing the granted limit.
	if !wantsBursts(pod, in.Settings) || len(pod.Running) == 0 || pod.ResourcesUncertain || pod.Sandboxed() {
		return settings
	}
	config := pod.Overrides.Apply(in.Settings).CPU.Burst
	if in.IsGuarded(pod) {
		config.Credit = min(config.Credit, realtimeCredit)
		config.StartCredit = min(config.StartCredit, realtimeCredit)
	}
	set := func(
		path workload.CgroupPath, container string, value plan.Value, limit api.Millicores, reason plan.Reason,
	) {
		owner := pod.Owner.WithContainer(container)
		settings = append(settings, plan.Setting{
			Cgroup:         path,
			Value:          value,
			Owner:          owner,
			Reason:         reason,
			SkipDriftCheck: pod.ReadSkipped,
		})
		if config.KernelBurst && in.Kernel.HasBurst() && b.busy.Rule == "" && !pod.Resizing {
			// Neither the kubelet nor the runtime rewrites this file, so its check can wait until the pod runs.
			settings = append(settings, plan.Setting{
				Cgroup:         path,
				Value:          plan.KernelBurst(limit),
				Owner:          owner,
				Reason:         plan.Reason{Rule: "kernelBurst is on"},
				SkipDriftCheck: pod.Idle(),
			})
		}
	}

	ofPod := b.charge(pod.Cgroup, pod.CPUTotal, pod.Started, pod.Limit, config)
	for _, c := range pod.Running {
		if limit := pod.ContainerLimit(c.ContainerSpec); limit > 0 {
			own := b.charge(c.Cgroup, c.CPUTotal, c.Started, limit, config)
			next[c.Cgroup] = own.grant(limit, config, b.stopReason(c.CPUTotal))
			// A restarted container's credit is of no use unless its pod has some too.
			if _, known := b.accounts[c.Cgroup]; !known && c.CPUTotal.At.Sub(c.Started) < justStarted {
				ofPod.credit = max(ofPod.credit, own.credit)
			}
		}
	}
	if pod.Limit > 0 {
		ofPod = ofPod.grant(pod.Limit, config, b.stopReason(pod.CPUTotal))
		next[pod.Cgroup] = ofPod
		value := plan.Quota(pod.Limit).AsFloor()
		switch {
		// The kubelet may have seen the raised quota, and so not make room for a
		// container that grows. It needs the containers at their limits to shrink the pod.
		case pod.Resizing:
			value = plan.PodBurstQuota(max(pod.Limit, pod.NextLimit))
			ofPod.reason = plan.Reason{Rule: "the pod is being resized"}
		case ofPod.quota > pod.Limit:
			value = plan.PodBurstQuota(ofPod.quota)
		}
		set(pod.Cgroup, "", value, pod.Limit, ofPod.reason)
	}
	for _, c := range pod.Running {
		if own, limited := next[c.Cgroup]; limited && !pod.Resizing {
			// v1 refuses a container's quota above its pod's.
			if pod.Limit > 0 && ofPod.quota < own.quota {
				own = ofPod
			}
			set(c.Cgroup, c.Name, plan.Quota(own.quota).AsFloor(), pod.ContainerLimit(c.ContainerSpec), own.reason)
		}
	}
	return settings
}

func (b burstState) charge(
	path workload.CgroupPath,
	cpuTotal metrics.CPUTotal,
	started time.Time,
	limit api.Millicores,
	config api.CPUBurstSettings,
) account {
	a := b.accounts[path]
	switch {
	case cpuTotal.At.IsZero():
		return a
	case a.cpuTotal.At.IsZero():
		return openAccount(cpuTotal, started, limit, config)
	}
	return a.charge(cpuTotal, limit, config)
}

// stopReason says why a cgroup may not burst, whatever its credit.
func (b burstState) stopReason(cpuTotal metrics.CPUTotal) plan.Reason {
	if cpuTotal.At.IsZero() {
		return plan.Reason{Rule: "its CPU use is unknown"}
	}
	return b.busy
}
