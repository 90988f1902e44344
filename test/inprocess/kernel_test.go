package inprocess

import (
	"cmp"
	"fmt"
	"math"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/fixture"
)

const (
	rootDir       = "cgroup"
	podsDir       = rootDir + "/kubepods"
	burstableDir  = podsDir + "/burstable"
	bestEffortDir = podsDir + "/besteffort"
	noLimit       = "max 100000"
)

// kernel shares out CPU and memory by what the cgroup files say, and keeps their counters.
type kernel struct {
	t    *testing.T
	tree fixture.Tree
	// files stay open, since a long run touches each millions of times.
	files map[[2]string]*openFile
	// system is the memory in use outside pods, and hugePages what is set aside.
	system, hugePages api.Bytes
	cpuUsed           time.Duration
	// devices advance the disk, the link and the clients, for the tests that have added them.
	devices []func([]*pod, time.Duration)
	// spawned orders the processes by their start.
	spawned int
}

type openFile struct {
	*os.File
	// counter is its last text, if only the kernel writes it.
	counter string
	// text is what it held at readAt.
	text   string
	readAt time.Time
}

func newKernel(t *testing.T, tree fixture.Tree) *kernel {
	t.Helper()
	k := &kernel{t: t, tree: tree, files: map[[2]string]*openFile{}, system: 1000 * mi}
	t.Cleanup(func() { k.closeBelow("") })
	tree.Write("proc/sys/kernel/random/boot_id", "boot")
	tree.Write("sys/devices/system/cpu/online", "0-3")
	tree.Write(rootDir+"/cgroup.controllers", "cpu cpuset memory")
	for _, dir := range []string{rootDir, podsDir, burstableDir, bestEffortDir} {
		k.makeCgroup(dir)
	}
	k.write(bestEffortDir, "cpu.weight", "1")
	k.advance(nil, 0)
	return k
}

func (k *kernel) must(err error) {
	if err != nil {
		k.t.Fatal(err)
	}
}

func (k *kernel) open(dir, name string) *openFile {
	key := [2]string{dir, name}
	if k.files[key] == nil {
		k.must(os.MkdirAll(filepath.Join(k.tree.Root, dir), 0o750))
		file, err := os.OpenFile(filepath.Join(k.tree.Root, dir, name), os.O_RDWR|os.O_CREATE, 0o600)
		k.must(err)
		k.files[key] = &openFile{File: file}
	}
	return k.files[key]
}

func (k *kernel) read(dir, name string) string {
	var buf [256]byte
	n, _ := k.open(dir, name).ReadAt(buf[:], 0)
	return strings.TrimSpace(string(buf[:n]))
}

// readOnce reads a file once in a step, which asks for each limit many times.
func (k *kernel) readOnce(dir, name string) string {
	file := k.open(dir, name)
	if now := time.Now(); !file.readAt.Equal(now) {
		file.text = k.read(dir, name)
		file.readAt = now
	}
	return file.text
}

func (k *kernel) write(dir, name, text string) {
	file := k.open(dir, name)
	file.readAt = time.Time{}
	_, err := file.WriteAt([]byte(text+"\n"), 0)
	k.must(cmp.Or(err, file.Truncate(int64(len(text)+1))))
}

// show writes a counter, if it has changed.
func (k *kernel) show(dir, name, text string) {
	switch file := k.open(dir, name); {
	case len(text) < len(file.counter):
		k.write(dir, name, text)
		file.counter = text
	case text != file.counter:
		_, err := file.WriteAt([]byte(text+"\n"), 0)
		k.must(err)
		file.counter = text
	}
}

func (k *kernel) makeCgroup(dir string) {
	for name, text := range map[string]string{
		"cpu.weight": "100", "cpu.max": noLimit, "cpuset.cpus": "", "cpuset.mems": "", "cgroup.procs": "",
		"memory.max": "max", "memory.high": "max", "memory.min": "0", "memory.low": "0",
	} {
		k.write(dir, name, text)
	}
	k.show(dir, "cpuset.cpus.effective", "0-3")
	k.showCPU(dir, counters{}, 0)
	k.showMemory(dir, 0, 0)
}

