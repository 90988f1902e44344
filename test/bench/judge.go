package main

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/headroom-dev/headroom/api"
)

// describeLoads has a row for each load, with no target: one case's tail is too noisy for that.
func describeLoads(name string, found []comparison) (results []result) {
	for _, c := range found {
		both := func(o outcome) string {
			base := c.alone.turns
			return fmt.Sprintf("%.2fx; %.1fx", ratioAt(o.turns, base, p99), ratioAt(o.turns, base, p999))
		}
		alone := 1000 * pooledQuantile(c.alone.turns, p99).Seconds()
		results = append(results, result{
			name: name, figure: fmt.Sprintf("%v: p99 (%.2f ms); p99.9", c.load, alone), baseline: both(c.stock),
			measured: fmt.Sprintf("`realtime` %s, `latency` %s", both(c.realtime), both(c.latency)),
		})
	}
	return results
}

// class picks one of a comparison's outcomes.
type class func(comparison) outcome

func stock(c comparison) outcome    { return c.stock }
func latency(c comparison) outcome  { return c.latency }
func realtime(c comparison) outcome { return c.realtime }

func slowdowns(all []comparison, of class, q float64) (each []estimate) {
	for _, c := range all {
		each = append(each, slowdown(of(c), c.alone, q))
	}
	return each
}

func judgeServers(all []comparison) []result {
	const name = "servers"
	limited := slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return !c.load.lent() })
	unlimited := slices.DeleteFunc(slices.Clone(all), func(c comparison) bool { return c.load.lent() })
	mean := func(figure string, cases []comparison, of class, q, most float64) result {
		baseline := geometricMean(slowdowns(cases, stock, q))
		return slowdownResult(name, figure, baseline, geometricMean(slowdowns(cases, of, q)), most)
	}
	worst := func(of class) estimate {
		return slices.MaxFunc(slowdowns(all, of, p99), func(a, b estimate) int { return cmp.Compare(a.value, b.value) })
	}
	withoutLimit := geometricMean(slowdowns(unlimited, latency, p99)).value
	leastBusy := api.Percent(100)
	for _, c := range unlimited {
		leastBusy = min(leastBusy, nodeBusy(c.latency), nodeBusy(c.realtime))
	}
	return []result{
		mean("`realtime`: mean p50", all, realtime, 0.5, 0),
		mean("`realtime`: mean p99", all, realtime, p99, 1.05),
		slowdownResult(name, "`realtime`: worst p99", worst(stock), worst(realtime), 1.3),
		mean("`realtime`: mean p99.9", all, realtime, p999, 1.3),
		keptResult("`realtime`: batch CPU / stock", all, realtime, 93),
		mean("`latency`: mean p99, no limit", unlimited, latency, p99, 1.2),
		mean("`latency`: mean p99, at the limit", limited, latency, p99, 1.15*withoutLimit),
		slowdownResult(name, "`latency`: worst p99", worst(stock), worst(latency), 0),
		mean("`latency`: mean p99.9", all, latency, p999, 0),
		keptResult("`latency`: batch CPU / stock", all, latency, 93),
		{name, "node busy with no limit, least", "", leastBusy.String(), ">= 95%", leastBusy >= 95},
	}
}

// keptResult judges the mean, since one short turn can hold more or less of a borrower's throttling.
func keptResult(figure string, all []comparison, of class, least api.Percent) result {
	var mean api.Percent
	worst := api.Percent(100)
	for _, c := range all {
		kept := api.Percent(100 * batchCPU(of(c)) / batchCPU(c.stock))
		mean += kept / api.Percent(len(all))
		worst = min(worst, kept)
	}
	measured := fmt.Sprintf("%v (worst %v)", mean, worst)
	return result{"servers", figure, "", measured, ">= " + least.String(), mean >= least}
}

// slowdownResult is met only if the whole interval is.
func slowdownResult(name, figure string, stock, headroom estimate, most float64) result {
	r := result{name, figure, stock.format(), headroom.format(), "", true}
	if most > 0 {
		r.target = fmt.Sprintf("<= %.2fx", most)
		r.met = headroom.high <= most
	}
	return r
}
