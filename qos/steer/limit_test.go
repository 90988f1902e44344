package steer

import (
	"testing"
	"time"

	"github.com/headroom-dev/headroom/metrics/harm"
)

// Each limit is 6 of a link that carries 100. It has just been lifted, and the link has overflowed.
func TestWhereALimitSettlesOnceItsLinkHasOverflowed(t *testing.T) {
	web := harm.Victim{Pod: "web", Symptom: harm.TargetMissed}
	for name, c := range map[string]struct {
		wasFor     harm.Victim
		full, want Amount
	}{
		"the same pod has needed it":     {web, 100, 6},
		"it was cut for another pod":     {harm.Victim{Pod: "db", Symptom: harm.TargetMissed}, 100, 90},
		"batch work sent little by then": {web, 8, 90},
	} {
		l := limit{
			lever: Lever{Use: 100, Safe: 90, Drain: time.Second}, victim: c.wasFor, full: c.full, good: 6, ceiling: 6,
		}
		l.stepBack(web)
		if l.amount != 6 || l.ceiling != c.want {
			t.Errorf("%s: it returns to %v, and settles at %v", name, l.amount, l.ceiling)
		}
	}
}