func (k *kernel) removeCgroup(dir string) {
	// A reader that has the file open must not go on seeing the memory.
	k.showMemory(dir, 0, 0)
	k.closeBelow(dir)
	k.tree.Remove(dir)
}

func (k *kernel) closeBelow(dir string) {
	for key, file := range k.files {
		if dir == "" || key[0] == dir || strings.HasPrefix(key[0], dir+"/") {
			k.must(file.Close())
			delete(k.files, key)
		}
	}
}

// counters are a pod's totals.
type counters struct {
	cpu, cpuStall, memoryStall time.Duration
	periods                    int64
	// throttled is by cgroup, since only the one whose quota ran out counts that.
	throttled map[string]int64
}

const pressureLine = "some avg10=0.00 avg60=0.00 avg300=0.00 total="

func (k *kernel) showCPU(dir string, c counters, throttled int64) {
	k.show(dir, "cpu.stat", fmt.Sprintf("usage_usec %d\nnr_periods %d\nnr_throttled %d",
		c.cpu.Microseconds(), c.periods, throttled))
	k.show(dir, "cpu.pressure", pressureLine+strconv.FormatInt(c.cpuStall.Microseconds(), 10))
}

func (k *kernel) showMemory(dir string, used api.Bytes, stall time.Duration) {
	k.show(dir, "memory.current", strconv.FormatInt(int64(used), 10))
	k.show(dir, "memory.stat", "inactive_file 0")
	k.show(dir, "memory.pressure", pressureLine+strconv.FormatInt(stall.Microseconds(), 10))
}

// least is the tightest number that a file holds in any of a pod's cgroups. A quota is for 100 ms.
func (k *kernel) least(p *pod, name string) (least float64, dir string) {
	least = math.Inf(1)
	for _, level := range p.levels() {
		word, rest, _ := strings.Cut(k.readOnce(level, name), " ")
		n, err := strconv.ParseFloat(word, 64)
		if period, _ := strconv.ParseFloat(rest, 64); period > 0 {
			n = n * 100_000 / period
		}
		if err == nil && n <= least {
			least = n
			dir = level
		}
	}
	return least, dir
}

func (k *kernel) cpuLimit(p *pod) api.Millicores {
	quota, _ := k.least(p, "cpu.max")
	return api.Millicores(quota / 100)
}

func (k *kernel) memoryLimit(p *pod) float64 {
	limit, _ := k.least(p, "memory.max")
	return limit
}

func (k *kernel) cpus(p *pod) cpuset.CPUSet {
	set, _ := cpuset.Parse(cmp.Or(k.readOnce(p.containerDir(), "cpuset.cpus"), k.readOnce(p.dir, "cpuset.cpus"), "0-3"))
	return set
}

func (k *kernel) memoryUsed(pods []*pod) api.Bytes {
	used := k.system
	for _, p := range pods {
		used += p.holds
	}
	return used
}

func (k *kernel) advance(pods []*pod, d time.Duration) {
	running := slices.DeleteFunc(slices.Clone(pods), func(p *pod) bool { return !p.running })
	k.shareCPU(running)
	for _, p := range running {
		k.runPod(p, d)
	}
	for _, advance := range k.devices {
		advance(pods, d)
	}
	k.showCPU(rootDir, counters{cpu: k.cpuUsed}, 0)
	used := k.memoryUsed(running)
	k.showMemory(rootDir, used, 0)
	k.showMemory(podsDir, used-k.system, 0)
	free := max(0, nodeMemory-k.hugePages-used) >> 10
	k.show("proc", "meminfo", fmt.Sprintf("MemTotal: %d kB\nMemFree: %d kB\nMemAvailable: %[2]d kB\nHugetlb: %d kB",
		nodeMemory>>10, free, k.hugePages>>10))
}

