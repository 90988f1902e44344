package enforce

import (
	"context"
	"errors"
	"maps"
	"math/rand/v2"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/workload"
)

// kernel is real cgroups, made as a kubelet would: a pod with limits and one
// without, each of two containers that hold a process.
type kernel struct {
	*testing.T
	cgroup.Layout
	has       sets.Set[string]
	random    *rand.Rand
	limits    map[workload.CgroupPath]api.Millicores
	pods      []workload.CgroupPath
	processes map[workload.CgroupPath]*exec.Cmd
	journal   Journal
}

func newKernel(t *testing.T) *kernel {
	t.Helper()
	root := workload.CgroupPath(os.Getenv("HEADROOM_TEST_CGROUP"))
	if root == "" {
		t.Skip(`needs the lab's cgroups: run "make e2e" as root`)
	}
	k := &kernel{
		T:         t,
		random:    seeded(),
		limits:    map[workload.CgroupPath]api.Millicores{},
		processes: map[workload.CgroupPath]*exec.Cmd{},
	}
	k.Layout, _ = cgroup.Discover("/sys/fs/cgroup", "/", nil)
	k.create(root, 0)
	k.pods = []workload.CgroupPath{root + "/pod-limited", root + "/pod-free"}
	for i, limit := range []api.Millicores{2000, 0} {
		k.create(k.pods[i], limit)
		for _, container := range containersOf(k.pods[i]) {
			k.create(container, limit/2)
			k.processes[container] = exec.Command("sleep", "3600")
			k.must(k.processes[container].Start())
			for _, controller := range k.controllers() {
				pid := strconv.Itoa(k.processes[container].Process.Pid)
				k.must(sysfile.WriteText(k.file(controller, container, "cgroup.procs"), pid))
			}
		}
	}
	var err error
	k.Layout, err = cgroup.Discover("/sys/fs/cgroup", root, nil)
	k.must(err)
	k.has = k.Files()
	k.Proc = "/proc"
	k.Sys = "/sys"
	k.journal.Save = func(claims []JournalEntry) error {
		k.journal.Entries = claims
		return nil
	}
	return k
}

func containersOf(pod workload.CgroupPath) []workload.CgroupPath {
	return []workload.CgroupPath{pod + "/a", pod + "/b"}
}

func (k *kernel) must(err error) {
	k.Helper()
	if err != nil {
		k.Fatal(err)
	}
}

func (k *kernel) either(v1, v2 string) string {
	if k.Version == cgroup.V1 {
		return v1
	}
	return v2
}

func (k *kernel) file(controller string, group workload.CgroupPath, name string) string {
	return filepath.Join(k.Mount, k.either(controller, ""), string(group), name)
}

func (k *kernel) encode(group workload.CgroupPath, value plan.Value) string {
	return cgroup.NewBackend(k.Layout).Control(value.Knob).Encode(group, value, "")
}

func (k *kernel) reconciler(journal Journal) *Reconciler {
	journal.Xattrs = k.Layout
	return New(journal, cgroup.NewBackend(k.Layout), threads.NewBackend(k.Layout, k.Proc))
}

func (k *kernel) kubeletValue(group workload.CgroupPath, knob plan.Knob) (plan.Value, bool) {
	return plan.Quota(k.limits[group]), knob == plan.KnobQuota
}

func (k *kernel) controllers() []string {
	return strings.Fields(k.either("cpu cpuacct cpuset memory", "cpu"))
}

