package realtime

import (
	"time"

	"github.com/headroom-dev/headroom/api"
)

const (
	// A pod can save up its request for savedSpan, or leastAllowance if that is more, which an exec probe fits into.
	savedSpan      = 500 * time.Millisecond
	leastAllowance = 100 * time.Millisecond

	// Priority is lost for at least firstPenalty, and twice as long if it was last regained within forgiveAfter.
	firstPenalty, longestPenalty = time.Second, 32 * time.Second
	forgiveAfter                 = time.Minute
)

// credit is CPU time that is earned at a rate, and spent by use.
type credit struct {
	rate       api.Millicores
	left, most time.Duration
}

func creditFor(request api.Millicores) credit {
	allowance := max(leastAllowance, request.Over(savedSpan))
	return credit{rate: request, left: allowance, most: allowance}
}

// charge reports whether the credit has covered the use. It keeps no debt.
func (c *credit) charge(span, used time.Duration) bool {
	left := c.left + c.rate.Over(span) - used
	c.left = min(max(0, left), c.most)
	return left >= 0
}

// replace keeps what is left, so that a change of the terms earns nothing.
func (c *credit) replace(next credit) {
	if c.most > 0 {
		next.left = min(c.left, next.most)
	}
	*c = next
}

// estimate finds the request that a pod's use needs, by keeping the credit of a range of requests.
type estimate []credit

func newEstimate(most api.Millicores) (e estimate) {
	const step api.Millicores = 10
	for request := step; request < most; request += step * api.Millicores(1+int(request)/100) {
		e = append(e, creditFor(request))
	}
	return append(e, creditFor(most))
}

// charge returns the least request above all that have run out. If the largest has, it is more than that.
func (e estimate) charge(span, used time.Duration) api.Millicores {
	needed := e[0].rate
	for i := range e {
		if !e[i].charge(span, used) {
			needed = max(e[i].rate+1, e[min(i+1, len(e)-1)].rate)
		}
	}
	return needed
}

// window sums the use of the last second, which is how the kernel's budget is counted.
type window struct {
	intervals  []interval
	span, used time.Duration
}

type interval struct{ span, used time.Duration }

func (w *window) add(span, used time.Duration) {
	w.intervals = append(w.intervals, interval{span, used})
	w.span += span
	w.used += used
	for w.span-w.intervals[0].span >= time.Second {
		w.span -= w.intervals[0].span
		w.used -= w.intervals[0].used
		w.intervals = w.intervals[1:]
	}
}

// penalty is the time for which priority is taken away. Its moments count from the guard's start.
type penalty struct {
	active                    bool
	length, until, regainedAt time.Duration
}

func (p *penalty) start(now time.Duration) {
	if p.active {
		return
	}
	if p.length > 0 && now-p.regainedAt < forgiveAfter {
		p.length = min(2*p.length, longestPenalty)
	} else {
		p.length = firstPenalty
	}
	p.active = true
	p.until = now + p.length
}

// endIfDue is for when priority has been earned again.
func (p *penalty) endIfDue(now time.Duration) {
	if p.active && now >= p.until {
		p.active = false
		p.regainedAt = now
	}
}
