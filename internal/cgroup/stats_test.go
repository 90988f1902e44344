package cgroup

import (
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/test/fixture"
)

// withMemory makes the cgroup /pod, with about as many files and lines as a kernel gives it.
func withMemory(tb testing.TB, version Version, limit string) Layout {
	tb.Helper()
	tree := fixture.New(tb)
	var others strings.Builder
	for i := range 45 {
		fmt.Fprintf(&others, "another_count_%d 1234567\n", i)
	}
	for name, text := range map[string]string{
		"pod/memory.current": "1000", "pod/memory.max": limit, "pod/memory.peak": "1000",
		"pod/memory.swap.current": "0", "pod/memory.swap.max": "max", "pod/memory.swap.peak": "0",
		"pod/memory.pressure": "some avg10=0.00 avg60=0.00 avg300=0.00 total=1",
		"pod/memory.stat": others.String() + "anon 500\nfile 400\ninactive_file 200\nactive_file 100\n" +
			"file_mapped 50\nfile_dirty 20\nfile_writeback 10\nslab_reclaimable 5",

		"memory/pod/memory.usage_in_bytes": "1000", "memory/pod/memory.limit_in_bytes": limit,
		"memory/pod/memory.max_usage_in_bytes": "1000", "memory/pod/memory.failcnt": "0",
		"memory/pod/memory.oom_control": "under_oom 0",
		"memory/pod/memory.stat": others.String() + "inactive_file 1\ntotal_inactive_file 200\n" +
			"total_active_file 100\ntotal_mapped_file 50\ntotal_dirty 20\ntotal_writeback 10",
	} {
		tree.Write(name, text)
	}
	return Layout{Mount: tree.Root, Version: version}
}

func TestTheLibraryAndAGroupReadTheSameMemory(t *testing.T) {
	for _, c := range []struct {
		version     Version
		text        string
		limit, slab api.Bytes
	}{
		{V1, "4096", 4096, 0},
		{V1, "9223372036854771712", plan.Unlimited, 0},
		{V2, "4096", 4096, 5},
		{V2, "max", plan.Unlimited, 5},
	} {
		l := withMemory(t, c.version, c.text)
		want := Memory{Used: 1000, Cache: 300, Inactive: 200, Mapped: 50, Dirty: 30, Slab: c.slab}
		if got, err := l.MemoryStats("/pod"); err != nil || got != (MemoryStats{want, c.limit}) {
			t.Errorf("on v%d with a limit of %s, the library gave %+v, %v", c.version, c.text, got, err)
		}
		group := l.Open("/pod", new([]byte))
		if got, err := group.Memory(); err != nil || got != want {
			t.Errorf("on v%d, a Group gave %+v, %v", c.version, got, err)
		}
		group.Close()
		if got, err := l.MemoryStats("/ended"); !sysfile.Gone(err) {
			t.Errorf("on v%d, a cgroup that has ended gave %+v, %v", c.version, got, err)
		}
	}
}

// Plain files leave out the kernel's work to fill them, of which the library causes more.
func BenchmarkMemory(b *testing.B) {
	for _, version := range []Version{V1, V2} {
		l := withMemory(b, version, "4096")
		group := l.Open("/pod", new([]byte))
		b.Cleanup(group.Close)
		b.Run(fmt.Sprintf("v%d/group", version), func(b *testing.B) {
			for b.Loop() {
				_, _ = group.Memory()
			}
		})
		b.Run(fmt.Sprintf("v%d/library", version), func(b *testing.B) {
			for b.Loop() {
				_, _ = l.MemoryStats("/pod")
			}
		})
	}
}