func (k *kernel) create(group workload.CgroupPath, limit api.Millicores) {
	k.Helper()
	if k.Version == cgroup.V2 {
		k.must(sysfile.WriteText(k.file("", group.Parent(), "cgroup.subtree_control"), "+cpu +cpuset +memory"))
	}
	for _, controller := range k.controllers() {
		k.must(os.MkdirAll(k.file(controller, group, ""), 0o750))
	}
	k.Cleanup(func() { k.remove(group) })
	for _, name := range strings.Fields(k.either("cpuset.cpus cpuset.mems", "")) {
		all, err := sysfile.ReadText(k.file("cpuset", group.Parent(), name))
		k.must(errors.Join(err, sysfile.WriteText(k.file("cpuset", group, name), all)))
	}
	k.limits[group] = limit
	quotaPath := k.file("cpu", group, k.either("cpu.cfs_quota_us", "cpu.max"))
	k.must(sysfile.WriteText(quotaPath, k.encode(group, plan.Quota(limit))))
	// Only BestEffort pods are made idle.
	if limit == 0 {
		weightPath := k.file("cpu", group, k.either("cpu.shares", "cpu.weight"))
		k.must(sysfile.WriteText(weightPath, k.encode(group, plan.Weight(0))))
	}
}

func (k *kernel) remove(group workload.CgroupPath) {
	if process := k.processes[group]; process != nil {
		_ = process.Process.Kill()
		_ = process.Wait()
	}
	for _, controller := range k.controllers() {
		if err := os.Remove(k.file(controller, group, "")); err != nil && !os.IsNotExist(err) {
			k.Error(err)
		}
	}
}

// files takes the effective sets, since a v2 set that has been written cannot be emptied.
func (k *kernel) files() map[string]string {
	all := map[string]string{}
	for group := range k.limits {
		const onV1 = "cpu.shares cpu.cfs_quota_us cpu.cfs_burst_us cpuset.cpus cpuset.mems memory.limit_in_bytes"
		const onV2 = "cpu.weight cpu.max cpu.max.burst cpuset.cpus.effective cpuset.mems.effective " +
			"memory.min memory.low memory.high memory.max"
		for name := range strings.FieldsSeq("cpu.idle " + k.either(onV1, onV2)) {
			controller, _, _ := strings.Cut(name, ".")
			all[string(group)+"/"+name], _ = sysfile.ReadText(k.file(controller, group, name))
		}
	}
	return all
}

func (k *kernel) expectFiles(want map[string]string, when string) {
	k.Helper()
	expectState(k.T, k.files(), want, when)
}

func (k *kernel) apply(r *Reconciler, p plan.Plan) []plan.Record {
	k.Helper()
	p.KubeletValue = k.kubeletValue
	return applyWhole(k.T, r, p)
}

func (k *kernel) subset(file string) cpuset.CPUSet {
	text, _ := sysfile.ReadText(k.file("cpuset", k.Pods, file))
	all, err := cpuset.Parse(text)
	k.must(err)
	ids := all.List()
	k.random.Shuffle(len(ids), func(i, j int) { ids[i], ids[j] = ids[j], ids[i] })
	return cpuset.New(ids[:1+k.random.IntN(len(ids))]...)
}

