package cgroup

import (
	"bytes"
	"strconv"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// IOTotals is all that a cgroup has sent to one block device. Under device-mapper, a request may count on each layer.
type IOTotals struct {
	ReadBytes, WrittenBytes, Reads, Writes uint64
}

// IOStall is how long some task of the cgroup has waited for a disk. It needs PSI.
func (g *Group) IOStall() (time.Duration, error) { return g.stall(&g.ioPressure) }

// IO reads the totals of the cgroup and all below it, by device. On v1 they lack the writes that the kernel
// makes in the background. containerd/cgroups would give wrong answers: on v1 it leaves out the cgroups below, and on
// v2 it takes the first name on a line of io.stat.
func (g *Group) IO() (map[plan.Disk]IOTotals, error) {
	totals := map[plan.Disk]IOTotals{}
	if g.layout.Version == V2 {
		return totals, g.readIOStat(totals)
	}
	err := g.readBlkio(&g.ioBytes, totals, func(t *IOTotals) (_, _ *uint64) { return &t.ReadBytes, &t.WrittenBytes })
	if err != nil || len(totals) == 0 {
		return totals, err
	}
	return totals, g.readBlkio(&g.ioOperations, totals, func(t *IOTotals) (_, _ *uint64) { return &t.Reads, &t.Writes })
}

// readIOStat reads lines such as "8:0 rbytes=4096 wbytes=0 rios=1 wios=0".
func (g *Group) readIOStat(totals map[plan.Disk]IOTotals) error {
	data, err := g.ioBytes.Read(g.buf)
	for line := range bytes.Lines(data) {
		var device plan.Disk
		var t IOTotals
		for word := range bytes.FieldsSeq(line) {
			name, value, isField := bytes.Cut(word, []byte("="))
			number, _ := strconv.ParseUint(string(value), 10, 64)
			switch {
			// Some kernels end no line for a device with no traffic, so the last name on a line is the one that counts.
			case !isField:
				device = plan.Disk(word)
			case string(name) == "rbytes":
				t.ReadBytes = number
			case string(name) == "wbytes":
				t.WrittenBytes = number
			case string(name) == "rios":
				t.Reads = number
			case string(name) == "wios":
				t.Writes = number
			}
		}
		if t != (IOTotals{}) {
			totals[device] = t
		}
	}
	return err
}

// readBlkio reads lines such as "8:0 Read 4096" into the pair of fields that pick returns.
func (g *Group) readBlkio(
	file *sysfile.File, totals map[plan.Disk]IOTotals, pick func(*IOTotals) (read, write *uint64),
) error {
	data, err := file.Read(g.buf)
	for line := range bytes.Lines(data) {
		words := bytes.Fields(line)
		if len(words) != 3 {
			continue
		}
		t := totals[plan.Disk(words[0])]
		read, write := pick(&t)
		number, _ := strconv.ParseUint(string(words[2]), 10, 64)
		switch string(words[1]) {
		case "Read":
			*read = number
		case "Write":
			*write = number
		}
		if t != (IOTotals{}) {
			totals[plan.Disk(words[0])] = t
		}
	}
	return err
}
