package cli

import (
	"cmp"
	"fmt"
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/usage"
)

const reportDays, reportNamespaces, reportEvictions = 7, 20, 15

// pageUsage is the last week's ledger.
type pageUsage struct {
	usage.Statement
	// Nodes is how many of today's nodes have as many CPUs as were borrowed on average, and Cost is their week's.
	Nodes float64
	Cost  *float64
	// LostShare is the lost work against the borrowed. It is empty if nothing was borrowed.
	LostShare string
	Bars      []pageBar
	// Losers has the namespaces that lost the most first.
	Losers []usage.Namespace
}

// addUsage takes a node's price for an hour, which may be zero.
func (p *page) addUsage(ledgers map[string]api.UsageStatus, price float64) {
	u := &pageUsage{Statement: usage.Of(ledgers, usage.Last(reportDays, p.Made), usage.Prices{})}
	p.Usage = u
	if u.Total.CPUHours > 0 {
		u.LostShare = hours(100*u.Total.LostCPUHours/u.Total.CPUHours) + "%"
	}
	if p.Reporting > 0 && !p.Allocatable.CPU.IsZero() && len(u.Days) > 0 {
		nodeHours := u.Total.CPUHours * float64(p.Reporting) / p.Allocatable.CPU.AsApproximateFloat64()
		first, _ := time.Parse(time.DateOnly, u.Days[0].Date)
		u.Nodes = nodeHours / max(1, p.Made.Sub(first).Hours())
		if price > 0 {
			u.Cost = new(price * nodeHours)
		}
	}
	u.Bars = dayBars(u.Days, p.Made)
	u.Losers = slices.DeleteFunc(slices.Clone(u.Namespaces), func(n usage.Namespace) bool {
		return n.Evictions == 0 && n.ParkedHours == 0 && n.WaitedHours == 0
	})
	slices.SortStableFunc(u.Losers, func(a, b usage.Namespace) int {
		return cmp.Compare(b.LostCPUHours, a.LostCPUHours)
	})
	u.Losers = u.Losers[:min(len(u.Losers), reportNamespaces)]
	u.Namespaces = u.Namespaces[:min(len(u.Namespaces), reportNamespaces)]
	u.LastEvictions = u.LastEvictions[:min(len(u.LastEvictions), reportEvictions)]
}

func dayBars(days []usage.Day, now time.Time) (bars []pageBar) {
	byDate := map[string]float64{}
	most := math.SmallestNonzeroFloat64
	for _, day := range days {
		byDate[day.Date] = day.CPUHours
		most = max(most, day.CPUHours)
	}
	for ago := reportDays; ago >= 0; ago-- {
		date := usage.Last(ago, now).From
		title := fmt.Sprintf("%s: %s CPU-hours", date, hours(byDate[date]))
		bars = append(bars, pageBar{100 * byDate[date] / most, title})
	}
	return bars
}
