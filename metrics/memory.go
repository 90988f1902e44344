package metrics

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// MemoryScope is an amount of memory that can run out: the node's, or the pods' part of it.
type MemoryScope struct {
	Name string
	// Used leaves out page cache, and Free does not count it as free.
	Size, Used, Free api.Bytes
}

func (s *Sampler) readMemoryScopes(snap *Snapshot) error {
	snap.MemoryScopes = nil
	data, err := s.node.meminfo.Read(&s.buf)
	if err != nil {
		return err
	}
	field := func(name string) (api.Bytes, bool) {
		kib, found := sysfile.Field(data, name)
		return api.Bytes(kib << 10), found
	}
	total, hasTotal := field("MemTotal:")
	free, hasFree := field("MemFree:")
	available, hasAvailable := field("MemAvailable:")
	if !hasTotal || !hasFree || !hasAvailable {
		return errors.New("meminfo lacks MemTotal, MemFree or MemAvailable")
	}
	snap.MemoryCapacity = Some(total)
	// Huge pages are reserved whether they are in use or not. No eviction frees them, and they cannot serve
	// ordinary allocations.
	huge, _ := field("Hugetlb:")
	size := total - huge
	used := max(0, size-available-s.spareARC())
	snap.MemoryScopes = []MemoryScope{{Name: "the node", Size: size, Used: used, Free: free}}

	snap.Swap = Swap{}
	snap.Swap.Size, _ = field("SwapTotal:")
	snap.Swap.Free, _ = field("SwapFree:")
	s.usesSwap = snap.Swap.Free < snap.Swap.Size
	if s.usesSwap {
		snap.Swap.InMemory = s.zramMemory()
	}

	pods, err := s.node.pods.Memory()
	if size := snap.Allocatable.Memory; err == nil && size > 0 {
		snap.MemoryScopes = append(snap.MemoryScopes, MemoryScope{
			Name: "the pods", Size: size, Used: pods.Unreclaimable(), Free: max(0, size-pods.Used),
		})
	}
	return err
}

// spareARC is the part of ZFS's cache (the ARC) that ZFS frees under pressure. MemAvailable does not count it.
func (s *Sampler) spareARC() api.Bytes {
	data, _ := os.ReadFile(filepath.Join(s.host.Proc, "spl/kstat/zfs/arcstats"))
	var size, minSize int64
	for line := range strings.Lines(string(data)) {
		// A line is a name, a type and a value.
		switch words := strings.Fields(line); {
		case len(words) != 3:
		case words[0] == "size":
			size, _ = strconv.ParseInt(words[2], 10, 64)
		case words[0] == "c_min":
			minSize, _ = strconv.ParseInt(words[2], 10, 64)
		}
	}
	return api.Bytes(max(0, size-minSize))
}

// TightestScope returns the scope with the least room under a threshold, and that room.
func (s *Snapshot) TightestScope(threshold api.Percent) (tightest MemoryScope, room api.Bytes) {
	for i, scope := range s.MemoryScopes {
		left := threshold.OfBytes(scope.Size) - scope.Used
		if i == 0 || left < room {
			tightest = scope
			room = left
		}
	}
	return tightest, room
}
