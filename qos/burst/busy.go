package burst

import (
	"fmt"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/topology"
)

const (
	// busySeconds is how many seconds in a row stop bursts, or let them resume.
	busySeconds = 3
	// calmPercent is the share of busyPercent below which bursts may resume.
	calmPercent api.Percent = 90
)

// watchSharedPool stops bursts while the shared CPUs are busy. It does not count batch work,
// which fills every node and yields to services.
func (b burstState) watchSharedPool(in *policy.Input) burstState {
	threshold := in.Settings.CPU.Burst.BusyPercent
	if threshold >= 100 {
		return burstState{accounts: b.accounts, settingCount: b.settingCount}
	}
	if !in.Full || !in.Node.CPU.OK {
		return b
	}
	used := in.CPU.Shared - in.CPU.Batch
	capacity := in.CPU.Capacity
	if in.Pins.Any() {
		used = max(0, used-pinnedUse(in))
		capacity = topology.Capacity(in.Pins.Shared.Difference(in.CPUSets.Isolated))
	}
	wasBusy := b.busy.Rule != ""
	busyAt := threshold.Of(capacity)
	if wasBusy {
		busyAt = calmPercent.Of(busyAt)
	}
	isBusy := used > busyAt
	if isBusy == wasBusy {
		b.pendingSeconds = 0
		return b
	}
	b.pendingSeconds++
	if b.pendingSeconds < busySeconds {
		return b
	}
	b.pendingSeconds = 0
	b.busy = plan.Reason{}
	if isBusy {
		b.busy = plan.Reason{
			Rule:      "the shared pool is busy",
			Measured:  fmt.Sprintf("all but batch work uses %v", used),
			Threshold: fmt.Sprintf("%v of %v", threshold, capacity),
		}
	}
	return b
}

// pinnedUse is the CPU that pods of the class pinned use on CPUs of their own.
func pinnedUse(in *policy.Input) (used api.Millicores) {
	for i := range in.Pods {
		pod := &in.Pods[i]
		isOwn := func(pin plan.Pin) bool { return pin.Owner.UID == pod.Owner.UID }
		if pod.Class == api.ClassPinned && slices.ContainsFunc(in.Pins.List, isOwn) {
			used += pod.CPU.Value
		}
	}
	return used
}
