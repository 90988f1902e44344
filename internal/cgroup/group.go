package cgroup

import (
	"bytes"
	"fmt"
	"os"
	"strconv"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// Group reads the counters that are polled every second. It is written by hand because containerd/cgroups reopens all
// of a controller's files at each call, which takes over ten times as long: see BenchmarkMemory.
type Group struct {
	layout Layout
	path   Path
	buf    *[]byte

	usage, cpuStat, memory, memoryStat, swap, cpuPressure, memoryPressure sysfile.File
	// On v2, ioBytes holds the operations too.
	ioBytes, ioOperations, ioPressure sysfile.File
}

// Open opens nothing until it is read. Groups of one goroutine may share buf.
func (l Layout) Open(cgroup Path, buf *[]byte) *Group {
	file := func(controller, name string) sysfile.File { return sysfile.New(l.file(controller, cgroup, name)) }
	return &Group{
		layout: l, path: cgroup, buf: buf,
		usage:          file("cpuacct", "cpuacct.usage"),
		cpuStat:        file("cpu", "cpu.stat"),
		memory:         file("memory", l.either("memory.usage_in_bytes", "memory.current")),
		memoryStat:     file("memory", "memory.stat"),
		swap:           file("memory", "memory.swap.current"),
		cpuPressure:    file("cpu", "cpu.pressure"),
		memoryPressure: file("memory", "memory.pressure"),
		ioBytes:        file("blkio", l.either("blkio.throttle.io_service_bytes_recursive", "io.stat")),
		ioOperations:   file("blkio", "blkio.throttle.io_serviced_recursive"),
		ioPressure:     file("blkio", "io.pressure"),
	}
}

// Close releases the open files.
func (g *Group) Close() {
	files := []*sysfile.File{
		&g.usage, &g.cpuStat, &g.memory, &g.memoryStat, &g.swap, &g.cpuPressure, &g.memoryPressure,
		&g.ioBytes, &g.ioOperations, &g.ioPressure,
	}
	for _, f := range files {
		f.Close()
	}
}

// CPUTime is the CPU time that the cgroup has used.
func (g *Group) CPUTime() (time.Duration, error) {
	if g.layout.Version == V1 {
		ns, err := g.number(&g.usage)
		return time.Duration(ns), err
	}
	data, err := g.cpuStat.Read(g.buf)
	if err != nil {
		return 0, err
	}
	us, err := g.field(data, "usage_usec")
	return time.Duration(us) * time.Microsecond, err
}

// Throttling counts quota periods: those with any work, and those that ran out.
type Throttling struct {
	Periods, Throttled int64
}

// Throttling covers the cgroup's own quota, not a parent's or a child's.
func (g *Group) Throttling() (t Throttling, err error) {
	data, err := g.cpuStat.Read(g.buf)
	if err == nil {
		t.Periods, err = g.field(data, "nr_periods")
	}
	if err == nil {
		t.Throttled, err = g.field(data, "nr_throttled")
	}
	return t, err
}

// Memory reads the memory use of the cgroup and all below it.
func (g *Group) Memory() (Memory, error) {
	used, err := g.number(&g.memory)
	// On v2, a machine's root has no memory.current. A container's, as in kind, has.
	isMachine := g.layout.Version == V2 && g.path == "/" && sysfile.Gone(err)
	if err != nil && !isMachine {
		return Memory{}, err
	}
	stat, err := g.memoryStat.Read(g.buf)
	if err != nil {
		return Memory{}, err
	}
	get := func(v1, v2 string) api.Bytes {
		n, _ := sysfile.Field(stat, g.layout.either(v1, v2))
		return api.Bytes(n)
	}
	inactive, err := g.field(stat, g.layout.either("total_inactive_file", "inactive_file"))
	// The field "file" would also count tmpfs, which cannot be dropped.
	m := Memory{
		Used:     api.Bytes(used),
		Inactive: api.Bytes(inactive),
		Cache:    api.Bytes(inactive) + get("total_active_file", "active_file"),
		Mapped:   get("total_mapped_file", "file_mapped"),
		Dirty:    get("total_dirty", "file_dirty") + get("total_writeback", "file_writeback"),
	}
	if isMachine {
		m.Used = get("", "anon") + get("", "file")
	} else if g.layout.Version == V2 {
		m.Slab = get("", "slab_reclaimable")
		m.Unswappable = max(0, get("", "kernel")-m.Slab) + get("", "sock") + get("", "unevictable")
	}
	return m, err
}

// Swapped is what the cgroup has in swap. It is zero on v1.
func (g *Group) Swapped() api.Bytes {
	swapped, _ := g.number(&g.swap)
	return api.Bytes(swapped)
}

// CPUStall is how long some task of the cgroup has waited for a CPU. It needs PSI.
func (g *Group) CPUStall() (time.Duration, error) { return g.stall(&g.cpuPressure) }

// MemoryStall is how long some task of the cgroup has waited for memory. It needs PSI.
func (g *Group) MemoryStall() (time.Duration, error) { return g.stall(&g.memoryPressure) }

func (g *Group) stall(f *sysfile.File) (time.Duration, error) {
	data, err := f.Read(g.buf)
	if err != nil {
		return 0, err
	}
	_, total, _ := bytes.Cut(data, []byte("total="))
	us, _, ok := sysfile.Number(total)
	if !ok || !bytes.HasPrefix(data, []byte("some ")) {
		return 0, fmt.Errorf("cgroup %s: %.40q is not a pressure line", g.path, data)
	}
	return time.Duration(us) * time.Microsecond, nil
}

// Threads lists the ids of all threads in and below the cgroup. Threads outside
// the caller's PID namespace are left out.
func (l Layout) Threads(cgroup Path) []int {
	return l.members(cgroup, l.either("tasks", "cgroup.threads"))
}

// Processes is Threads for whole processes.
func (l Layout) Processes(cgroup Path) []int { return l.members(cgroup, "cgroup.procs") }

// FirstProcesses has one process of each of a pod's containers, the sandbox included.
func (l Layout) FirstProcesses(pod Path) (ids []int) {
	for _, container := range l.Containers(pod) {
		if all := l.Processes(container.Path); len(all) > 0 {
			ids = append(ids, all[0])
		}
	}
	return ids
}

// Populated reports whether any process runs in or below the cgroup.
func (l Layout) Populated(cgroup Path) bool { return len(l.Processes(cgroup)) > 0 }

func (l Layout) members(root Path, file string) (ids []int) {
	for _, cgroup := range l.subtree("cpu", root) {
		// Never kept open: on v1, an open file keeps returning the list of its first read.
		data, _ := os.ReadFile(l.file("cpu", cgroup, file))
		for word := range bytes.FieldsSeq(data) {
			if id, err := strconv.Atoi(string(word)); err == nil && id != 0 {
				ids = append(ids, id)
			}
		}
	}
	return ids
}

// EffectiveCPUs is the set that the kernel really grants a cgroup.
func (l Layout) EffectiveCPUs(cgroup Path) (cpuset.CPUSet, error) {
	text, err := sysfile.ReadText(l.file("cpuset", cgroup, l.either("cpuset.effective_cpus", "cpuset.cpus.effective")))
	if err != nil {
		return cpuset.New(), err
	}
	return cpulist.Parse(text)
}

func (g *Group) number(f *sysfile.File) (int64, error) {
	data, err := f.Read(g.buf)
	if err != nil {
		return 0, err
	}
	n, _, ok := sysfile.Number(data)
	if !ok {
		return 0, fmt.Errorf("cgroup %s: %.40q is not a number", g.path, data)
	}
	return n, nil
}

func (g *Group) field(data []byte, name string) (int64, error) {
	n, ok := sysfile.Field(data, name)
	if !ok {
		return 0, fmt.Errorf("cgroup %s reports no %s", g.path, name)
	}
	return n, nil
}
