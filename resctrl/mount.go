// Package resctrl is the reconciler's backend for each class's part of the L3 cache and of
// memory bandwidth. It also moves threads into the classes' groups, and reads what each uses.
package resctrl

import (
	"errors"
	"io"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/intel/goresctrl/pkg/rdt"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Mount is the resctrl file system. It is for one goroutine, and a process has
// only one, since goresctrl keeps its state in globals.
//
// goresctrl moves threads and reads monitors. Its SetConfig is not used: it
// takes AMD's bandwidth for a percentage, and rewrites every group at each change.
type Mount struct {
	dir      string
	threads  func(workload.CgroupPath) []int
	hardware hardware

	initialized bool
	// members holds the pods whose threads were last moved, at movedAt.
	members  map[api.Class][]workload.CgroupPath
	movedAt  time.Time
	counters map[string]counters
}

// Dir is where resctrl is mounted below a sysfs.
func Dir(sys string) string { return filepath.Join(sys, "fs/resctrl") }

// NewMount reads nothing yet.
func NewMount(dir string, threads func(workload.CgroupPath) []int) *Mount {
	return &Mount{dir: dir, threads: threads}
}

// UnavailableReason is empty if resctrl is mounted at dir.
func UnavailableReason(dir string) string {
	if _, err := os.Stat(filepath.Join(dir, "info")); err == nil {
		return ""
	}
	if _, err := os.Stat(dir); err == nil {
		return "resctrl is not mounted: run mount -t resctrl resctrl /sys/fs/resctrl on the node, and restart the agent"
	}
	return "the processor or the kernel has no resctrl"
}

// Lock takes the flock that resctrl's users share by convention, until the result is closed.
func (m *Mount) Lock() (io.Closer, error) {
	root, err := os.Open(m.dir)
	if err != nil {
		return nil, err
	}
	for range 20 {
		if unix.Flock(int(root.Fd()), unix.LOCK_EX|unix.LOCK_NB) == nil {
			return root, nil
		}
		time.Sleep(50 * time.Millisecond)
	}
	return nil, errors.Join(errors.New("another tool holds the lock on resctrl"), root.Close())
}

// Inspect reads what the processor can do. It must come before any value is encoded.
func (m *Mount) Inspect(peakBandwidth api.Bytes, reading *Reading) (err error) {
	m.hardware, err = readHardware(m.dir)
	if err != nil {
		return err
	}
	if len(m.hardware.domains) == 0 {
		reading.Unsupported = "the processor can allocate neither L3 cache nor memory bandwidth"
		return nil
	}
	reading.CanThrottle = m.hardware.canThrottle(peakBandwidth)
	reading.ThrottlesCore = m.hardware.throttlesCore
	reading.Notes = m.hardware.notes(peakBandwidth)
	return nil
}

// Populate moves the pods' threads into those of the groups that exist, and reads the groups' counters.
func (m *Mount) Populate(partitions []*plan.Partition, reading *Reading) error {
	existing := m.Groups()
	partitions = slices.DeleteFunc(slices.Clone(partitions), func(p *plan.Partition) bool {
		return !slices.Contains(existing, p.Class)
	})
	if len(partitions) == 0 {
		return nil
	}
	if !m.initialized {
		rdt.SetLogger(slog.New(slog.DiscardHandler))
		if err := rdt.Initialize(prefix); err != nil {
			return err
		}
		m.initialized = true
	}
	m.monitor(partitions, reading)
	return m.moveThreads(partitions, reading.Time)
}

func (h hardware) notes(peak api.Bytes) (notes []string) {
	if h.ways == 0 {
		notes = append(notes, "the processor cannot allocate L3 cache")
	}
	switch {
	case h.unlimited == 0:
		notes = append(notes, "the processor cannot limit memory bandwidth")
	case !h.canThrottle(peak):
		notes = append(notes, "bandwidth is absolute here, so limits need rdt.peakBandwidth")
	}
	return notes
}
