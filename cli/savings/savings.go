// Package savings estimates what moving batch work onto lent capacity would free. It changes nothing, and needs no
// pod to be marked. See docs/rollout/savings.md.
package savings

import (
	"cmp"
	"maps"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

// Fleet is all that an estimate goes by.
type Fleet struct {
	Nodes      []remote.Node
	Pods       []corev1.Pod
	Namespaces []corev1.Namespace
	// Histories is by node. It lacks those that could not be read, and HistoryErr is the first reason.
	Histories  map[string]health.Summary
	HistoryErr error
}

// Options is what the operator knows.
type Options struct {
	// BatchNamespaces holds patterns for namespaces whose pods are all batch work.
	BatchNamespaces []string
	// PoolLabel is the node label that names a pool. If it is empty, the usual ones are tried.
	PoolLabel string
	// Prices is a node's cost for an hour, by pool. The empty name stands for every other pool.
	Prices map[string]float64
}

// Estimate is the answer.
type Estimate struct {
	Figures
	Pools []Pool `json:"pools"`
	// Namespaces lists those with batch work on ordinary capacity, the best to start with first.
	Namespaces []Namespace `json:"namespaces"`
	// Workloads has the most over-requested first, and those that have ended last.
	Workloads []Workload `json:"workloads"`
	// HistoryMinutes is the median of how much of the last day the nodes have measured.
	HistoryMinutes int      `json:"historyMinutes"`
	Assumptions    []string `json:"assumptions"`
	Warnings       []string `json:"warnings,omitempty"`
}

// Figures covers a pool, or all of them.
type Figures struct {
	Nodes       int             `json:"nodes"`
	Allocatable workload.Amount `json:"allocatable"`
	// Requested is of ordinary capacity, and Used is the nodes' mean.
	Requested workload.Amount `json:"requested"`
	Used      workload.Amount `json:"used"`
	// BatchHolds is what batch work requests of ordinary capacity, and Borrowed what it already does of lent capacity.
	BatchHolds workload.Amount `json:"batchHolds"`
	Borrowed   workload.Amount `json:"borrowed"`
	// LowestOffers is what today's nodes would lend at their busiest. BatchFits is the part of BatchHolds that
	// fits it.
	LowestOffers workload.Amount `json:"lowestOffers"`
	BatchFits    workload.Amount `json:"batchFits"`
	// Removable nodes include the RemovableAnyway, which tighter packing alone would free.
	Removable       int `json:"removableNodes"`
	RemovableAnyway int `json:"removableWithoutLending"`
	// MoneyPerMonth is for the nodes that only lending frees, in the prices' currency. It is nil without a price.
	MoneyPerMonth *float64 `json:"moneyPerMonth,omitempty"`
}

// Freed counts the nodes that only lending frees.
func (f Figures) Freed() int { return f.Removable - f.RemovableAnyway }

func (f *Figures) add(more Figures) {
	f.Nodes += more.Nodes
	f.Allocatable = f.Allocatable.Plus(more.Allocatable)
	f.Requested = f.Requested.Plus(more.Requested)
	f.Used = f.Used.Plus(more.Used)
	f.BatchHolds = f.BatchHolds.Plus(more.BatchHolds)
	f.Borrowed = f.Borrowed.Plus(more.Borrowed)
	f.LowestOffers = f.LowestOffers.Plus(more.LowestOffers)
	f.BatchFits = f.BatchFits.Plus(more.BatchFits)
	f.Removable += more.Removable
	f.RemovableAnyway += more.RemovableAnyway
	if more.MoneyPerMonth != nil {
		f.MoneyPerMonth = new(*more.MoneyPerMonth + *cmp.Or(f.MoneyPerMonth, new(float64)))
	}
}

// Pool is a set of nodes within which pods are taken to move.
type Pool struct {
	Name string `json:"name"`
	Figures
}

// Namespace is one's batch work on ordinary capacity.
type Namespace struct {
	Name  string          `json:"name"`
	Pods  int             `json:"pods"`
	Holds workload.Amount `json:"holds"`
	Fits  workload.Amount `json:"fits"`
}

// Of makes the estimate.
func Of(fleet Fleet, options Options, now time.Time) (Estimate, error) {
	m := newModel(fleet, options)
	if err := m.check(options); err != nil {
		return Estimate{}, err
	}
	var e Estimate
	namespaces := map[string]*Namespace{}
	for _, name := range slices.Sorted(maps.Keys(m.pools)) {
		pool := Pool{Name: name, Figures: m.pools[name].figures(namespaces)}
		if price := cmp.Or(options.Prices[name], options.Prices[""]); price > 0 {
			pool.MoneyPerMonth = new(price * hoursPerMonth * float64(pool.Freed()))
		}
		e.add(pool.Figures)
		e.Pools = append(e.Pools, pool)
	}
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		e.Namespaces = append(e.Namespaces, *namespaces[name])
	}
	slices.SortStableFunc(e.Namespaces, func(a, b Namespace) int { return cmp.Compare(b.Fits.CPU, a.Fits.CPU) })
	e.Workloads = m.workloads(fleet.Histories)
	e.HistoryMinutes = m.historyMinutes()
	e.Assumptions = assumptions(m.poolLabel)
	e.Warnings = m.warnings(fleet, e, now)
	return e, nil
}

func (nodes pool) figures(namespaces map[string]*Namespace) (f Figures) {
	today := nodes.arrange(true)
	today.placeBorrowers(false)
	for _, b := range today.bins {
		n := b.node
		f.Nodes++
		f.Allocatable = f.Allocatable.Plus(n.allocatable)
		f.Used = f.Used.Plus(n.used)
		f.LowestOffers = f.LowestOffers.Plus(n.lowestOffer())
		for _, p := range n.pods {
			f.Requested = f.Requested.Plus(p.request)
			f.Borrowed = f.Borrowed.Plus(p.borrowed)
			if p.role != batch {
				continue
			}
			if namespaces[p.Namespace] == nil {
				namespaces[p.Namespace] = &Namespace{Name: p.Namespace}
			}
			namespace := namespaces[p.Namespace]
			namespace.Pods++
			namespace.Holds = namespace.Holds.Plus(p.request)
			f.BatchHolds = f.BatchHolds.Plus(p.request)
			if today.lent[p] {
				namespace.Fits = namespace.Fits.Plus(p.request)
				f.BatchFits = f.BatchFits.Plus(p.request)
			}
		}
	}
	f.RemovableAnyway = nodes.removable(false)
	f.Removable = max(nodes.removable(true), f.RemovableAnyway)
	return f
}
