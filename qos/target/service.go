package target

import (
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// A target allows some slow requests: 1% of them for a p99. These constants are parts of that allowance.
const (
	// Slow requests beyond aim add up, and batch work is cut once that excess is excessLimit of a window's allowance.
	// So the cut comes before the window has missed the target.
	aim, excessLimit = 0.6, 0.25
	// Limits grow while there is no excess, and the last calmSeconds are under calm.
	calm = 0.5
)

const (
	// window is the time over which a target counts as met or missed.
	window      = 10 * time.Second
	calmSeconds = 3
	// leastSlow, in requests, keeps a quiet service's odd slow request from causing a cut.
	leastSlow = 3
	// A cut takes settleTime to show in the readings.
	settleTime = 2 * time.Second
	// One stall spoils every window that holds it. So limits that have helped get patience to meet the target.
	patience = 3 * window

	// Limits grow by growthStep of batch work's use each second. Once the service's load is under fallenLoad of what
	// it was at the last cut, what was learned no longer holds, and they grow by fastStep.
	growthStep, fastStep, fallenLoad = 0.04, 0.1, 0.7
	// The back-off doubles after each cut that did not help. Where the limits had helped until then, the trouble may
	// soon pass, so it starts at briefBackoff.
	briefBackoff, firstBackoff, longestBackoff = window, time.Minute, time.Hour
)

// service steers batch work for one target.
type service struct {
	pod    workload.Owner
	target *api.LatencyTarget
	// readings covers the last window.
	readings []reading
	// lag is how much longer than a second the last one covers, and so how much later a change shows in them.
	lag time.Duration
	// lastLoad is that of the last one that had requests.
	lastLoad float64
	// excess is of slow requests. It is a part of its limit, so that it keeps its weight when the load changes.
	excess float64
	state  plan.TargetState

	levers [leverCount]lever
	// growing is the lever whose turn it is. One grows at a time, so that trouble shows which resource it comes from.
	growing int
	grew    bool
	// cutAt, loadAtCut and reason are of the last cut. flooredAt is since when every lever has been at its floor.
	cutAt, flooredAt time.Time
	loadAtCut        float64
	reason           plan.Reason
	// metAt is when the limits last met the target.
	metAt time.Time

	backoff policy.Backoff
}

func (s *service) limiting() bool {
	return slices.ContainsFunc(s.levers[:], func(l lever) bool { return l.on() })
}

// step takes a second's reading. stealShare is that of the requests which the hypervisor may have slowed.
func (s *service) step(now time.Time, latency metrics.Latency, stealShare api.Percent, use, floor amounts) {
	s.readings = slices.DeleteFunc(s.readings, func(r reading) bool { return now.Sub(r.at) >= window })
	if latency.Span == 0 && !latency.Stalled {
		return
	}
	s.record(now, latency, stealShare)
	if s.state == plan.TargetHeld && !s.missed() {
		s.metAt = now
		s.backoff.Reset()
	}
	if now.Sub(s.cutAt) < settleTime+s.lag {
		s.excess = 0
		return
	}

	inDanger := s.excess >= 1
	switch {
	case s.limiting() && s.missesAtFloor(now):
		s.giveUp(now, use)
	case s.state == plan.TargetTrying:
		s.judgeTry(now)
	case inDanger && s.grewLately(now):
		s.takeBack(now, use)
	case inDanger && s.limiting():
		s.cutAll(now, use, floor)
	case inDanger && !s.backoff.Active(now):
		s.try(now, use, floor)
	case s.limiting():
		s.grow(now)
	default:
		s.watch(now, use, floor)
	}
}

// watch names the state while batch work has no limit.
func (s *service) watch(now time.Time, use, floor amounts) {
	var levers [leverCount]lever
	engage(&levers, use, floor)
	switch {
	case !s.missed():
		s.state = plan.TargetMet
	case levers == [leverCount]lever{}:
		s.state = plan.TargetNotBatch
	case s.state != plan.TargetNotBatch || !s.backoff.Active(now):
		s.state = plan.TargetMissed
	}
}

func engage(levers *[leverCount]lever, use, floor amounts) {
	for i := range levers {
		levers[i].engage(use[i], floor[i])
	}
}

// try cuts batch work to its floors, which shows within seconds whether it is the cause.
func (s *service) try(now time.Time, use, floor amounts) {
	engage(&s.levers, use, floor)
	if !s.limiting() {
		s.watch(now, use, floor)
		return
	}
	s.state = plan.TargetTrying
	s.flooredAt = now
	s.noteCut(now)
}

func (s *service) judgeTry(now time.Time) {
	settled := s.cutAt.Add(settleTime + s.lag)
	if s.levers[disk].on() && now.Sub(s.cutAt) >= window {
		// By now only the end of the backlog counts.
		settled = now.Add(-calmSeconds * time.Second)
		s.excess = 0
	}
	if now.Sub(settled) >= calmSeconds*time.Second && s.usedSince(settled) <= 1 {
		s.state = plan.TargetHeld
		s.metAt = now
	}
}

// grewLately reports whether one lever's growth is the last thing that changed.
func (s *service) grewLately(now time.Time) bool {
	l := &s.levers[s.growing]
	return s.grew && (l.on() || l.liftedWithin(probation, now))
}

// takeBack cuts the lever that grew. A disk or a link may do no harm until its limit is lifted, and then that returns.
func (s *service) takeBack(now time.Time, use amounts) {
	l := &s.levers[s.growing]
	if !l.on() {
		l.rescale(use[s.growing])
	}
	hold := firstHold
	if s.usedSince(time.Time{}) > 1 {
		hold = lateHold
	}
	l.cut(now, hold)
	s.noteFurtherCut(now)
}

func (s *service) cutAll(now time.Time, use, floor amounts) {
	for i := range s.levers {
		if l := &s.levers[i]; l.on() {
			l.cut(now, firstHold)
		}
	}
	engage(&s.levers, use, floor)
	s.noteFurtherCut(now)
}

func (s *service) noteFurtherCut(now time.Time) {
	aboveFloor := func(l lever) bool { return l.on() && l.share > 0 }
	if s.flooredAt.IsZero() && !slices.ContainsFunc(s.levers[:], aboveFloor) {
		s.flooredAt = now
	}
	s.state = plan.TargetHeld
	s.noteCut(now)
}

func (s *service) noteCut(now time.Time) {
	recent := s.since(now.Add(-calmSeconds * time.Second))
	latency := recent.histogram.Percentile(s.target.Percentile).Round(10 * time.Microsecond)
	s.reason = plan.Reason{
		Rule:      "a service was about to miss its latency target",
		Pod:       s.pod,
		Measured:  fmt.Sprintf("had a p%g of %v", float64(s.target.Percentile), latency),
		Threshold: s.target.Target.String(),
	}
	if recent.stalled {
		s.reason.Measured = "answered no request"
	}
	s.cutAt = now
	// One cut at a much lower load may be noise, so it takes a few for that load to count as the one in danger.
	load := s.load(now.Add(-calmSeconds * time.Second))
	s.loadAtCut = max(load, math.Sqrt(load*s.loadAtCut))
	s.excess = 0
	s.grew = false
}

func (s *service) missesAtFloor(now time.Time) bool {
	if s.flooredAt.IsZero() || now.Sub(s.flooredAt) < window+s.lag {
		return false
	}
	if s.state == plan.TargetTrying && s.levers[disk].on() {
		// A service that has stalled on a disk needs many seconds to work off its backlog.
		return now.Sub(s.flooredAt) >= patience
	}
	if s.state == plan.TargetTrying {
		return s.usedSince(s.flooredAt.Add(settleTime+s.lag)) > 1
	}
	// Steal time is not discounted here, or a busy hypervisor would keep batch work at its floor.
	return now.Sub(s.metAt) >= patience
}

// giveUp lifts limits that do not bring the pod within its target.
func (s *service) giveUp(now time.Time, use amounts) {
	const overLimit = 1.4
	leastBackoff := firstBackoff
	if s.state == plan.TargetHeld {
		leastBackoff = briefBackoff
	}
	// If no limit has had an effect, as in observe mode, nothing has been shown.
	s.state = plan.TargetMissed
	for i := range s.levers {
		if l := &s.levers[i]; l.on() && use[i] <= overLimit*l.limit() {
			s.state = plan.TargetNotBatch
		}
	}
	s.abandon(now, leastBackoff)
}

// abandon lifts the limits, if there are any, and backs off before the next try.
func (s *service) abandon(now time.Time, leastBackoff time.Duration) {
	if !s.limiting() {
		return
	}
	s.levers = [leverCount]lever{}
	s.flooredAt = time.Time{}
	s.excess = 0
	s.backoff.Start(now, leastBackoff, longestBackoff)
}

func (s *service) grow(now time.Time) {
	recent := now.Add(-calmSeconds * time.Second)
	hasFallen := s.load(recent) < fallenLoad*s.loadAtCut
	isCalm := s.usedSince(recent) <= calm
	hasNoExcess := s.excess == 0
	mayGrow := isCalm && hasNoExcess
	if hasFallen {
		mayGrow = isCalm || hasNoExcess
	}
	if !mayGrow {
		return
	}
	// The next lever waits until the lifting of this one has shown its effect.
	if s.levers[s.growing].liftedWithin(settleTime+s.lag+calmSeconds*time.Second, now) {
		return
	}
	step := growthStep
	if hasFallen {
		step = fastStep * (1 + s.lag.Seconds())
		for i := range s.levers {
			s.levers[i].ceilingHold = policy.Backoff{}
		}
	}
	for range leverCount {
		if s.levers[s.growing].grow(step, now) {
			s.grew = true
			s.flooredAt = time.Time{}
			break
		}
		s.growing = (s.growing + 1) % leverCount
	}
	if !s.limiting() {
		s.state = plan.TargetMet
	}
}
