package metrics

import (
	"bytes"
	"strconv"
	"time"

	"github.com/headroom-dev/headroom/api"
)

const (
	// ThrottleLag is how long after running into its own CPU limit a pod may still wait because of that.
	ThrottleLag = 2 * time.Second
	// StealFactor is how much waiting each unit of steal time explains: the wait itself, and the backlog after it.
	StealFactor = 2
)

// StealExplains is the share of a second's time, or of its requests, that the hypervisor may have delayed.
func (s *Snapshot) StealExplains() api.Percent {
	// The kernel counts steal time in ticks of 10 ms. One of those is mostly the sum of many harmless delays.
	const leastStolen = 1
	if s.Stolen.Value < leastStolen {
		return 0
	}
	return StealFactor * s.Stolen.Value
}

// readStolen reads steal time. It does so only when wanted, since the kernel is slow to generate /proc/stat
// on a large machine.
func (s *Sampler) readStolen(snap *Snapshot, wanted bool) {
	var total Maybe[time.Duration]
	if wanted {
		data, _ := s.node.stat.Read(&s.buf)
		total = parseSteal(data)
	}
	stolen := s.node.steal.advance(total, snap.Time).millicores()
	snap.Stolen = Maybe[api.Percent]{}
	if capacity := snap.Topology.Capacity(); stolen.OK && capacity > 0 {
		snap.Stolen = Some(api.Percent(100 * stolen.Value / capacity))
	}
}

// parseSteal parses only the first line of /proc/stat. procfs would parse a number for every CPU and interrupt.
func parseSteal(stat []byte) Maybe[time.Duration] {
	const stealField, clockTick = 8, 10 * time.Millisecond
	line, _, _ := bytes.Cut(stat, []byte("\n"))
	fields := bytes.Fields(line)
	if len(fields) <= stealField || string(fields[0]) != "cpu" {
		return Maybe[time.Duration]{}
	}
	ticks, err := strconv.ParseUint(string(fields[stealField]), 10, 39)
	return maybe(time.Duration(ticks)*clockTick, err)
}
