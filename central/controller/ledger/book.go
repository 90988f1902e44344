package ledger

import (
	"maps"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
)

const (
	mostEvictions = 50
	// A counter that is no longer reported is remembered for so long, in case its node comes back.
	missingFor = time.Hour
)

// reading is a counter as it was last reported.
type reading struct {
	api.UsageCounter
	at time.Time
	// isGone is set once its node no longer reports it.
	isGone bool
}

// book adds what is new in the readings, which are all of the namespace's. Doing so twice changes nothing.
func book(l *api.Ledger, readings map[string]reading, now time.Time) {
	if l.Counted == nil {
		l.Counted = map[string]api.Counted{}
	}
	for _, id := range slices.Sorted(maps.Keys(readings)) {
		r := readings[id]
		counted, known := l.Counted[id]
		if !known && r.Since <= l.ForgottenUpTo {
			counted.UsageTotals = r.UsageTotals
		}
		more := r.Less(counted.UsageTotals)
		l.Counted[id] = api.Counted{UsageTotals: counted.Plus(more), Since: r.Since}
		// A node's clock may be wrong, and a day that is out of range would be dropped.
		day := r.at
		if day.After(now) || now.Sub(day) > 24*time.Hour {
			day = now
		}
		addToDay(&l.Status, day, more)
		added := r.LastEvictions[max(0, len(r.LastEvictions)-int(more.Evictions)):]
		l.Status.LastEvictions = append(l.Status.LastEvictions, added...)
	}
	forgetMissing(l, readings, now)
	dropOld(&l.Status, now)
}

func addToDay(s *api.UsageStatus, at time.Time, more api.UsageTotals) {
	if more == (api.UsageTotals{}) {
		return
	}
	date := at.UTC().Format(time.DateOnly)
	i, found := slices.BinarySearchFunc(s.Days, date, func(day api.UsageDay, date string) int {
		return strings.Compare(day.Date, date)
	})
	if !found {
		s.Days = slices.Insert(s.Days, i, api.UsageDay{Date: date})
	}
	s.Days[i].UsageTotals = s.Days[i].Plus(more)
}

func forgetMissing(l *api.Ledger, readings map[string]reading, now time.Time) {
	for id, counted := range l.Counted {
		switch _, isReported := readings[id]; {
		case isReported:
		case counted.MissingSince == 0:
			counted.MissingSince = now.Unix()
			l.Counted[id] = counted
		case now.Sub(time.Unix(counted.MissingSince, 0)) >= missingFor:
			l.ForgottenUpTo = max(l.ForgottenUpTo, min(counted.Since, counted.MissingSince))
			delete(l.Counted, id)
		}
	}
}

func dropOld(s *api.UsageStatus, now time.Time) {
	first := now.UTC().AddDate(0, 0, -api.UsageDays).Format(time.DateOnly)
	s.Days = slices.DeleteFunc(s.Days, func(day api.UsageDay) bool { return day.Date < first })
	evictions := slices.DeleteFunc(s.LastEvictions, func(e api.PodEviction) bool {
		return e.Time.UTC().Format(time.DateOnly) < first
	})
	slices.SortStableFunc(evictions, func(a, b api.PodEviction) int { return a.Time.Compare(b.Time.Time) })
	s.LastEvictions = evictions[max(0, len(evictions)-mostEvictions):]
}
