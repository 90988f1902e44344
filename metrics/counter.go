package metrics

import (
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
)

// counter turns a cumulative time into its growth between readings.
type counter struct {
	total Maybe[time.Duration]
	at    time.Time
}

// growth is a counter's increase over a span of time. It is absent after a missing reading, and when the total
// has dropped, as it does when a cgroup is recreated.
type growth struct {
	by   Maybe[time.Duration]
	span time.Duration
}

func (c *counter) advance(total Maybe[time.Duration], now time.Time) (g growth) {
	if total.OK && c.total.OK && total.Value >= c.total.Value && now.After(c.at) {
		g = growth{Some(total.Value - c.total.Value), now.Sub(c.at)}
	}
	c.total = total
	c.at = now
	return g
}

func (g growth) millicores() Maybe[api.Millicores] {
	if !g.by.OK {
		return Maybe[api.Millicores]{}
	}
	return Some(api.Millicores(1000 * float64(g.by.Value) / float64(g.span)))
}

func (g growth) percent() Maybe[api.Percent] {
	rate := g.millicores()
	return Maybe[api.Percent]{min(100, api.Percent(rate.Value/10)), rate.OK}
}

// tickCounter follows one total over two spans: since the last full tick, and since the last tick of either kind.
type tickCounter struct{ second, recent counter }

// advance returns the growth over both spans. second is absent on a fast tick.
func (c *tickCounter) advance(total Maybe[time.Duration], now time.Time, full bool) (second, recent growth) {
	if full {
		second = c.second.advance(total, now)
	}
	return second, c.recent.advance(total, now)
}

// throttle follows a cgroup's quota periods.
type throttle struct {
	seen           bool
	second, recent cgroup.Throttling
}

// advance returns the share of periods that were throttled since the last full tick,
// and whether any was since the last tick of either kind.
func (t *throttle) advance(group *cgroup.Group, full bool) (share Maybe[api.Percent], recently bool) {
	current, err := group.Throttling()
	if err != nil {
		t.seen = false
		return share, false
	}
	if t.seen && current.Periods >= t.second.Periods {
		recently = current.Throttled > t.recent.Throttled
		throttled := current.Throttled - t.second.Throttled
		periods := max(1, current.Periods-t.second.Periods)
		share = Some(api.Percent(min(100, 100*float64(throttled)/float64(periods))))
	}
	if full || !t.seen {
		t.second = current
	}
	t.recent = current
	t.seen = true
	return share, recently
}
