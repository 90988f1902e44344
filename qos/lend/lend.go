// Package lend offers batch pods what everything else is not expected to need. See docs/jobs/lending.md.
package lend

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// Each change of an offer is a write to the Node, which the whole cluster watches. A change of under
	// smallMove of the node's capacity is never made. Only a fall of over largeMove comes sooner than
	// offerInterval after the last change.
	smallMove, largeMove = 0.01, 0.05
	offerInterval        = time.Minute
	// preemptorBindTime is how long the scheduler has to bind a preemptor, once its victims are gone.
	preemptorBindTime = time.Minute
)

// Inputs is what the policy needs from others.
type Inputs struct {
	// ReservedCache is the page cache of a service that is not batch work's to take.
	ReservedCache func(*metrics.PodSample, api.Settings) api.Bytes
	// EvictionsOngoing reports whether a pod admitted now might be the next to be evicted.
	EvictionsOngoing func(time.Time, api.EvictionSettings) bool
	// EvictedRecently reports whether the node has had to evict in the last minutes.
	EvictedRecently func(time.Time) bool
}

// Policy holds the history of all work that is not batch, and the offer.
type Policy struct {
	inputs    Inputs
	demand    demand
	offered   workload.Amount
	borrowed  workload.Amount
	changedAt time.Time
	// preemptedAt is when a borrower that the scheduler has preempted was last seen.
	preemptedAt time.Time
}

// New resumes from the history that Peaks returned.
func New(peaks []metrics.Peak, inputs Inputs) *Policy {
	return &Policy{inputs: inputs, demand: demand{forecast: metrics.ResumeForecast(peaks)}}
}

// Peaks returns the history to resume from.
func (p *Policy) Peaks() []metrics.Peak { return p.demand.forecast.Peaks() }

// Info declares the policy. It has no Enabled: the history is kept while lending is off, to be ready
// when it is turned on.
func (p *Policy) Info() policy.Info {
	return policy.Info{
		Name:        api.FeatureLending,
		Pace:        policy.EverySecond,
		OnAgentExit: policy.Keep,
		Gauges: []policy.Gauge{{
			Name:  "headroom_lent_cpu_cores",
			Help:  "CPU on offer to batch pods.",
			Value: func(r policy.Result) float64 { return float64(r.Offer.Advertised().CPU) / 1000 },
		}, {
			Name:  "headroom_lent_memory_bytes",
			Help:  "Memory on offer to batch pods.",
			Value: func(r policy.Result) float64 { return float64(r.Offer.Advertised().Memory) },
		}, {
			Name:  "headroom_borrowed_cpu_cores",
			Help:  "What the node's pods request of the lent CPU.",
			Value: func(policy.Result) float64 { return float64(p.borrowed.CPU) / 1000 },
		}, {
			Name:  "headroom_borrowed_memory_bytes",
			Help:  "What the node's pods request of the lent memory.",
			Value: func(policy.Result) float64 { return float64(p.borrowed.Memory) },
		}},
	}
}

// Decide makes the node's offer.
func (p *Policy) Decide(in *policy.Input) policy.Result {
	p.demand = p.demand.step(in.Snapshot, in.Settings, p.inputs.ReservedCache)
	p.borrowed = sumBorrowed(in.Pods).bound
	if slices.ContainsFunc(in.Pods, isPreemptedBorrower) {
		p.preemptedAt = in.Time
	}
	offer := &plan.Offer{KeepAdvertised: in.Time.Sub(p.preemptedAt) < preemptorBindTime}
	result := policy.Result{State: api.StateActive}
	switch _, ready := p.demand.forecast.Peak(); {
	case !in.Settings.Lending.Enabled:
		result = policy.Off("lending.enabled")
		offer.Withdrawn = true
	case in.Settings.Mode == api.ModeDrain:
		result = policy.Result{State: api.StateOff, Reason: drainReason(in.Pods)}
		offer.Withdrawn = true
	case p.demand.unreadSeconds > maxUnreadSeconds:
		result.State = api.StateFailing
		result.Reason = "the node's use is unknown, so nothing more is lent"
	case p.demand.unreadSeconds > 0 && !p.demand.seen:
		// The first tick has no rates, so the last agent's offer is kept.
		return policy.Result{State: api.StateActive, Reason: "measuring the node"}
	case !ready:
		result.Reason = "measuring the node's first minute"
	default:
		return policy.Result{State: api.StateActive, Reason: p.fill(in, offer), Offer: offer}
	}
	p.offered = workload.Amount{}
	p.changedAt = time.Time{}
	offer.Reason.Rule = result.Reason
	result.Offer = offer
	return result
}

func drainReason(pods []metrics.PodSample) string {
	left := 0
	for i := range pods {
		if pods[i].Borrowed != (workload.Amount{}) {
			left++
		}
	}
	return fmt.Sprintf("the mode is drain; pods left on lent capacity: %d", left)
}

func isPreemptedBorrower(pod metrics.PodSample) bool {
	return pod.Preempted && pod.Borrowed != workload.Amount{}
}

