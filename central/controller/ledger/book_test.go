package ledger

import (
	"fmt"
	"math/rand/v2"
	"testing"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
)

func total(l *api.Ledger) (sum api.UsageTotals) {
	for _, day := range l.Status.Days {
		sum = sum.Plus(day.UsageTotals)
	}
	return sum
}

// Nodes come and go, their reports vanish for a while or fall back a little, and the controller restarts.
func TestNothingIsCountedTwiceOrLost(t *testing.T) {
	for seed := range uint64(20) {
		random := rand.New(rand.NewPCG(seed, 0))
		now := time.Unix(1_800_000_000, 0)
		ledger, readings := new(api.Ledger), NewReadings()
		counters := make([]api.UsageCounter, 5)
		var used int64
		report := func(node int, c api.UsageCounter) {
			readings.report(fmt.Sprint(node), map[string]api.UsageCounter{"ci": c}, now)
		}
		flush := func() {
			booked := readings.of("ci")
			book(ledger, booked, now)
			readings.dropBooked("ci", booked)
		}
		for step := range 2000 {
			now = now.Add(time.Minute)
			node := random.IntN(len(counters))
			c := &counters[node]
			if c.ID == "" || random.IntN(50) == 0 {
				*c = api.UsageCounter{ID: fmt.Sprint(step), Since: now.Unix()}
			}
			c.CPUMilliseconds += 1000
			used += 1000
			report(node, *c)
			flush()
			switch behind := *c; random.IntN(20) {
			case 0:
				readings.report(fmt.Sprint(node), nil, now)
			case 1:
				behind.CPUMilliseconds -= 500
				report(node, behind)
			case 2:
				readings = NewReadings()
				for node, c := range counters {
					report(node, c)
				}
			}
			flush()
		}
		if got := total(ledger).CPUMilliseconds; got != used || len(ledger.Counted) > 15 {
			t.Errorf("seed %d: it has %d of %d, and %d counters", seed, got, used, len(ledger.Counted))
		}
	}
}

func TestANodeThatReturnsLateAddsOnlyWhatIsNew(t *testing.T) {
	now := time.Unix(1_800_000_000, 0)
	ledger := new(api.Ledger)
	evicted := func(count int64) map[string]reading {
		c := api.UsageCounter{ID: "a", Since: 1_700_000_000, UsageTotals: api.UsageTotals{Evictions: count}}
		c.LastEvictions = make([]api.PodEviction, count)
		for i := range c.LastEvictions {
			c.LastEvictions[i].Time = metav1.NewTime(now)
		}
		return map[string]reading{"a": {UsageCounter: c, at: now}}
	}
	for _, readings := range []map[string]reading{evicted(2), evicted(3), nil, nil, evicted(3), evicted(4)} {
		now = now.Add(2 * missingFor)
		book(ledger, readings, now)
	}
	if total(ledger).Evictions != 4 || len(ledger.Status.LastEvictions) != 4 {
		t.Errorf("it has %+v", ledger.Status)
	}
	book(ledger, nil, now.AddDate(0, 0, api.UsageDays-1))
	kept := total(ledger).Evictions
	book(ledger, nil, now.AddDate(0, 0, api.UsageDays+1))
	if kept != 4 || len(ledger.Status.Days)+len(ledger.Status.LastEvictions) > 0 {
		t.Errorf("it kept %d, and then %+v", kept, ledger.Status)
	}
}
