package qos

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/topology"
)

// pinScene has two NUMA nodes of four cores, whose two threads are numbered side by side.
func pinScene(t *testing.T) (*scene, map[string][]int) {
	t.Helper()
	s := newScene(t)
	s.settings.CPU.Pinning.BindMemory = true
	gpuNodes := map[string][]int{}
	s.Topology = topology.Topology{}
	for node := range 2 {
		var cpus cpuset.CPUSet
		for core := 4 * node; core < 4*node+4; core++ {
			threads := cpuset.New(2*core, 2*core+1)
			s.Topology.Cores = append(s.Topology.Cores, threads)
			s.Topology.Places = append(s.Topology.Places, topology.Place{Node: node, L3: node})
			cpus = cpus.Union(threads)
		}
		s.Topology.Nodes = append(s.Topology.Nodes, topology.Node{ID: node, CPUs: cpus, Memory: 5000 * mi})
		s.Topology.L3s = append(s.Topology.L3s, topology.L3{ID: node, CPUs: cpus})
		s.Topology.CPUs = s.Topology.CPUs.Union(cpus)
	}
	s.CPUSets.Usable = s.Topology.CPUs
	s.engine = pinningEngine(&s.Snapshot, gpuNodes)
	return s, gpuNodes
}

// pinned adds a Guaranteed pod with a container, named a, b and so on, for each request.
func (s *scene) pinned(name string, class api.Class, requests ...api.Millicores) *metrics.PodSample {
	var containers []workload.ContainerSpec
	var total api.Millicores
	for i, request := range requests {
		containers = append(containers, workload.ContainerSpec{
			Name:        string(rune('a' + i)),
			Request:     request,
			Limit:       request,
			MemoryLimit: 1000 * mi,
		})
		total += request
	}
	p := s.add(name, class, corev1.PodQOSGuaranteed, containers...)
	p.Request = total
	p.Limit = total
	p.HasCPULimit = true
	p.Created = s.Time.Add(time.Duration(len(s.Pods)))
	return p
}

func set(list string) cpuset.CPUSet {
	cpus, _ := cpuset.Parse(list)
	return cpus
}

// expectPins checks every pin, each written pod/container=cpus@mems.
func (s *scene) expectPins(want, inRefusal string) {
	s.Helper()
	s.run(1)
	var got []string
	for _, pin := range s.decision.Pins.List {
		got = append(got, fmt.Sprintf("%s/%s=%v@%v", pin.Owner.Name, pin.Owner.Container, pin.CPUs, pin.Mems))
	}
	refusals := fmt.Sprint(s.decision.Pins.Refusals)
	refusedAsWanted := strings.Contains(refusals, inRefusal) && (inRefusal == "") == (refusals == "[]")
	if strings.Join(got, " ") != want || !refusedAsWanted {
		s.Errorf("the pins are %q, not %q; refused: %s", got, want, refusals)
	}
}

func TestEveryoneElseMakesRoom(t *testing.T) {
	s, _ := pinScene(t)
	x := s.pinned("x", api.ClassExclusive, 4000, 100)
	p := s.pinned("p", api.ClassPinned, 1500)
	other := s.add("other", api.ClassNone, corev1.PodQOSBestEffort)
	batch := s.batch("batch", 0, 0)
	s.expectPins("p/a=4-5@0 x/a=0-3@0", "")
	s.expect(x.Running[0].Cgroup, plan.CPUs(set("0-3")), plan.Mems(set("0")))
	s.expect(x.Running[1].Cgroup, plan.CPUs(set("6-15")))
	s.expect(other.Cgroup, plan.CPUs(set("6-15")))
	s.expect(batch.Cgroup, plan.CPUs(set("4-15")))

	// The quota goes only once the kernel shows the pin.
	s.expectNone(p.Cgroup, plan.KnobQuota)
	p.Running[0].CPUs = set("4-5")
	s.run(1)
	s.expect(p.Running[0].Cgroup, plan.Quota(0).AsFloor())
	s.expect(p.Cgroup, plan.Quota(0).AsFloor())

	// A ceiling makes CPU Suppress choose cores too, and a fast tick must keep both claims.
	s.settings.CPU.Suppress.ThresholdPercent = 85
	s.settings.CPU.Suppress.Method = api.MethodCPUSet
	s.run(1)
	s.Full = false
	s.run(1)
	if _, confined := suppressLimits(s.decision); !confined.IsSubsetOf(set("4-15")) {
		t.Errorf("batch work is confined to %v", confined)
	}
	s.expect(batch.Cgroup, plan.CPUs(set("4-15")))

	s.Full = true
	s.settings.CPU.Suppress.Enabled = false
	s.run(100)
	if got := s.decision.Offer.CPU.UnusedRequests; got != 4000 {
		t.Errorf("lending sets %v aside for the exclusive pod", got)
	}
	s.settings.CPU.Pinning.Enabled = false
	s.run(1)
	s.expectNone(other.Cgroup, plan.KnobCPUs)
}

