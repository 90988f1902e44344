package networkqos

import (
	"fmt"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/iobudget"
	"github.com/headroom-dev/headroom/qos/policy"
)

const (
	// Batch work is a suspect from suspectRate and suspectShare of the link's traffic. A direction that carries under
	// quieterShare of the other's traffic has only its acknowledgements.
	suspectRate                = 5 * plan.MbitPerSecond
	suspectShare, quieterShare = 0.2, 0.25
	// leastStated is the part of a stated link rate that batch work always gets.
	leastStated = 0.1
	// lossDelay is about what a lost packet costs its request: Linux waits at least this long for an acknowledgement.
	lossDelay = 200 * time.Millisecond
	// leastShare keeps every pod's connections alive.
	leastShare = plan.MbitPerSecond
	// driftTicks is the time between checks of a limit, each of which takes a lock that all pods' networks share.
	driftTicks = 10
)

// safeLoad is the share of the link that all pods together may use. An inbound limit is behind the link, so it must
// leave room for the senders' bursts.
func safeLoad(direction plan.Direction) plan.Rate {
	return plan.EachWay[plan.Rate]{plan.Inbound: 0.8, plan.Outbound: 0.9}[direction]
}

// way is one direction of the link.
type way struct {
	budget iobudget.Budget
	// stated is what network.qos.linkRate leaves for batch work, or zero.
	stated plan.Rate
	// forTarget is what latency targets allow, or zero.
	forTarget    plan.Rate
	targetReason plan.Reason
	// limit is the lowest of the three, as last applied.
	limit  plan.Rate
	shares iobudget.Shares
}

func (w *way) resume(saved iobudget.Saved, now time.Time) { w.budget = iobudget.Resume(saved, now) }

// readings gives both directions the same symptoms, since a round trip does not say where it was delayed.
func readings(in *policy.Input, batch []*metrics.PodSample) (each plan.EachWay[iobudget.Reading]) {
	var symptoms []iobudget.Symptom
	for i := range in.Pods {
		if pod := &in.Pods[i]; pod.Network.RoundTrips.Mean > 0 {
			symptoms = append(symptoms, symptomOf(pod))
		}
	}
	for _, direction := range plan.Directions() {
		r := iobudget.Reading{
			Time: in.Time, Total: in.Link[direction].Value, SafeLoad: safeLoad(direction),
			Symptoms: symptoms, Tolerance: milliseconds(in.Settings.Network.QoS.Delay),
		}
		for _, pod := range batch {
			r.Batch += onLink(pod, direction)
		}
		// The rest has stayed on the node.
		r.Batch = min(r.Batch, r.Total)
		isAcknowledgements := r.Total < quieterShare*in.Link[direction.Opposite()].Value
		r.Suspect = r.Batch >= max(suspectRate, suspectShare*r.Total) && !isAcknowledgements
		each[direction] = r
	}
	return each
}

// onLink allows for the inbound packets that a limit has dropped, which have crossed the link too.
func onLink(pod *metrics.PodSample, direction plan.Direction) plan.Rate {
	const mostDropped = 1.25
	passed := pod.Network.OffNode[direction]
	if direction == plan.Outbound {
		return passed
	}
	return max(passed, min(pod.NetworkUse[direction].Value, mostDropped*passed))
}

// symptomOf prefers the pings. The two measures have different usual levels, so each is learned apart.
func symptomOf(pod *metrics.PodSample) iobudget.Symptom {
	trips := pod.Network.RoundTrips
	symptom := iobudget.Symptom{
		ID: string(pod.Owner.UID), Name: pod.Owner.PodName(), Level: milliseconds(trips.Mean),
		Use: pod.NetworkUse[plan.Inbound].Value + pod.NetworkUse[plan.Outbound].Value,
	}
	if trips.Queue.OK {
		symptom.ID += " pings"
		symptom.Level = milliseconds(trips.Queue.Value)
	}
	symptom.Level += milliseconds(lossDelay) * iobudget.Level(trips.Retransmitted) / 100
	return symptom
}

func milliseconds(d time.Duration) iobudget.Level { return iobudget.Level(d.Seconds() * 1000) }

func (w *way) step(r iobudget.Reading, settings api.NetworkQoSSettings) {
	w.budget.Step(r)
	w.stated = 0
	if link := plan.Rate(settings.LinkRate) / 8; link > 0 && w.budget.Shared(r.Time) {
		w.stated = max(r.SafeLoad*link-(r.Total-r.Batch), leastStated*link)
	}
}

func (w *way) settings(
	in *policy.Input, direction plan.Direction, pods []*metrics.PodSample, tick int,
) (settings []plan.Setting) {
	var reason plan.Reason
	w.limit, reason = w.current(in.Time)
	if w.forTarget > 0 && w.budget.Shared(in.Time) && (w.limit == 0 || w.forTarget < w.limit) {
		w.limit = w.forTarget
		reason = w.targetReason
	}
	if w.limit == 0 || len(pods) == 0 {
		w.limit = 0
		w.shares = nil
		return nil
	}
	var uses []iobudget.Use
	for _, pod := range pods {
		uses = append(uses, iobudget.Use{User: iobudget.User{UID: pod.Owner.UID}, Rate: pod.Network.OffNode[direction]})
	}
	w.shares = w.shares.Divide(w.limit, leastShare, uses)
	for i, pod := range pods {
		setting := plan.Setting{
			Cgroup: pod.Cgroup, Owner: pod.Owner, Reason: reason,
			Value:          plan.NetworkLimit(direction, w.shares[uses[i].User]),
			SkipDriftCheck: pod.Network.Limited[direction] && (tick+i)%driftTicks != 0,
		}
		if uses[i].Rate < leastShare {
			setting.EventLevel = plan.NoEvents
		}
		settings = append(settings, setting)
	}
	return settings
}

func (w *way) current(now time.Time) (plan.Rate, plan.Reason) {
	learned := w.budget.Limit(now)
	if learned.Rate == 0 || w.stated > 0 && w.stated < learned.Rate {
		return w.stated, plan.Reason{Rule: "this is the pod's share of what is left of network.qos.linkRate"}
	}
	cause := learned.Cause
	return learned.Rate, plan.Reason{
		Rule:      fmt.Sprintf("a service's packets were delayed; %s", learned.Stage),
		Pod:       cause.Pod(),
		Measured:  fmt.Sprintf("had a delay of %.1f ms, and usually %.1f ms", cause.Level, cause.Usual),
		Threshold: fmt.Sprintf("%.1f ms more", cause.Tolerance),
	}
}
