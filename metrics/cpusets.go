package metrics

import (
	"cmp"
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cpulist"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/topology"
)

// CPUSets says whether Headroom may confine pods to CPUs.
type CPUSets struct {
	// Usable is the CPUs that pods may run on. Isolated is those of isolcpus, where only tasks pinned to them run.
	Usable, Isolated cpuset.CPUSet
	// UnavailableReason says why Headroom may not set cpusets, and is empty if it may.
	UnavailableReason string
	// StaleReason says what could not be read. The other fields then keep their last known values.
	StaleReason string
	// KubeletBindsMemory is set under the kubelet's static memory manager.
	KubeletBindsMemory bool
	// Kubelet holds the pins of the kubelet's static CPU manager, and KubeletShared its shared pool.
	Kubelet       []api.Pin
	KubeletShared string

	// unpinned is the capacity of the CPUs that the kubelet lets any pod use, and zero if that is unknown.
	unpinned api.Millicores
	// kubeletHeld is the capacity of each pod's pins in Kubelet.
	kubeletHeld map[types.UID]api.Millicores
}

// HeldByKubelet is the CPU that the kubelet's static CPU manager has given a pod for its exclusive use.
func (c CPUSets) HeldByKubelet(pod workload.PodKey) api.Millicores {
	return c.kubeletHeld[types.UID(pod.UID)]
}

// SharedCapacity is the CPU that the kubelet lets any pod use.
func (s *Snapshot) SharedCapacity() api.Millicores {
	return cmp.Or(s.CPUSets.unpinned, s.Topology.Capacity())
}

// KubeletPolicies describes the other components of a node that hand out CPUs and NUMA memory.
type KubeletPolicies struct {
	// CPU is the state of the kubelet's CPU manager.
	CPU struct {
		PolicyName string `json:"policyName"`
		Shared     string `json:"defaultCpuSet"`
		// Entries holds each container's CPUs, by pod and name.
		Entries map[types.UID]map[string]string `json:"entries"`
	}
	// StaticMemory is whether the memory manager's policy is Static.
	StaticMemory bool
	// CPUDriver is whether dra-driver-cpu is registered.
	CPUDriver bool
}

// ReadKubeletPolicies reads the kubelet's state files. It fails if the CPU manager's policy cannot be read.
func ReadKubeletPolicies(kubeletDir string) (KubeletPolicies, error) {
	var policies KubeletPolicies
	var memory struct {
		PolicyName string `json:"policyName"`
	}
	data, _ := os.ReadFile(filepath.Join(kubeletDir, "memory_manager_state"))
	policies.StaticMemory = json.Unmarshal(data, &memory) == nil && memory.PolicyName == "Static"
	drivers, _ := filepath.Glob(filepath.Join(kubeletDir, "plugins_registry", "dra.cpu*"))
	policies.CPUDriver = len(drivers) > 0

	data, err := os.ReadFile(filepath.Join(kubeletDir, "cpu_manager_state"))
	if err != nil {
		return policies, err
	}
	return policies, json.Unmarshal(data, &policies.CPU)
}

// AssumeNoCPUManager makes the sampler assume the CPU manager policy "none" while the kubelet's state is unreadable.
// Call it if the previous agent confined pods to CPUs, which it did only under that policy.
func (s *Sampler) AssumeNoCPUManager() { s.knewCPUManager = true }

// probeCPUSets refuses to share cpusets with the kubelet's static CPU manager:
// the two would overwrite each other, and on v1 new containers could not start.
func (s *Sampler) probeCPUSets(last CPUSets) CPUSets {
	usable, err := s.layout.EffectiveCPUs(s.layout.Pods)
	if err != nil || usable.IsEmpty() {
		if last.Usable.IsEmpty() {
			return CPUSets{UnavailableReason: "pods have no cpuset controller"}
		}
		last.StaleReason = "the pods' CPUs cannot be read"
		return last
	}
	sets := CPUSets{Usable: usable, Isolated: topology.IsolatedCPUs(s.host.Sys)}
	sets.unpinned = topology.Capacity(usable.Difference(sets.Isolated))

	policies, err := ReadKubeletPolicies(s.host.KubeletDir)
	sets.KubeletBindsMemory = policies.StaticMemory
	switch {
	case err != nil:
		sets.StaleReason = fmt.Sprintf("the kubelet's CPU manager policy is unknown: %v", err)
		if !s.knewCPUManager {
			return CPUSets{UnavailableReason: sets.StaleReason, StaleReason: sets.StaleReason}
		}
		if last.UnavailableReason != "" {
			last.StaleReason = sets.StaleReason
			return last
		}
		return sets
	case policies.CPU.PolicyName != "none":
		sets = kubeletCPUSets(policies, sets.Isolated)
	case policies.CPUDriver:
		sets = CPUSets{UnavailableReason: "dra-driver-cpu hands out this node's CPUs"}
	}
	s.knewCPUManager = true
	return sets
}

func kubeletCPUSets(policies KubeletPolicies, isolated cpuset.CPUSet) CPUSets {
	state := policies.CPU
	shared, _ := cpulist.Parse(state.Shared)
	sets := CPUSets{
		UnavailableReason: fmt.Sprintf("the kubelet's CPU manager policy is %q", state.PolicyName),
		KubeletShared:     state.Shared,
		unpinned:          topology.Capacity(shared.Difference(isolated)),
		kubeletHeld:       map[types.UID]api.Millicores{},
	}
	for uid, containers := range state.Entries {
		// An init container's CPUs are reused by the containers after it.
		held := cpuset.New()
		for name, list := range containers {
			sets.Kubelet = append(sets.Kubelet, api.Pin{UID: uid, Container: name, CPUs: list, Held: list})
			cpus, _ := cpulist.Parse(list)
			held = held.Union(cpus)
		}
		sets.kubeletHeld[uid] = topology.Capacity(held)
	}
	slices.SortFunc(sets.Kubelet, func(a, b api.Pin) int {
		return cmp.Or(cmp.Compare(a.UID, b.UID), cmp.Compare(a.Container, b.Container))
	})
	return sets
}
