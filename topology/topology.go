// Package topology describes the node's CPUs.
package topology

import (
	"fmt"
	"os"
	"path/filepath"
	"strconv"
	"strings"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
)

// Topology is the node's online CPUs, grouped by physical core.
type Topology struct {
	CPUs cpuset.CPUSet
	// Cores is ordered by lowest CPU. Cores may differ in size: some machines mix
	// kinds, and a thread can be offline.
	Cores []cpuset.CPUSet
}

// Capacity is what the kubelet calls the node's CPU capacity.
func (t Topology) Capacity() api.Millicores { return Capacity(t.CPUs) }

// Capacity is the CPU time that a set of CPUs offers.
func Capacity(cpus cpuset.CPUSet) api.Millicores { return api.Millicores(1000 * cpus.Size()) }

// SMT reports whether any core has more than one thread online.
func (t Topology) SMT() bool { return len(t.Cores) < t.CPUs.Size() }

// Refresh returns the topology below a sysfs mount. That costs one read while
// the online CPUs are still those of t.
func (t Topology) Refresh(sys string) (Topology, error) {
	dir := filepath.Join(sys, "devices/system/cpu")
	online, err := readSet(filepath.Join(dir, "online"))
	if err != nil || online.Equals(t.CPUs) {
		return t, err
	}
	fresh := Topology{CPUs: online}
	// Sibling lists are the truth; core ids repeat across sockets and dies.
	for left := online; !left.IsEmpty(); {
		cpu := left.List()[0]
		core := cpuset.New(cpu)
		// Some hypervisors describe no topology, which makes each CPU a core.
		if siblings, err := readSet(filepath.Join(dir, "cpu"+strconv.Itoa(cpu), "topology/thread_siblings_list")); err == nil {
			core = core.Union(siblings.Intersection(left))
		}
		fresh.Cores = append(fresh.Cores, core)
		left = left.Difference(core)
	}
	return fresh, nil
}

func readSet(path string) (cpuset.CPUSet, error) {
	data, err := os.ReadFile(path)
	if err != nil {
		return cpuset.New(), err
	}
	set, err := cpuset.Parse(strings.Trim(string(data), "\n\x00 "))
	if err != nil {
		return set, fmt.Errorf("%s: %w", path, err)
	}
	return set, nil
}