func TestPinsMoveOnlyWhenTheyMust(t *testing.T) {
	s, _ := pinScene(t)
	s.pinned("first", api.ClassPinned, 6000)
	p := s.pinned("p", api.ClassPinned, 2000)
	s.expectPins("first/a=0-5@0 p/a=6-7@0", "")
	s.Pods[0].Class = api.ClassNone
	s.Pods[0].Request = 0
	s.expectPins("p/a=6-7@0", "")
	before := s.decision.Pins
	s.run(1)
	if s.decision.Pins != before {
		t.Error("nothing changed, but the pins are new")
	}

	p.Containers[0].Request = 16000
	s.expectPins("p/a=6-7@0", "it would leave 0m for the other pods")
	p.Containers[0].Request = 2000
	s.settings.CPU.Pinning.ReservedCPUs = "0,7"
	s.expectPins("p/a=2-3@0", "")
	s.CPUSets.Usable = s.CPUSets.Usable.Difference(set("3"))
	s.expectPins("p/a=4-5@0", "")

	s.CPUSets = metrics.CPUSets{UnavailableReason: `the kubelet's CPU manager policy is "static"`}
	s.expectPins("", "static")
	s.expectFeature(api.FeatureCPUPinning, api.StateUnsupported, "static")
}

func TestWhereAPodGoes(t *testing.T) {
	for name, c := range map[string]struct {
		requests        []api.Millicores
		change          func(*scene, *metrics.PodSample, map[string][]int)
		annotation      string
		want, inRefusal string
	}{
		"near its GPU": {
			requests: []api.Millicores{2000},
			want:     "p/a=8-9@1",
			change: func(_ *scene, p *metrics.PodSample, gpus map[string][]int) {
				p.WantsGPU = true
				gpus["p"] = []int{1}
			},
		},
		"waiting for its GPU": {
			requests: []api.Millicores{2000},
			change:   func(_ *scene, p *metrics.PodSample, _ map[string][]int) { p.WantsGPU = true },
		},
		"where its memory fits": {
			requests: []api.Millicores{2000},
			want:     "p/a=8-9@1",
			change: func(s *scene, _ *metrics.PodSample, _ map[string][]int) {
				s.Topology.Nodes[0].Memory = 500 * mi
			},
		},
		"unbound if it fits nowhere": {
			requests: []api.Millicores{2000},
			want:     "p/a=0-1@",
			change: func(_ *scene, p *metrics.PodSample, _ map[string][]int) {
				p.Containers[0].MemoryLimit = 6000 * mi
			},
		},
		"its containers together": {
			requests: []api.Millicores{4000, 4000},
			want:     "p/a=8-11@1 p/b=12-15@1",
			change: func(s *scene, _ *metrics.PodSample, _ map[string][]int) {
				s.settings.CPU.Pinning.ReservedCPUs = "0"
			},
		},
		"over two nodes": {requests: []api.Millicores{6000, 6000}, want: "p/a=0-5@0 p/b=8-13@1"},
		"but not if required": {
			requests:   []api.Millicores{6000, 6000},
			annotation: "singleNUMANode: true",
			inRefusal:  "on one NUMA node is 2",
		},
		"spread and unbound": {
			requests:   []api.Millicores{2000},
			annotation: "bindMemory: false",
			want:       "p/a=0,2@",
			change: func(s *scene, _ *metrics.PodSample, _ map[string][]int) {
				s.settings.CPU.Pinning.Threads = api.ThreadsSpread
			},
		},
		"too small": {requests: []api.Millicores{500}, inRefusal: "no container requests a whole CPU"},
		"not at others' cost": {
			requests:  []api.Millicores{1000},
			inRefusal: "it would leave 8000m for the other pods, which is too little",
			change: func(s *scene, _ *metrics.PodSample, _ map[string][]int) {
				s.settings.CPU.Pinning.WholeL3 = true
				s.pinned("other", api.ClassNone, 9000)
			},
		},
	} {
		t.Run(name, func(t *testing.T) {
			s, gpus := pinScene(t)
			p := s.pinned("p", api.ClassPinned, c.requests...)
			s.override(p, api.PinningKey, c.annotation)
			if c.change != nil {
				c.change(s, p, gpus)
			}
			s.expectPins(c.want, c.inRefusal)
		})
	}
}

