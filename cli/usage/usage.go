// Package usage sums the Ledgers over some days. See docs/jobs/usage.md.
package usage

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
)

// Span is some whole days in UTC, as in 2026-03-05, both included.
type Span struct {
	From string `json:"from"`
	To   string `json:"to"`
}

// Last is today and so many days before it.
func Last(days int, now time.Time) Span { return Span{dateOf(now.AddDate(0, 0, -days)), dateOf(now)} }

func dateOf(t time.Time) string { return t.UTC().Format(time.DateOnly) }

func (s Span) has(date string) bool { return s.From <= date && date <= s.To }

// Prices are for an hour of one CPU, and of one GiB.
type Prices struct{ CPU, Memory float64 }

// Figures are a namespace's, a day's or all of them.
type Figures struct {
	CPUHours     float64 `json:"cpuHours"`
	GiBHours     float64 `json:"gibHours"`
	WaitedHours  float64 `json:"waitedHours"`
	Evictions    int64   `json:"evictions"`
	LostCPUHours float64 `json:"lostCPUHours"`
	ParkedHours  float64 `json:"parkedHours"`
	Fallbacks    int64   `json:"fallbacks"`
	// Money is nil without a price.
	Money *float64 `json:"money,omitempty"`
}

func figuresOf(t api.UsageTotals, prices Prices) Figures {
	const hour = 3600.0
	f := Figures{
		CPUHours: float64(t.CPUMilliseconds) / 1000 / hour, GiBHours: float64(t.MemoryMiBSeconds) / 1024 / hour,
		WaitedHours: float64(t.WaitedSeconds) / hour, ParkedHours: float64(t.ParkedSeconds) / hour,
		Evictions: t.Evictions, LostCPUHours: float64(t.LostCPUMilliseconds) / 1000 / hour, Fallbacks: t.Fallbacks,
	}
	if prices != (Prices{}) {
		f.Money = new(prices.CPU*f.CPUHours + prices.Memory*f.GiBHours)
	}
	return f
}

// Namespace is one's part of a Statement.
type Namespace struct {
	Name string `json:"name"`
	Figures
}

// Day is all the namespaces' on one.
type Day struct {
	Date string `json:"date"`
	Figures
}

// Eviction is one of the last few of its namespace.
type Eviction struct {
	Namespace string `json:"namespace"`
	api.PodEviction
}

// Statement is the answer.
type Statement struct {
	Span
	Total Figures `json:"total"`
	// Namespaces has the one that borrowed the most CPU first, and LastEvictions the one that lost the most.
	Namespaces    []Namespace `json:"namespaces"`
	Days          []Day       `json:"days"`
	LastEvictions []Eviction  `json:"lastEvictions,omitempty"`
}

// Of leaves out the namespaces that have nothing in the span.
func Of(ledgers map[string]api.UsageStatus, span Span, prices Prices) Statement {
	s := Statement{Span: span, Namespaces: []Namespace{}, Days: []Day{}}
	var total api.UsageTotals
	byDate := map[string]api.UsageTotals{}
	for _, name := range slices.Sorted(maps.Keys(ledgers)) {
		var own api.UsageTotals
		for _, day := range ledgers[name].Days {
			if span.has(day.Date) {
				own = own.Plus(day.UsageTotals)
				byDate[day.Date] = byDate[day.Date].Plus(day.UsageTotals)
			}
		}
		if own != (api.UsageTotals{}) {
			s.Namespaces = append(s.Namespaces, Namespace{name, figuresOf(own, prices)})
		}
		total = total.Plus(own)
		for _, e := range ledgers[name].LastEvictions {
			if span.has(dateOf(e.Time.Time)) {
				s.LastEvictions = append(s.LastEvictions, Eviction{name, e})
			}
		}
	}
	s.Total = figuresOf(total, prices)
	for _, date := range slices.Sorted(maps.Keys(byDate)) {
		s.Days = append(s.Days, Day{date, figuresOf(byDate[date], prices)})
	}
	slices.SortStableFunc(s.Namespaces, func(a, b Namespace) int { return cmp.Compare(b.CPUHours, a.CPUHours) })
	slices.SortStableFunc(s.LastEvictions, func(a, b Eviction) int {
		return cmp.Compare(b.CPUMilliseconds, a.CPUMilliseconds)
	})
	return s
}
