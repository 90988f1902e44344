package cgroup

import (
	"errors"
	"math"
	"path/filepath"
	"slices"

	"golang.org/x/sys/unix"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// setSize counts a cpuset. The empty set, which on v2 means the parent's, counts as the largest.
func setSize(text string) int64 {
	set, err := cpulist.Parse(text)
	if err != nil || set.IsEmpty() {
		return math.MaxInt64
	}
	return int64(set.Size())
}

func (b *Backend) cpusControl() *backend.Control {
	c := b.setControl("CPU set", "cpus")
	if b.layout.Version == V1 {
		c.Recursive = true
		// A container that has just started with its pod's old set keeps that from narrowing.
		c.IsTransient = func(_ plan.Record, err error) bool { return errors.Is(err, unix.EBUSY) }
	}
	return c
}

func (b *Backend) memsControl() *backend.Control {
	c := b.setControl("NUMA memory binding", "mems")
	c.IsSlow = b.layout.mustMigrate
	return c
}

// setControl is for cpuset.cpus or cpuset.mems.
func (b *Backend) setControl(label, kind string) *backend.Control {
	c := b.fileControl(label, "cpuset."+kind)
	c.Shared = false
	c.Unordered = true
	c.Size = setSize
	c.Encode = func(_ Path, v plan.Value, _ string) string { return v.Text }
	c.Write = func(cgroup Path, text string) error { return b.layout.writeSet(cgroup, kind, text) }
	return c
}

// mustMigrate reports whether a cgroup has so much memory that v2 takes long to move it to other NUMA nodes.
func (l Layout) mustMigrate(cgroup Path, _ string) bool {
	m, err := l.MemoryStats(cgroup)
	return l.Version == V2 && err == nil && m.Used > 32<<20
}

func (l Layout) writeSet(cgroup Path, kind, text string) error {
	if l.Version == V1 {
		return l.moveSubtree(cgroup, "cpuset."+kind, text)
	}
	file := l.file("cpuset", cgroup, "cpuset."+kind)
	err := sysfile.WriteText(file, text)
	if text != "" || !errors.Is(err, unix.ENOSPC) {
		return err
	}
	// The kernel will not empty the set of a cgroup that has processes. Writing every possible
	// CPU or node has the same effect, even after more come online.
	device := "cpu"
	if kind == "mems" {
		device = "node"
	}
	all, err := sysfile.ReadText(filepath.Join(l.Sys, "devices/system", device, "possible"))
	if err != nil {
		return err
	}
	return sysfile.WriteText(file, all)
}

// moveSubtree keeps v1's rule that a child's set lies within its parent's at
// every moment: widen from the top, then narrow from the bottom.
func (l Layout) moveSubtree(root Path, name, text string) (err error) {
	// A new cgroup's set is empty until its creator copies the parent's, and we may have read it in between.
	if text == "" {
		text, err = sysfile.ReadText(l.file("cpuset", root.Parent(), name))
		if err != nil {
			return err
		}
	}
	want, err := cpulist.Parse(text)
	if err != nil {
		return err
	}
	set := func(cgroup Path, choose func(old cpuset.CPUSet) cpuset.CPUSet) error {
		file := l.file("cpuset", cgroup, name)
		found, err := sysfile.ReadText(file)
		// Text that does not parse is replaced, like any other.
		if old, _ := cpulist.Parse(found); err == nil && !choose(old).Equals(old) {
			err = sysfile.WriteText(file, choose(old).String())
		}
		if cgroup != root && sysfile.Gone(err) {
			return nil
		}
		return err
	}
	for _, cgroup := range l.subtree("cpuset", root) {
		if err := set(cgroup, func(old cpuset.CPUSet) cpuset.CPUSet { return old.Union(want) }); err != nil {
			return err
		}
	}
	// Listed again, for a container that started meanwhile with the old set.
	for _, cgroup := range slices.Backward(l.subtree("cpuset", root)) {
		if err := set(cgroup, func(cpuset.CPUSet) cpuset.CPUSet { return want }); err != nil {
			return err
		}
	}
	return nil
}