func TestPinsUnderChurn(t *testing.T) {
	for seed := range uint64(20) {
		s, _ := pinScene(t)
		s.settings.CPU.Pinning.Threads = api.ThreadsSpread
		s.settings.CPU.Pinning.WholeL3 = true
		const plain = "{threads: pack, wholeL3: false}"
		random := rand.New(rand.NewPCG(seed, 0))
		for step := range 60 {
			switch n := random.IntN(10); {
			case n < 5:
				class := []api.Class{api.ClassPinned, api.ClassExclusive}[n%2]
				p := s.pinned(fmt.Sprint(step), class, api.Millicores(1000+random.IntN(3000)))
				p.Request = p.Containers[0].Request * api.Millicores(random.IntN(2))
				s.override(p, api.PinningKey, []string{plain, plain, "wholeL3: false", "threads: pack"}[random.IntN(4)])
			case n < 8 && len(s.Pods) > 0:
				i := random.IntN(len(s.Pods))
				s.Pods = slices.Delete(s.Pods, i, i+1)
			case n == 8:
				s.settings.CPU.Pinning.ReservedCPUs = fmt.Sprint(random.IntN(16))
			default:
				s.CPUSets.Usable = s.Topology.CPUs.Difference(cpuset.New(random.IntN(16), random.IntN(16)))
			}
			s.run(1)
			if !s.decision.Pins.Any() {
				continue
			}
			left := s.CPUSets.Usable
			for _, pin := range s.decision.Pins.List {
				free := left.Difference(set(s.settings.CPU.Pinning.ReservedCPUs))
				if !pin.Held.IsSubsetOf(free) || pin.CPUs.Size() < pin.Request.CPUs {
					t.Fatalf("seed %d, step %d: %+v is not within %v", seed, step, pin, left)
				}
				left = left.Difference(pin.Held)
			}
			if left.IsEmpty() || !left.Equals(s.decision.Pins.Shared) {
				t.Fatalf("seed %d, step %d: the shared pool is %v, and %v is left",
					seed, step, s.decision.Pins.Shared, left)
			}
		}
		s.Pods = nil
		s.run(1)
		if s.decision.Pins != nil {
			t.Errorf("seed %d: with no pods, the pins are %+v", seed, s.decision.Pins)
		}
	}
}

func TestAStartingContainerIsPinnedBetweenTicks(t *testing.T) {
	s, _ := pinScene(t)
	s.run(1)
	p := s.pinned("p", api.ClassExclusive, 2000)
	pins := s.engine.allocator.OnContainerStart(p.Pod, "a")
	got := values(s.decision.OnContainerStart(*p, pins).Settings)
	if !strings.Contains(fmt.Sprint(pins.List), "0-1") || len(got) == 0 {
		t.Errorf("the pins are %+v, and the settings %+v", pins, got)
	}
	s.expectPins("p/a=0-1@0", "")
}
