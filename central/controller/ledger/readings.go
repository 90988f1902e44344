package ledger

import (
	"maps"
	"sync"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/usage"
)

// self stands for the controller among the nodes, and is no node's name.
const self = ""

// Readings holds the latest of every counter, the controller's own included. It is safe for concurrent use.
type Readings struct {
	mu  sync.Mutex
	own usage.Counters
	// byNamespace is by counter ID, and byNode has each node's last report.
	byNamespace map[string]map[string]reading
	byNode      map[string]map[string]api.UsageCounter
	// changed is told of a namespace, and of how many counters and namespaces there are.
	changed func(namespace string, size int)
}

// NewReadings starts with none.
func NewReadings() *Readings {
	return &Readings{
		own: usage.Counters{}, byNamespace: map[string]map[string]reading{},
		byNode: map[string]map[string]api.UsageCounter{}, changed: func(string, int) {},
	}
}

// Count adds to the controller's own counters.
func (r *Readings) Count(namespace string, more api.UsageTotals) {
	r.mu.Lock()
	defer r.mu.Unlock()
	now := time.Now()
	r.own.Add(namespace, now, more)
	r.set(namespace, reading{UsageCounter: r.own[namespace].UsageCounter, at: now})
}

// Own returns a copy of those.
func (r *Readings) Own() usage.Counters {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.own)
}

func (r *Readings) dropIdle() {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.byNode[self] = r.own.Report()
	r.own.DropIdle(time.Now())
	r.replace(self, r.own.Report(), time.Now())
}

// report takes a node's counters, which are nil if its report has gone.
func (r *Readings) report(node string, counters map[string]api.UsageCounter, at time.Time) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.replace(node, counters, at)
}

func (r *Readings) replace(node string, counters map[string]api.UsageCounter, at time.Time) {
	for namespace, old := range r.byNode[node] {
		if last, found := r.byNamespace[namespace][old.ID]; found && counters[namespace].ID != old.ID {
			last.isGone = true
			r.set(namespace, last)
		}
	}
	for namespace, c := range counters {
		if len(validation.IsDNS1123Label(namespace)) == 0 {
			r.set(namespace, reading{UsageCounter: c, at: at})
		}
	}
	r.byNode[node] = counters
	if counters == nil {
		delete(r.byNode, node)
	}
}

func (r *Readings) set(namespace string, next reading) {
	if r.byNamespace[namespace] == nil {
		r.byNamespace[namespace] = map[string]reading{}
	}
	readings := r.byNamespace[namespace]
	if last, found := readings[next.ID]; !found || last.UsageTotals != next.UsageTotals || last.isGone != next.isGone {
		readings[next.ID] = next
		r.changed(namespace, len(r.byNamespace)+len(readings))
	}
}

func (r *Readings) of(namespace string) map[string]reading {
	r.mu.Lock()
	defer r.mu.Unlock()
	return maps.Clone(r.byNamespace[namespace])
}

// dropBooked forgets the readings that have gone, once they are in the Ledger.
func (r *Readings) dropBooked(namespace string, booked map[string]reading) {
	r.mu.Lock()
	defer r.mu.Unlock()
	maps.DeleteFunc(r.byNamespace[namespace], func(id string, now reading) bool {
		return now.isGone && now.UsageTotals == booked[id].UsageTotals
	})
	if len(r.byNamespace[namespace]) == 0 {
		delete(r.byNamespace, namespace)
	}
}
