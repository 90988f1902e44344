package state

import (
	"context"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// Pins returns the previous agent's CPU pins.
func (s *Store) Pins() *plan.Pins {
	content, _ := s.loadIfSameBoot(pinsFile)
	return fromStored(content.Pins)
}

// PinSaver saves pins in the background, because every starting container on the node may be waiting for the
// CPU allocator.
type PinSaver struct {
	store   *Store
	unsaved chan *plan.Pins
}

// NewPinSaver returns a PinSaver, which saves nothing until Run is called.
func NewPinSaver(store *Store) *PinSaver {
	return &PinSaver{store: store, unsaved: make(chan *plan.Pins, 1)}
}

// Submit queues the latest pins without blocking. It must not be called concurrently.
func (p *PinSaver) Submit(pins *plan.Pins) { mailbox.Replace(p.unsaved, pins) }

// Run saves the submitted pins until ctx ends, and then saves any that are still queued.
func (p *PinSaver) Run(ctx context.Context) {
	for ctx.Err() == nil || len(p.unsaved) > 0 {
		select {
		case pins := <-p.unsaved:
			_ = p.store.save(pinsFile, stored{Boot: p.store.boot, Pins: toStored(pins)})
		case <-ctx.Done():
		}
	}
}

// storedPin is a plan.Pin in the state folder.
type storedPin struct {
	Owner      workload.Owner `json:"pod"`
	Count      int            `json:"count"`
	Spread     bool           `json:"spread,omitempty"`
	WholeL3    bool           `json:"wholeL3,omitempty"`
	SingleNode bool           `json:"singleNUMANode,omitempty"`
	CPUs       string         `json:"cpus"`
	Held       string         `json:"held"`
	Mems       string         `json:"mems,omitempty"`
	Memory     api.Bytes      `json:"memory,omitempty"`
}

func toStored(pins *plan.Pins) (stored []storedPin) {
	if pins.Any() {
		for _, pin := range pins.List {
			stored = append(stored, storedPin{
				Owner:      pin.Owner,
				Count:      pin.Request.CPUs,
				Spread:     pin.Request.Spread,
				WholeL3:    pin.Request.WholeL3,
				SingleNode: pin.Request.SingleNode,
				CPUs:       pin.CPUs.String(),
				Held:       pin.Held.String(),
				Mems:       pin.Mems.String(),
				Memory:     pin.Memory,
			})
		}
	}
	return stored
}

// fromStored returns pins that are only hints: the first assignment checks each against the pods and the machine.
func fromStored(stored []storedPin) *plan.Pins {
	pins := new(plan.Pins)
	for _, s := range stored {
		pin := plan.Pin{
			Owner:   s.Owner,
			Memory:  s.Memory,
			Request: topology.Request{CPUs: s.Count, Spread: s.Spread, WholeL3: s.WholeL3, SingleNode: s.SingleNode},
		}
		pin.CPUs, _ = cpulist.Parse(s.CPUs)
		pin.Held, _ = cpulist.Parse(s.Held)
		pin.Mems, _ = cpulist.Parse(s.Mems)
		pins.List = append(pins.List, pin)
	}
	pins.List = slices.DeleteFunc(pins.List, func(pin plan.Pin) bool {
		return pin.CPUs.IsEmpty() || !pin.CPUs.IsSubsetOf(pin.Held)
	})
	return pins
}