func (k *kernel) runPod(p *pod, d time.Duration) {
	spent := time.Duration(float64(d) * float64(p.gets) / 1000)
	k.cpuUsed += spent
	p.cpu += spent
	if p.wantsCPU > 0 {
		quota, dir := k.least(p, "cpu.max")
		p.cpuStall += time.Duration(float64(d) * float64(1-p.gets/p.wantsCPU))
		p.periods += int64(d / tick)
		if p.gets < p.wantsCPU && float64(p.gets)*100 >= quota-1 {
			p.throttled[dir] += int64(d / tick)
		}
	}

	high, _ := k.least(p, "memory.high")
	p.holds = api.Bytes(min(float64(p.wantsMemory), max(high, float64(p.holds))))
	p.stalled = p.holds < p.wantsMemory
	if p.stalled {
		p.memoryStall += d
	}
	if float64(p.holds) > k.memoryLimit(p) {
		p.oomKills++
		p.holds = 0
		p.wantsMemory = 0
	}

	for _, dir := range p.levels() {
		k.showCPU(dir, p.counters, p.throttled[dir])
		k.showMemory(dir, p.holds, p.memoryStall)
	}
	k.show(p.containerDir(), "cpuset.cpus.effective", k.cpus(p).String())
}

// claim is a cgroup that wants CPU.
type claim struct {
	dir    string
	demand api.Millicores
	gets   api.Millicores
}

// shareCPU goes by weight among siblings, as far as quotas and cpusets allow.
func (k *kernel) shareCPU(pods []*pod) {
	siblings := map[string][]*claim{}
	own := map[*pod]*claim{}
	for _, p := range pods {
		own[p] = &claim{dir: p.dir}
		if p.wantsCPU > 0 {
			own[p].demand = min(p.wantsCPU, k.cpuLimit(p), api.Millicores(1000*k.cpus(p).Size()))
			siblings[path.Dir(p.dir)] = append(siblings[path.Dir(p.dir)], own[p])
		}
	}
	parents := []*claim{{dir: burstableDir}, {dir: bestEffortDir}}
	for _, parent := range parents {
		for _, child := range siblings[parent.dir] {
			parent.demand += child.demand
		}
	}
	k.divide(nodeCPU, slices.Concat(siblings[podsDir], parents))
	for _, parent := range parents {
		k.divide(parent.gets, siblings[parent.dir])
	}
	for p, c := range own {
		p.gets = c.gets
	}
}

func (k *kernel) divide(cpu api.Millicores, claims []*claim) {
	claims = slices.DeleteFunc(claims, func(c *claim) bool { return c.demand == 0 })
	weights := map[*claim]api.Millicores{}
	var total api.Millicores
	for _, c := range claims {
		weight, _ := strconv.ParseFloat(k.read(c.dir, "cpu.weight"), 64)
		weights[c] = api.Millicores(weight)
		total += weights[c]
	}
	slices.SortFunc(claims, func(a, b *claim) int { return cmp.Compare(a.demand/weights[a], b.demand/weights[b]) })
	for _, c := range claims {
		c.gets = min(c.demand, cpu*weights[c]/total)
		cpu -= c.gets
		total -= weights[c]
	}
}

// spawn adds a process to a cgroup.
func (k *kernel) spawn(dir string, pid, parent int) {
	k.write(dir, "cgroup.procs", strings.TrimSpace(k.read(dir, "cgroup.procs")+"\n"+strconv.Itoa(pid)))
	k.tree.Write(fmt.Sprintf("proc/%d/oom_score_adj", pid), "900")
	k.spawned++
	stat := fmt.Sprintf("%d (main) R %d%s %d%s",
		pid, parent, strings.Repeat(" 0", 17), k.spawned, strings.Repeat(" 0", 30))
	k.tree.Write(fmt.Sprintf("proc/%d/stat", pid), stat)
}

func (k *kernel) reap(dir string, pid int) {
	pids := strings.Fields(k.read(dir, "cgroup.procs"))
	pids = slices.DeleteFunc(pids, func(id string) bool { return id == strconv.Itoa(pid) })
	k.write(dir, "cgroup.procs", strings.Join(pids, "\n"))
	k.tree.Remove(fmt.Sprint("proc/", pid))
}
