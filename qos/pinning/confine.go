package pinning

import (
	"fmt"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpualloc"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// assignedCPUs turns pins into settings.
type assignedCPUs struct {
	pins          *plan.Pins
	shared, batch plan.Value
	exclusive     bool
}

func assignedBy(pins *plan.Pins) assignedCPUs {
	if !pins.Any() {
		return assignedCPUs{}
	}
	exclusive := slices.ContainsFunc(pins.List, func(pin plan.Pin) bool { return pin.Class == api.ClassExclusive })
	return assignedCPUs{pins, plan.CPUs(pins.Shared), plan.CPUs(pins.Batch), exclusive}
}

// confine sets a pod's own cgroup, which covers containers yet to come. A pod
// that may be pinned has each container set instead, since theirs differ.
func (p assignedCPUs) confine(pod *metrics.PodSample, settings api.Settings, starting bool) (all []plan.Setting) {
	set := func(path workload.CgroupPath, container string, value plan.Value, rule string) {
		own := p.pins.Of(pod.Owner.UID, container) != nil
		events := plan.EventsOnSetAndRelease
		if own {
			events = plan.EventsOnEveryChange
		}
		// A container with no name is the sandbox, or one that is yet to be pinned. Batch work expects to be moved.
		if container == "" && path != pod.Cgroup || pod.Batch() {
			events = plan.NoEvents
		}
		all = append(all, plan.Setting{
			Cgroup:     path,
			Value:      value,
			Owner:      pod.Owner.WithContainer(container),
			Reason:     plan.Reason{Rule: rule},
			Override:   own && starting,
			EventLevel: events,
		})
	}
	const keptOff = "it keeps off the CPUs that other pods have to themselves"
	switch {
	case p.pins == nil || pod.Batch() && !p.exclusive:
		return nil
	case pod.Batch():
		set(pod.Cgroup, "", p.batch, keptOff)
		return all
	case !cpualloc.WantsPins(pod.Pod, settings):
		set(pod.Cgroup, "", p.shared, keptOff)
		return all
	}

	lifted := false
	const lift = "a quota would only throttle a container whose CPUs are its own"
	for _, c := range pod.Running {
		pin := p.pins.Of(pod.Owner.UID, c.Name)
		if pin == nil {
			set(c.Cgroup, c.Name, p.shared, keptOff)
			continue
		}
		why := fmt.Sprintf("the class %s has CPUs of its own, and the container requests %d",
			pod.Class, pin.Request.CPUs)
		set(c.Cgroup, c.Name, plan.CPUs(pin.CPUs), why)
		if !pin.Mems.IsEmpty() {
			set(c.Cgroup, c.Name, plan.Mems(pin.Mems), "its memory is bound to the NUMA nodes of its CPUs")
		}
		// Until the kernel shows the pin, the quota is all that limits the container.
		pinIsInForce := !c.CPUs.IsEmpty() && c.CPUs.Size() <= pin.CPUs.Size()
		if pod.ContainerLimit(c.ContainerSpec) > 0 && (starting || pinIsInForce) {
			set(c.Cgroup, c.Name, plan.Quota(0).AsFloor(), lift)
			lifted = true
		}
	}
	// The pod's quota stays while it is the only limit on another of its containers.
	hasNoOwnLimit := func(c workload.ContainerSpec) bool {
		return c.Limit == 0 && c.Kind != workload.Ephemeral && c.Kind != workload.Init &&
			p.pins.Of(pod.Owner.UID, c.Name) == nil
	}
	if lifted && pod.Limit > 0 && !slices.ContainsFunc(pod.Containers, hasNoOwnLimit) {
		set(pod.Cgroup, "", plan.Quota(0).AsFloor(), lift)
	}
	return all
}