// draw makes a plan whose end state the kernel allows. The way there is the reconciler's to find.
func (k *kernel) draw() (p plan.Plan) {
	claim := func(group workload.CgroupPath, v plan.Value) {
		p.Settings = append(p.Settings, plan.Setting{Cgroup: group, Value: v, Policy: api.FeatureLimits})
	}
	maybe := func(group workload.CgroupPath, has bool, v plan.Value) {
		if has && k.random.IntN(2) == 0 {
			claim(group, v)
		}
	}
	between := func(least, most api.Millicores) api.Millicores {
		return least + api.Millicores(k.random.IntN(int(most-least)+1))
	}
	bytes := func() api.Bytes { return api.Bytes(32<<20 + k.random.IntN(1<<30)) }
	for _, pod := range k.pods {
		limit := k.limits[pod]
		containers := containersOf(pod)
		switch mode := k.random.IntN(4); {
		case mode == 1:
			whole := between(workload.MinQuota, 2000)
			claim(pod, plan.Quota(whole))
			for _, c := range containers {
				claim(c, plan.Quota(between(workload.MinQuota, whole)))
			}
		case mode == 2 && limit > 0:
			whole := between(limit, 3*limit)
			claim(pod, plan.PodBurstQuota(whole))
			maybe(pod, k.has.HasAny("cpu.cfs_burst_us", "cpu.max.burst"), plan.KernelBurst(limit))
			for _, c := range containers {
				claim(c, plan.Quota(between(limit/2, whole)).AsFloor())
				maybe(c, k.has.HasAny("cpu.cfs_burst_us", "cpu.max.burst"), plan.KernelBurst(limit/2))
			}
		case mode == 3:
			for _, group := range append(containers, pod) {
				claim(group, plan.Quota(0).AsFloor())
			}
		}
		cpus := k.either("cpuset.effective_cpus", "cpuset.cpus.effective")
		mems := k.either("cpuset.effective_mems", "cpuset.mems.effective")
		byContainer := k.random.IntN(2) == 0
		maybe(pod, !byContainer, plan.CPUs(k.subset(cpus)))
		maybe(pod, limit > 0, plan.Weight(0))
		maybe(pod, limit == 0 && k.has.Has("cpu.idle"), plan.Idle(true))
		maybe(pod, k.has.Has("memory.min"), plan.MemoryHigh(bytes()))
		for _, c := range containers {
			maybe(c, byContainer, plan.CPUs(k.subset(cpus)))
			maybe(c, byContainer, plan.Mems(k.subset(mems)))
			maybe(c, true, plan.Weight(between(10, 4000)).AsFloor())
		}
		for _, group := range append(containers, pod) {
			maybe(group, true, plan.MemoryMax(bytes()))
			maybe(group, k.has.Has("memory.min"), plan.MemoryMin(bytes()/32))
			maybe(group, k.has.Has("memory.min"), plan.MemoryLow(bytes()))
		}
	}
	return p
}

// subject makes the cgroups a subject of the property test.
func (k *kernel) subject(draw func() plan.Plan, state func() map[string]string, fewestWrites int) subject {
	return subject{
		random: k.random, draw: draw, state: state, fewestWrites: fewestWrites, kubeletValue: k.kubeletValue,
		start: func(journalIsLost bool) *Reconciler {
			if journalIsLost {
				return k.reconciler(Journal{Lost: true, Save: k.journal.Save})
			}
			return k.reconciler(k.journal)
		},
		journaled: func() int {
			count := len(k.journal.Entries)
			k.EachXattr(func(workload.CgroupPath, plan.Knob, []byte) { count++ })
			return count
		},
	}
}

func TestKernelTakesEveryPlanForCgroupFiles(t *testing.T) {
	k := newKernel(t)
	k.subject(k.draw, k.files, 1000).check(t)
}

// The journal is saved between a plan's reads and its writes.
func TestKernelRemovesAPodBetweenReadAndWrite(t *testing.T) {
	k := newKernel(t)
	gone, stays := k.pods[0], k.pods[1]
	w := k.reconciler(Journal{Save: func([]JournalEntry) error {
		for _, group := range append(containersOf(gone), gone) {
			k.remove(group)
		}
		return nil
	}})
	var p plan.Plan
	for _, pod := range k.pods {
		for _, v := range []plan.Value{plan.Quota(1500), plan.CPUs(cpuset.New(0)), plan.MemoryMax(1 << 30)} {
			p.Settings = append(p.Settings, plan.Setting{Cgroup: pod, Value: v})
		}
	}
	records := k.apply(w, p)
	isElsewhere := func(r plan.Record) bool { return r.Cgroup != stays }
	if len(records) != 3 || w.Claimed() != 3 || slices.ContainsFunc(records, isElsewhere) {
		t.Errorf("%d files are claimed after %+v", w.Claimed(), records)
	}
}

