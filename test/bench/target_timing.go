package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

// served returns the requests since its last call.
func (s steered) served() metrics.Latency {
	snapshot := s.sampler.Sample(time.Now(), []*workload.Pod{s.watched}, workload.Amount{}, true)
	return snapshot.Latencies[s.watched.Owner.UID]
}

// servedInWindow reads once a second, as the agent does, since a busy server is timed only at every other reading.
func (s steered) servedInWindow() (requests metrics.Histogram, err error) {
	problem := s.served().Problem
	for range int(span.Seconds()) {
		time.Sleep(time.Second)
		second := s.served()
		requests = requests.Plus(second.Histogram)
		problem = cmp.Or(second.Problem, problem)
	}
	switch {
	case requests.Count() >= 0.45*float64(s.rate)*span.Seconds():
		return requests, nil
	case problem != "":
		return nil, untimedError(problem)
	}
	return nil, fmt.Errorf("only %.0f requests were timed", requests.Count())
}

// untimedError is the programs' own reason for giving no figure. That is a missed target, and no fault of the run.
type untimedError string

func (e untimedError) Error() string { return string(e) }

// metered has the node's use while measure runs.
func (s steered) metered(measure func()) (w window, err error) {
	before, beforeErr := s.readMeters(s.pair)
	measure()
	after, err := s.readMeters(s.pair)
	if err := cmp.Or(beforeErr, err); err != nil {
		return w, err
	}
	w.batch, w.busy, w.stolen = after.since(before)
	return w, nil
}

func (s steered) window() (window, error) {
	var requests metrics.Histogram
	var requestsErr error
	w, err := s.metered(func() { requests, requestsErr = s.servedInWindow() })
	w.p99 = requests.Percentile(99)
	return w, cmp.Or(err, requestsErr)
}

// windows measures consecutive ones, and returns their p99s with batch work's mean CPU.
func (s steered) windows(
	ctx context.Context, name string, count int,
) (all windowP99s, batch api.Millicores, err error) {
	// The first reading starts the timing, and the second finds the port.
	for range 2 {
		s.served()
		time.Sleep(100 * time.Millisecond)
	}
	for i := range count {
		w, err := retake(s.window)
		report, reportErr := s.node.Report(ctx)
		if err := cmp.Or(err, reportErr); err != nil {
			return nil, 0, err
		}
		progress("%s %s %d/%d  %v (%v) %s", s.name, name, i+1, count, w, w.p99, steeringIn(report.Status))
		all = append(all, w.p99)
		batch += w.batch / api.Millicores(count)
	}
	return all, batch, nil
}

// windowsInTurns returns some windows under each condition. They are made of random turns of a second, so the machine's
// drift is the same for all.
func (s steered) windowsInTurns(count int, conditions ...func() error) ([]windowP99s, error) {
	const settle = 150 * time.Millisecond
	all := make([]windowP99s, len(conditions))
	for range count {
		requests := make([]metrics.Histogram, len(conditions))
		var problem string
		for range int(span.Seconds()) {
			for _, i := range rand.Perm(len(conditions)) {
				if err := conditions[i](); err != nil {
					return nil, err
				}
				time.Sleep(settle)
				second, err := s.servedInTurn()
				if err != nil {
					return nil, err
				}
				requests[i] = requests[i].Plus(second.Histogram)
				problem = cmp.Or(second.Problem, problem)
			}
		}
		for i, window := range requests {
			if window.Count() == 0 {
				return nil, untimedError(cmp.Or(problem, "no request was timed"))
			}
			all[i] = append(all[i], window.Percentile(99))
		}
	}
	return all, nil
}

// servedInTurn takes a second again if the hypervisor withheld CPU.
func (s steered) servedInTurn() (requests metrics.Latency, err error) {
	oneSecond := func() {
		s.served()
		time.Sleep(time.Second)
		requests = s.served()
	}
	_, err = retake(func() (window, error) { return s.metered(oneSecond) })
	return requests, err
}
