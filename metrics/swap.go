package metrics

import (
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/api"
)

// Swap is the node's, on all its devices. It is the zero value on a node with none.
type Swap struct {
	Size, Free api.Bytes
	// InMemory is what zram takes of the node's memory. The kernel charges that to no cgroup.
	InMemory api.Bytes
}

// MemoryFor is the part of InMemory that an amount of swap takes.
func (s Swap) MemoryFor(swapped api.Bytes) api.Bytes {
	return api.Bytes(float64(swapped) * min(1, float64(s.InMemory)/float64(max(1, s.Size-s.Free))))
}

func (s *Sampler) zramMemory() (sum api.Bytes) {
	devices, _ := s.proc.Swaps()
	for _, device := range devices {
		data, _ := os.ReadFile(filepath.Join(s.host.Sys, "block", filepath.Base(device.Filename), "mm_stat"))
		// The third field is mem_used_total.
		if fields := strings.Fields(string(data)); len(fields) > 2 {
			used, _ := strconv.ParseInt(fields[2], 10, 64)
			sum += api.Bytes(used)
		}
	}
	return sum
}
