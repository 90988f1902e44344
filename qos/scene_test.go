package qos

import (
	"errors"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/topology"
)

const mi api.Bytes = 1 << 20

// scene is a node of 4 CPUs and 10,000 MiB, whose pods use what a test says, a second at a time.
type scene struct {
	*testing.T
	metrics.Snapshot
	settings api.Settings
	engine   *Engine
	decision *Decision
	// system is the use outside pods, and each runs before every second.
	system workload.Amount
	each   func()
	// answer is the API server's to an eviction. evicted and refusals gather over all seconds.
	answer   func(plan.Eviction) plan.Answer
	evicted  []string
	refusals []plan.Record
}

func newScene(t *testing.T) *scene {
	t.Helper()
	s := &scene{
		T:        t,
		engine:   New(Start{}),
		settings: api.DefaultSettings(),
		system:   workload.Amount{CPU: 100, Memory: 1000 * mi},
		each:     func() {},
	}
	s.answer = func(plan.Eviction) plan.Answer { return plan.Accepted }
	s.Snapshot = metrics.Snapshot{
		Time:           time.Unix(1_800_000_000, 0),
		Full:           true,
		Layout:         layout(cgroup.V2),
		Topology:       topology.Topology{CPUs: cpuset.New(0, 1, 2, 3)},
		MemoryCapacity: metrics.Some(10_000 * mi),
		Pods:           make([]metrics.PodSample, 0, 64),
	}
	s.Kernel = metrics.Kernel{PSI: true, CgroupFiles: sets.New(
		"cpu.weight", "cpu.max", "cpu.max.burst", "cpu.shares", "cpu.cfs_quota_us",
		"memory.min", "memory.high", "memory.reclaim",
	)}
	return s
}

// add starts a pod, a day old, with a container for each spec.
func (s *scene) add(
	name string, class api.Class, qos corev1.PodQOSClass, containers ...workload.ContainerSpec,
) *metrics.PodSample {
	p := pod(name, class, qos, 0)
	p.Started = s.Time.Add(-24 * time.Hour)
	p.Grace = time.Hour
	p.Containers = containers
	p.CPU = metrics.Some[api.Millicores](0)
	p.Memory = metrics.Some[api.Bytes](0)
	for _, c := range containers {
		p.Running = append(p.Running, metrics.ContainerSample{
			ContainerSpec: c,
			Cgroup:        p.Cgroup + "/" + workload.CgroupPath(c.Name),
		})
	}
	s.Pods = append(s.Pods, p)
	return &s.Pods[len(s.Pods)-1]
}

// batch starts a BestEffort batch pod that holds some MiB.
func (s *scene) batch(name string, priority int32, held api.Bytes) *metrics.PodSample {
	p := s.add(name, api.ClassBatch, corev1.PodQOSBestEffort)
	p.Priority = priority
	p.MemoryStat.Used = held * mi
	return p
}

func (s *scene) override(p *metrics.PodSample, key, value string) {
	s.Helper()
	var err error
	p.Overrides, err = (api.Overrides{}).Update(map[string]string{key: value})
	if err != nil {
		s.Fatal(err)
	}
}

func (s *scene) run(seconds int) {
	for range seconds {
		s.Time = s.Time.Add(time.Second)
		s.each()
		cpu := s.system.CPU
		pool := metrics.MemoryScope{
			Name: "the node",
			Size: 10_000 * mi,
			Used: s.system.Memory,
			Free: 10_000*mi - s.system.Memory,
		}
		for i := range s.Pods {
			p := &s.Pods[i]
			cpu += p.CPU.Value
			pool.Used += p.MemoryStat.Unreclaimable()
			pool.Free -= p.MemoryStat.Used
			p.CPUTotal = metrics.CPUTotal{Used: p.CPUTotal.Used + p.CPU.Value.Over(time.Second), At: s.Time}
			for j, c := range p.Running {
				used := c.CPUTotal.Used + c.CPU.Value.Over(time.Second)
				p.Running[j].CPUTotal = metrics.CPUTotal{Used: used, At: s.Time}
			}
		}
		s.Node.CPU = metrics.Some(cpu)
		s.MemoryScopes = []metrics.MemoryScope{pool}
		if s.Err != nil {
			s.Node.CPU = metrics.Maybe[api.Millicores]{}
			s.MemoryScopes = nil
		}
		s.decision = s.engine.Decide(&s.Snapshot, s.settings)
		s.refusals = append(s.refusals, s.decision.Refusals...)
		for _, e := range s.decision.Evictions {
			answer := s.answer(e)
			outcome := plan.Outcome{Eviction: e, Time: s.Time, Answer: answer}
			if answer == plan.Unanswered {
				outcome.Err = errors.New("the API server is away")
			}
			s.engine.Learn(outcome)
			if answer == plan.Accepted {
				s.evicted = append(s.evicted, e.Owner.Name)
				victim := slices.IndexFunc(s.Pods, func(p metrics.PodSample) bool { return p.Owner == e.Owner })
				s.Pods[victim].EndsBy = s.Time.Add(e.Grace)
			}
		}
	}
}

func (s *scene) claims(path workload.CgroupPath, knob plan.Knob) (values []plan.Value) {
	for _, setting := range s.decision.Plan.Settings {
		if setting.Cgroup == path && setting.Value.Knob == knob {
			values = append(values, setting.Value)
		}
	}
	return values
}

func (s *scene) expect(path workload.CgroupPath, values ...plan.Value) {
	s.Helper()
	for _, want := range values {
		if got := s.claims(path, want.Knob); !slices.Contains(got, want) {
			s.Errorf("%s has %+v, not %+v", path, got, want)
		}
	}
}

func (s *scene) expectNone(path workload.CgroupPath, knob plan.Knob) {
	s.Helper()
	if got := s.claims(path, knob); len(got) > 0 {
		s.Errorf("%s has %+v", path, got)
	}
}

func (s *scene) expectFeature(name api.FeatureName, state api.FeatureState, inReason string) {
	s.Helper()
	f := s.decision.Features[slices.IndexFunc(s.decision.Features, func(f api.Feature) bool { return f.Name == name })]
	if f.State != state || !strings.Contains(f.Reason, inReason) {
		s.Errorf("got %+v, not %s with %q", f, state, inReason)
	}
}

func (s *scene) expectEvicted(names ...string) {
	s.Helper()
	if !slices.Equal(s.evicted, names) {
		s.Errorf("evicted %v, not %v", s.evicted, names)
	}
}

// quota is the last decision's for a cgroup, or zero.
func (s *scene) quota(path workload.CgroupPath) api.Millicores {
	if s.decision == nil || len(s.claims(path, plan.KnobQuota)) == 0 {
		return 0
	}
	return s.claims(path, plan.KnobQuota)[0].CPU
}
