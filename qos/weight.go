package qos

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

// weigh is CPU QoS. It puts services before batch pods, and so costs those nothing
// while the node has CPU to spare.
func weigh(s *metrics.Snapshot, settings api.Settings, state State) (plan, State) {
	if !settings.CPU.QoS.Enabled {
		return off("cpu.qos.enabled"), state
	}
	protected, _ := burstableRequests(s.Pods)
	useSlices := settings.CPU.QoS.ShortSlices && s.Layout.HasTimeSlices
	claims := func(pod *metrics.PodSample, _ *metrics.Pins) []cgroup.Setting {
		switch {
		case pod.Batch():
			return yieldSettings(s.Layout, pod, protected)
		case useSlices:
			return shortSlices(s, pod)
		}
		return nil
	}

	p := plan{state: api.StateActive, newcomer: claims, resting: quick(s, settings, state)}
	batch := 0
	for i := range s.Pods {
		pod := &s.Pods[i]
		if pod.Batch() {
			batch++
		}
		// The kubelet rewrites weights, so every pass checks those.
		if pod.Batch() || !p.resting {
			p.settings = append(p.settings, claims(pod, nil)...)
		}
	}
	p.reason = fmt.Sprintf("batch pods at the lowest weight: %d", batch)
	if useSlices {
		p.reason += "; services have short time slices"
	} else if settings.CPU.QoS.ShortSlices {
		p.reason += "; the kernel cannot give services short time slices"
	}
	return p, state
}

func yieldSettings(layout cgroup.Layout, pod *metrics.PodSample, protectedBurstable api.Millicores) []cgroup.Setting {
	own := cgroup.Setting{Cgroup: pod.Cgroup, Value: cgroup.Weight(0), Owner: pod.Owner, Reason: cgroup.Reason{Rule: "batch work yields the CPU"}}
	switch pod.Key.QoS {
	case corev1.PodQOSBestEffort:
		// Its weight is the lowest already.
		return nil
	case corev1.PodQOSBurstable:
		// A weight counts among siblings only. Against a Guaranteed pod, this one
		// competes with its parent's weight, which the kubelet sums from requests.
		return []cgroup.Setting{own, {
			Cgroup: layout.Parent(corev1.PodQOSBurstable), Value: cgroup.Weight(protectedBurstable),
			Reason: cgroup.Reason{Rule: "batch requests do not count towards the burstable weight"},
		}}
	case corev1.PodQOSGuaranteed:
	}
	return []cgroup.Setting{own}
}
