package placement

import (
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"
	corelisters "k8s.io/client-go/listers/core/v1"
	resourcehelper "k8s.io/component-helpers/resource"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/internal/cpualloc"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// nvidiaGPU is the resource of NVIDIA's device plugin, which may share one card among many pods.
const nvidiaGPU = "nvidia.com/gpu"

// request is what a pod asks of a node's hardware.
type request struct {
	pod  *workload.Pod
	pins bool
	gpus int
	// wholeCards is set if the GPUs come from Headroom's device plugin, which never shares a card.
	wholeCards bool
}

func requestOf(pod *corev1.Pod, namespaces corelisters.NamespaceLister) request {
	req := request{pod: load.Read(pod, namespaces)}
	req.pins = cpualloc.AsksForPins(req.pod)
	if req.pod.WantsGPU {
		limits := resourcehelper.PodLimits(pod, resourcehelper.PodResourcesOptions{})
		headroomGPUs := int(limits.Name(api.GPUResource, "").Value())
		req.gpus = headroomGPUs + int(limits.Name(nvidiaGPU, "").Value())
		req.wholeCards = headroomGPUs > 0
	}
	return req
}

// forecast simulates the agent's CPU and GPU allocators, starting from the node's report: first for the existing pods
// that the report does not show yet, and then for the incoming pod.
type forecast struct {
	report   *reports.Topology
	existing []request
	incoming request
	// cards holds each pod's GPUs, as indexes into the report's.
	cards map[types.UID][]int
}

// run returns the merit of the incoming pod's allocation: higher is better, and 0 means that it cannot be predicted. An
// error says why the node cannot serve the pod.
func (f *forecast) run() (merit float64, err error) {
	merit = 1
	if f.incoming.gpus > 0 || slices.ContainsFunc(f.existing, func(req request) bool { return req.gpus > 0 }) {
		merit, err = f.gpus()
		if err != nil {
			return 0, err
		}
	}
	if !f.incoming.pins {
		return merit, nil
	}
	locality, err := f.cpus()
	return merit * locality, err
}

// gpus returns 1 plus the mean score of the links between the incoming pod's cards.
func (f *forecast) gpus() (merit float64, err error) {
	all := f.report.GPUs
	f.cards = map[types.UID][]int{}
	var free []int
	known := len(all) > 0
	for i, card := range all {
		held := false
		for _, req := range f.existing {
			isThisPod := func(o api.DeviceOwner) bool {
				return o.Namespace == req.pod.Owner.Namespace && o.Name == req.pod.Owner.Name
			}
			if slices.ContainsFunc(card.Owners, isThisPod) {
				held = true
				f.cards[req.pod.Owner.UID] = append(f.cards[req.pod.Owner.UID], i)
			}
		}
		switch {
		case held || card.Problem != "" || card.MIG:
			// A card whose pods have left the node counts as free, even before the next report says so.
		case card.Free || len(card.Owners) > 0:
			free = append(free, i)
		default:
			known = false
		}
	}
	take := func(req request) []int {
		if uid := req.pod.Owner.UID; len(f.cards[uid]) < req.gpus {
			if chosen := gpu.Choose(all, free, f.cards[uid], req.gpus); chosen != nil {
				f.cards[uid] = chosen
				free = slices.DeleteFunc(free, func(i int) bool { return slices.Contains(chosen, i) })
			}
		}
		return f.cards[req.pod.Owner.UID]
	}
	for _, req := range f.existing {
		take(req)
	}
	chosen := take(f.incoming)
	switch {
	case len(chosen) < f.incoming.gpus && known && f.incoming.wholeCards:
		return 0, fmt.Errorf("had %d healthy GPUs free, not %d", len(free), f.incoming.gpus)
	case len(chosen) < f.incoming.gpus:
		return 0, nil
	}
	sum := 0
	pairs := max(1, len(chosen)*(len(chosen)-1))
	for _, a := range chosen {
		for _, b := range chosen {
			if a != b && b < len(all[a].Links) {
				sum += gpu.Score(all[a].Links[b])
			}
		}
	}
	return 1 + float64(sum)/float64(pairs), nil
}

func (f *forecast) gpuNUMANodes(pod *workload.Pod) (nodes []int, known bool) {
	for _, i := range f.cards[pod.Owner.UID] {
		if node := f.report.GPUs[i].NUMANode; node != nil {
			nodes = append(nodes, int(*node))
		}
	}
	return nodes, true
}

// cpus returns 1 if the pod's CPUs would share one L3 domain, on the NUMA node of its memory and GPUs, and less the
// more they are spread.
func (f *forecast) cpus() (locality float64, err error) {
	r := f.report
	if !r.Pinning.Enabled {
		return 0, nil
	}
	var settings api.Settings
	settings.CPU.Pinning = r.Pinning
	machine := cpualloc.Machine{Topology: r.Machine, Usable: r.Usable, GPUNodes: f.gpuNUMANodes}
	pods := make([]*workload.Pod, len(f.existing), len(f.existing)+1)
	for i, req := range f.existing {
		pods[i] = req.pod
	}
	pins := cpualloc.Assign(&r.Pins, machine, pods, settings)
	pins = cpualloc.Assign(pins, machine, append(pods, f.incoming.pod), settings)

	uid := f.incoming.pod.Owner.UID
	if i := slices.IndexFunc(pins.Refusals, func(r plan.PinRefusal) bool { return r.Owner.UID == uid }); i >= 0 {
		return 0, errors.New("could not pin the pod: " + pins.Refusals[i].Why)
	}
	var held cpuset.CPUSet
	locality = 1
	for _, pin := range pins.List {
		if pin.Owner.UID == uid {
			held = held.Union(pin.Held)
			if pin.Memory > 0 && pin.Mems.IsEmpty() && len(r.Machine.Nodes) > 1 {
				locality = 0.75
			}
		}
	}
	nodes, _ := f.gpuNUMANodes(f.incoming.pod)
	for _, node := range r.Machine.NodesOf(held) {
		nodes = append(nodes, node.ID)
	}
	domains := 0
	for _, l3 := range r.Machine.L3s {
		if !l3.CPUs.Intersection(held).IsEmpty() {
			domains++
		}
	}
	return locality / float64(max(1, cpuset.New(nodes...).Size())) * (1 + 1/float64(max(1, domains))) / 2, nil
}
