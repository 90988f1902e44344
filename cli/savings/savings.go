// Package savings estimates what moving batch work onto lent capacity would free. It changes nothing, and needs no
// pod to be marked. See docs/rollout/savings.md.
package savings

import (
	"cmp"
	"maps"
	"math"
	"slices"

	"github.com/headroom-dev/headroom/internal/workload"
)

// Options is what the operator knows.
type Options struct {
	// BatchNamespaces holds patterns for namespaces whose pods are all batch work.
	BatchNamespaces []string
	// PoolLabel is the node label that names a pool. If it is empty, the usual ones are tried.
	PoolLabel string
	// Prices is a node's cost for an hour, by pool. The empty name stands for every other pool.
	Prices map[string]float64
	// Autoscaler is empty for the one that the cluster shows.
	Autoscaler Autoscaler
}

// Estimate is the answer.
type Estimate struct {
	Figures
	Pools []Pool `json:"pools"`
	// Cause says why lending would free no node, if it would not.
	Cause    string     `json:"cause,omitempty"`
	HeldBack []HeldBack `json:"heldBack,omitempty"`
	// Namespaces lists those that have batch work and do not borrow yet, the best to start with first.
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
	// LendableNow is from their reports, which count batch work that does not borrow, and new pods' whole requests.
	LendableNow workload.Amount `json:"lendableNow"`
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
	f.LendableNow = f.LendableNow.Plus(more.LendableNow)
	f.Removable += more.Removable
	f.RemovableAnyway += more.RemovableAnyway
	if more.MoneyPerMonth != nil {
		f.MoneyPerMonth = new(*more.MoneyPerMonth + *cmp.Or(f.MoneyPerMonth, new(float64)))
	}
}

// Pool is a set of nodes that have one price.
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
func Of(fleet *Fleet, options Options) (Estimate, error) {
	m := newModel(fleet, options)
	if err := m.check(options, slices.Collect(maps.Keys(fleet.Namespaces))); err != nil {
		return Estimate{}, err
	}
	var e Estimate
	today, namespaces := m.today()
	anyway, lending := m.removable(false, nil), m.removable(true, nil)
	e.HeldBack = m.heldBack(removal{total: max(anyway.total, lending.total), kept: lending.kept})
	if lending.total <= anyway.total {
		lending = anyway
	}
	for _, name := range slices.Sorted(maps.Keys(today)) {
		pool := Pool{Name: name, Figures: *today[name]}
		pool.Removable = lending.byPool[name]
		pool.RemovableAnyway = anyway.byPool[name]
		if price := cmp.Or(options.Prices[name], options.Prices[""]); price > 0 {
			pool.MoneyPerMonth = new(price * hoursPerMonth * float64(pool.Freed()))
		}
		e.add(pool.Figures)
		e.Pools = append(e.Pools, pool)
	}
	for _, name := range slices.Sorted(maps.Keys(namespaces)) {
		if !borrowsAlready(fleet.Namespaces[name]) {
			e.Namespaces = append(e.Namespaces, *namespaces[name])
		}
	}
	slices.SortStableFunc(e.Namespaces, func(a, b Namespace) int { return cmp.Compare(b.Fits.CPU, a.Fits.CPU) })
	e.Cause = causeOfNone(e)
	e.Workloads = m.workloads(fleet.Histories)
	e.HistoryMinutes = m.historyMinutes()
	e.Assumptions = m.assumptions()
	e.Warnings = m.warnings(fleet, e)
	return e, nil
}

// today has the figures of the nodes as they are, by pool and by namespace.
func (m *model) today() (pools map[string]*Figures, namespaces map[string]*Namespace) {
	pools = map[string]*Figures{}
	namespaces = map[string]*Namespace{}
	for _, n := range m.nodes {
		lending := n.Report.Lending
		pools[n.pool.name] = cmp.Or(pools[n.pool.name], new(Figures))
		figures := Figures{
			Nodes: 1, Allocatable: n.allocatable, Used: n.used, LowestOffers: n.lowestOffer(),
			LendableNow: amountOf(&lending.CPU.Lendable, &lending.Memory.Lendable),
		}
		for _, p := range n.pods {
			figures.Requested = figures.Requested.Plus(p.request)
			figures.Borrowed = figures.Borrowed.Plus(p.borrowed)
		}
		pools[n.pool.name].add(figures)
	}
	a := m.arrange(true, nil)
	for _, p := range a.unplaced {
		if p.role == batch {
			namespace := cmp.Or(namespaces[p.namespace], &Namespace{Name: p.namespace})
			namespaces[p.namespace] = namespace
			namespace.Pods++
			namespace.Holds = namespace.Holds.Plus(p.request)
			pools[p.home.pool.name].add(Figures{BatchHolds: p.request})
		}
	}
	a.placeRest(math.MaxInt, func(p *pod) {
		if p.role == batch {
			namespaces[p.namespace].Fits = namespaces[p.namespace].Fits.Plus(p.request)
			pools[p.home.pool.name].add(Figures{BatchFits: p.request})
		}
	})
	return pools, namespaces
}
