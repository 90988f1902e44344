// Package realtime decides which pods may have strict priority. The guard decides, from moment to moment, whether they
// have it. See docs/operate/realtime.md.
package realtime

import (
	"cmp"
	"fmt"
	"slices"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
	"github.com/headroom-dev/headroom/topology"
)

// mostPods bounds the guard's work.
const mostPods = 32

// Policy holds how each realtime pod has fared.
type Policy struct{ pods map[types.UID]*history }

// Reset forgets which pods were granted priority.
func (p *Policy) Reset() { p.pods = nil }

// Info declares the policy. It has no Enabled, so that each pod is told why it has no priority.
func (*Policy) Info() policy.Info {
	return policy.Info{
		Name: api.FeatureRealtime,
		Requires: policy.Requirement{
			Needs: "real-time threads in pods, and the kernel's own throttling of them",
			Fix: "use a kernel without CONFIG_RT_GROUP_SCHED, or boot with rt_group_sched=0, " +
				"and leave kernel.sched_rt_runtime_us at its default",
			Check:   checkKernel,
			Partial: true,
		},
		Pace:        policy.EverySecond,
		OnAgentExit: policy.ReleaseAtOnce,
	}
}

func checkKernel(s *metrics.Snapshot) (string, bool) {
	return s.Kernel.Realtime.Found, s.Kernel.Realtime.Usable
}

// Decide grants priority for as long as the requests fit. A pod keeps what it has, and the older ones come next.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	result := policy.Result{State: api.StateActive}
	var unusable string
	switch kernel := in.Kernel.Realtime; {
	case !in.Settings.CPU.Realtime.Enabled:
		result = policy.Off("cpu.realtime.enabled")
		unusable = result.Reason
	case !kernel.Usable:
		result = policy.Result{State: api.StateUnsupported, Reason: kernel.Found}
		unusable = result.Reason
	}

	var granted []*metrics.PodSample
	next := map[types.UID]*history{}
	for _, pod := range p.candidates(in) {
		h := cmp.Or(p.pods[pod.Owner.UID], new(history))
		next[pod.Owner.UID] = h
		h.refusal = unusable
		if unusable == "" {
			h.refusal = whyRefused(in, pod, granted)
		}
		if h.refusal == "" {
			granted = append(granted, pod)
		}
		if in.Full {
			h.add(in, pod)
		}
		if why := cmp.Or(h.refusal, h.whyLost()); why != "" {
			result.Refusals = append(result.Refusals, policy.Refusal(pod, "", "it is scheduled as a latency pod: "+why))
		}
	}
	p.pods = next
	if unusable == "" {
		result.Settings = settings(in, granted)
		result.Reason = policy.Summary("pods that may have strict priority", len(granted), result.Refusals)
	}
	return result
}

func (p *Policy) candidates(in *policy.Input) (pods []*metrics.PodSample) {
	for i := range in.Pods {
		if in.Pods[i].Class == api.ClassRealtime {
			pods = append(pods, &in.Pods[i])
		}
	}
	rank := func(pod *metrics.PodSample) int {
		if h := p.pods[pod.Owner.UID]; h != nil && h.refusal == "" {
			return 0
		}
		return 1
	}
	slices.SortStableFunc(pods, func(a, b *metrics.PodSample) int {
		return cmp.Or(rank(a)-rank(b), a.Created.Compare(b.Created))
	})
	return pods
}

// pool is the capacity of the CPUs that realtime pods run on.
func pool(in *policy.Input) api.Millicores {
	if in.Pins.Any() {
		return topology.Capacity(in.Pins.Shared)
	}
	return in.SharedCapacity()
}

// whyRefused gives no figure of other pods, which may be another tenant's.
func whyRefused(in *policy.Input, pod *metrics.PodSample, granted []*metrics.PodSample) string {
	requested := pod.Request
	for _, other := range granted {
		requested += other.Request
	}
	most := plan.RealtimePercent.Of(pool(in))
	switch {
	case pod.Removed:
		return "it has been deleted"
	case pod.Sandboxed():
		return pod.SandboxReason()
	case pod.Request <= pod.Overhead.CPU:
		return "it requests no CPU, and priority holds only within a request"
	case in.CPUSets.HeldByKubelet(pod.Key) > 0:
		return "the kubelet has given it CPUs of its own"
	case requested > most:
		const format = "the requests of the node's realtime pods would exceed %v, which is %v of its shared CPUs"
		return fmt.Sprintf(format, most, plan.RealtimePercent)
	case len(granted) == mostPods:
		return fmt.Sprintf("its node already has %d realtime pods, which is the most", mostPods)
	case !fitBudget(in, append(slices.Clip(granted), pod)):
		return "the kernel's real-time budget (cpu.rt_runtime_us) is too small for its containers beside the others"
	}
	return ""
}

func settings(in *policy.Input, granted []*metrics.PodSample) []plan.Setting {
	budgets, settings := divideBudget(in, granted)
	for _, pod := range granted {
		for _, c := range pod.Running {
			priority := plan.Priority{
				Request: pod.Request, Pool: pool(in), Budget: budgets[c.Cgroup],
				ShortSlices: in.Settings.CPU.QoS.Enabled && in.Settings.CPU.QoS.ShortSlices,
			}
			settings = append(settings, plan.Setting{
				Cgroup: c.Cgroup, Value: priority.Value(), Owner: pod.Owner.WithContainer(c.Name),
				Reason: plan.Reason{Rule: "a realtime pod has strict priority within its CPU request"},
			})
		}
	}
	return settings
}