// fill works out an offer, and describes it.
func (p *Policy) fill(in *policy.Input, o *plan.Offer) string {
	config := in.Settings.Lending
	cpuShare, memoryShare := thresholds(in.Settings)
	predicted, unused := p.demand.expected(in, config.CPU.Rule)
	o.CPU = newSum(config.CPU.Rule, cpuSupply(in), cpuShare, predicted.CPU, unused.CPU, p.demand.system.CPU)
	predicted, unused = p.demand.expected(in, config.Memory.Rule)
	memory := memorySupply(in.Snapshot)
	o.Memory = newSum(config.Memory.Rule, memory, memoryShare, predicted.Memory, unused.Memory, p.demand.system.Memory)

	borrowed := sumBorrowed(in.Pods)
	p.moveOffer(in, o, borrowed)
	o.Amount = p.offered
	o.Reason = plan.Reason{
		Rule:      "the node lends what other work is not expected to need",
		Measured:  fmt.Sprintf("other work is expected to need %v and %s", o.CPU.Needed(), o.Memory.Needed().Mi()),
		Threshold: fmt.Sprintf("%v of %v and %v of %s", cpuShare, o.CPU.Capacity, memoryShare, o.Memory.Capacity.Mi()),
	}
	summary := fmt.Sprintf("the node lends %v and %s", p.offered.CPU, p.offered.Memory.Mi())
	if config.Memory.Rule == api.LendByPeak && !p.demand.forecast.KnowsADay() {
		summary += "; requested memory is not lent until it has seen a day's peak"
	}
	if p.inputs.EvictionsOngoing(in.Time, in.Settings.Eviction) {
		summary = "nothing more is lent during evictions"
		o.Amount = workload.Amount{}
		o.Reason = plan.Reason{Rule: summary}
	}
	o.CPU.Requested = borrowed.bound.CPU
	o.CPU.Offered = max(o.Amount.CPU, borrowed.bound.CPU)
	o.Memory.Requested = borrowed.bound.Memory
	o.Memory.Offered = max(o.Amount.Memory, borrowed.bound.Memory)
	return summary
}

// thresholds says how full lending may make the node. It stays below the point
// at which batch work would be suppressed or evicted.
func thresholds(settings api.Settings) (cpu, memory api.Percent) {
	config := settings.Lending
	cpu = cmp.Or(config.CPU.ThresholdPercent, defaultCPUShare(config.CPU.Rule))
	if suppress := settings.CPU.Suppress; suppress.Enabled {
		cpu = min(cpu, suppress.ThresholdPercent)
	}
	memory = cmp.Or(config.Memory.ThresholdPercent, defaultMemoryShare(config.Memory.Rule))
	if eviction := settings.Eviction; eviction.Enabled && eviction.Memory.Enabled {
		memory = min(memory, eviction.Memory.ThresholdPercent-eviction.Memory.ReliefPercent)
	}
	return cpu, memory
}

// moveOffer takes the offer towards what is lendable, when that is worth a write to the Node.
func (p *Policy) moveOffer(in *policy.Input, o *plan.Offer, borrowed borrowed) {
	// The scheduler counts a removed pod's resources as free, though its processes still use them.
	target := workload.Amount{CPU: o.CPU.Lendable, Memory: o.Memory.Lendable}.Less(borrowed.removed)
	due := in.Time.Sub(p.changedAt) >= offerInterval || in.SettingsChanged || borrowed.removed != workload.Amount{}
	// The calculation does not see batch work that is over its requests, or has none.
	// An eviction shows that there is some.
	if p.inputs.EvictedRecently(in.Time) && len(in.MemoryScopes) > 0 {
		eviction := in.Settings.Eviction.Memory
		_, room := in.TightestScope(eviction.ThresholdPercent - eviction.ReliefPercent)
		most := borrowed.staying.Memory + max(0, room)/mebibyte*mebibyte
		target.Memory = min(target.Memory, most)
		due = due || p.offered.Memory > most
	}
	next := workload.Amount{
		CPU:    nextOffer(o.CPU.Capacity, p.offered.CPU, target.CPU, due),
		Memory: nextOffer(o.Memory.Capacity, p.offered.Memory, target.Memory, due),
	}
	if next != p.offered {
		p.offered = next
		p.changedAt = in.Time
	}
}

// borrowed sums pods' requests of the lent resources. bound is for the pods that the API shows, staying for
// those of them that are not terminating, and removed for those whose processes have outlived their Pod.
type borrowed struct{ bound, staying, removed workload.Amount }

func sumBorrowed(pods []metrics.PodSample) (b borrowed) {
	for i := range pods {
		pod := &pods[i]
		if pod.Removed {
			b.removed = b.removed.Plus(pod.Borrowed)
			continue
		}
		b.bound = b.bound.Plus(pod.Borrowed)
		if pod.EndsBy.IsZero() {
			b.staying = b.staying.Plus(pod.Borrowed)
		}
	}
	return b
}

// defaultCPUShare, like defaultMemoryShare, is lower for the usage rule, which does not see peaks.
func defaultCPUShare(rule api.LendingRule) api.Percent {
	if rule == api.LendByUsage {
		return 60
	}
	return 95
}

func defaultMemoryShare(rule api.LendingRule) api.Percent {
	if rule == api.LendByUsage {
		return 60
	}
	return 80
}
