// Package doctor checks a machine or a cluster against what each feature needs. It changes nothing.
package doctor

import (
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/topology"
)

// Result is the outcome of a check.
type Result string

// Limited means that a feature is missing or weaker, and Failed that Headroom will not work or may do harm.
const (
	OK      Result = "ok"
	Limited Result = "limited"
	Failed  Result = "failed"
)

// Check is one finding.
type Check struct {
	Name   string `json:"name"`
	Result Result `json:"result"`
	Needs  string `json:"needs,omitempty"`
	Found  string `json:"found"`
	Fix    string `json:"fix,omitempty"`
}

// Machine says where a node's files are. Root is where its filesystem is mounted; the other paths are the node's own.
type Machine struct {
	Root, KubeletDir, NRISocket string
	Kubepods                    workload.CgroupPath
}

func (m Machine) path(name string) string { return filepath.Join(m.Root, name) }

func (m Machine) has(name string) bool {
	_, err := os.Stat(m.path(name))
	return err == nil
}

// Checks probes the machine in the same way as the agent, and returns the findings.
func (m Machine) Checks() []Check {
	const mount = "/sys/fs/cgroup"
	layout, err := cgroup.Discover(m.path(mount), m.Kubepods, nil)
	if err != nil {
		return []Check{checkOf(api.FeatureMetrics, Failed, err.Error()), m.rivals()}
	}
	host := metrics.Host{Proc: m.path("/proc"), Sys: m.path("/sys"), KubeletDir: m.path(m.KubeletDir)}
	sampler, err := metrics.NewSampler(host, layout)
	if err != nil {
		return []Check{checkOf(api.FeatureMetrics, Failed, err.Error()), m.rivals()}
	}
	defer sampler.Close()
	sampler.Configure(api.DefaultSettings())
	snapshot := sampler.Sample(time.Now(), nil, workload.Amount{}, true)

	checks := []Check{checkOf(api.FeatureMetrics, OK, layout.String())}
	for _, program := range []api.Feature{snapshot.RunQueueDelay, snapshot.RequestLatency} {
		if program.State == api.StateActive {
			checks = append(checks, checkOf(program.Name, OK, "its BPF programs load"))
		} else {
			checks = append(checks, checkOf(program.Name, Limited, program.Reason))
		}
	}
	for _, info := range qos.Policies() {
		if info.Requires.Check == nil {
			continue
		}
		result := Limited
		found, ok := info.Requires.Check(snapshot)
		if ok {
			result = OK
		}
		checks = append(checks, checkOf(info.Name, result, found))
	}
	checks = append(checks, m.nri(), m.gpus(), m.rivals())
	return append(checks, m.quirks()...)
}

func (m Machine) nri() Check {
	if m.has(m.NRISocket) {
		return checkOf(api.FeatureNRI, OK, m.NRISocket+" exists")
	}
	return checkOf(api.FeatureNRI, Limited, "there is no "+m.NRISocket)
}

func (m Machine) gpus() Check {
	cards := len(topology.GPUsOnBus(m.path("/sys")))
	library := gpu.Host{DriverRoot: m.Root}.Library()
	switch {
	case library != "":
		return checkOf(api.FeatureGPU, OK, fmt.Sprintf("%d NVIDIA GPUs, and %s", cards, library))
	case cards > 0:
		return checkOf(api.FeatureGPU, Limited, fmt.Sprintf("%d NVIDIA GPUs, and no libnvidia-ml.so", cards))
	}
	return checkOf(api.FeatureGPU, OK, "no NVIDIA GPU")
}

func (m Machine) rivals() Check {
	var found []string
	commands, _ := filepath.Glob(m.path("/proc/[0-9]*/cmdline"))
	for _, file := range commands {
		data, _ := os.ReadFile(file)
		program, _, _ := strings.Cut(string(data), "\x00")
		if name := filepath.Base(program); isRival(name) {
			found = append(found, fmt.Sprintf("%s (process %s)", name, filepath.Base(filepath.Dir(file))))
		}
	}
	return rivalsCheck(found)
}

// isRival reports whether a program or image name is that of another node agent that writes the same cgroup files.
func isRival(name string) bool {
	rivals := []string{
		"koordlet", "ack-koordlet", "katalyst-agent", "crane-agent", "vc-agent", "volcano-agent", "cri-resmgr",
	}
	return slices.Contains(rivals, name) ||
		strings.HasPrefix(name, "nri-resource-policy") || strings.HasPrefix(name, "nri-memory-qos")
}

func rivalsCheck(found []string) Check {
	c := Check{Name: "Rivals", Result: OK, Needs: "no other agent that writes pods' cgroups", Found: "none"}
	if len(found) > 0 {
		c.Result = Failed
		c.Found = strings.Join(found, ", ")
		c.Fix = "remove it from these nodes, or keep Headroom there in mode: observe"
	}
	return c
}