func TestKernelTakesTheReleaseOfAPodClaimedHalfMade(t *testing.T) {
	k := newKernel(t)
	start := k.files()
	pod := k.pods[1]
	park := func(in func(container workload.CgroupPath) workload.CgroupPath) {
		for _, c := range containersOf(pod) {
			k.must(sysfile.WriteText(k.file("cpuset", in(c), "cgroup.procs"), strconv.Itoa(k.processes[c].Process.Pid)))
		}
	}
	park(func(workload.CgroupPath) workload.CgroupPath { return k.pods[0] + "/a" })
	for _, group := range append(containersOf(pod), pod) {
		k.must(sysfile.WriteText(k.file("cpuset", group, "cpuset.cpus"), ""))
	}
	all, err := k.EffectiveCPUs(k.Pods)
	k.must(err)
	w := k.reconciler(k.journal)
	k.apply(w, plan.Plan{Settings: []plan.Setting{{Cgroup: pod, Value: plan.CPUs(cpuset.New(all.List()[0]))}}})
	park(func(container workload.CgroupPath) workload.CgroupPath { return container })
	k.apply(w, plan.Plan{})
	k.expectFiles(start, "after the release")
}

func TestKernelNarrowsAPodWhileContainersStart(t *testing.T) {
	k := newKernel(t)
	pod := k.pods[0]
	w := k.reconciler(k.journal)
	all, err := k.EffectiveCPUs(k.Pods)
	k.must(err)
	ctx, stop := context.WithCancel(t.Context())
	var runtime sync.WaitGroup
	defer runtime.Wait()
	defer stop()
	runtime.Go(func() {
		for dir := k.file("cpuset", pod+"/new", ""); ctx.Err() == nil; _ = os.Remove(dir) {
			_ = os.Mkdir(dir, 0o750)
			text, _ := sysfile.ReadText(k.file("cpuset", pod, "cpuset.cpus"))
			_ = sysfile.WriteText(dir+"/cpuset.cpus", text)
		}
	})
	one := cpuset.New(all.List()[0])
	start := k.files()
	for range 100 {
		k.apply(w, plan.Plan{Settings: []plan.Setting{{Cgroup: pod, Value: plan.CPUs(one)}}})
		k.apply(w, plan.Plan{})
		k.expectFiles(start, "after a release that may follow a blocked write")
		for now, tries := all, 0; !now.Equals(one); tries++ {
			k.apply(w, plan.Plan{Settings: []plan.Setting{{Cgroup: pod, Value: plan.CPUs(one)}}})
			now, err = k.EffectiveCPUs(pod)
			if err != nil || tries > 100 {
				t.Fatalf("the pod has plan.CPUs %v: %v", now, err)
			}
		}
		k.apply(w, plan.Plan{})
	}
}

func TestKernelKeepsWhatAContainerStartDidForAReconcilerWithNoPods(t *testing.T) {
	k := newKernel(t)
	start := k.files()
	limited, free := k.pods[0], k.pods[1]
	_, err := k.reconciler(k.journal).OnContainerStart(t.Context(), plan.Plan{Settings: []plan.Setting{
		{Cgroup: free, Value: plan.Quota(300), Policy: api.FeatureCPUSuppress},
		{Cgroup: limited, Value: plan.PodBurstQuota(6000), Policy: api.FeatureCPUBurst},
	}})
	k.must(err)
	quota := k.either("cpu.cfs_quota_us", "cpu.max")
	k.must(sysfile.WriteText(k.file("cpu", free, quota), start[string(free)+"/"+quota]))

	w := k.reconciler(k.journal)
	w.Apply(plan.Plan{Time: time.Now(), PodsUnknown: true, KeepPrevious: []api.FeatureName{api.FeatureCPUSuppress}})
	want := maps.Clone(start)
	want[string(free)+"/"+quota] = k.either("30000", "30000 100000")
	k.expectFiles(want, "with the limit repaired and the burst ended")
	k.apply(w, plan.Plan{})
	k.expectFiles(start, "after the release")
}
