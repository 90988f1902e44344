// Package traffic reads pods' network counters and TCP connections, and is the reconciler's backend for their
// bandwidth. All that it sets is inside a pod's own network namespace, and so ends with the pod.
package traffic

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strconv"

	"github.com/prometheus/procfs"
	"github.com/vishvananda/netns"

	"github.com/headroom-dev/headroom/internal/workload"
)

// PodInterface is the name that container runtimes give a pod's first interface.
const PodInterface = "eth0"

var errNoProcess = fmt.Errorf("the pod has no process: %w", fs.ErrNotExist)

// Members lists what runs in a pod.
type Members interface {
	// FirstProcesses has one process of each of the pod's containers.
	FirstProcesses(pod workload.CgroupPath) []int
}

// Namespace is the network namespace of a process. Nothing here stays open between calls, since an open file
// or socket would keep the namespace, and so the pod's address, alive after the pod.
type Namespace struct {
	// dir is the process's folder in procfs.
	dir string
	// IsNodes is set for the node's own namespace, which a pod with hostNetwork shares.
	IsNodes bool
}

// NodeNamespace is that of process 1. proc is where the node's procfs is mounted.
func NodeNamespace(proc string) Namespace {
	return Namespace{dir: filepath.Join(proc, "1"), IsNodes: true}
}

// PodNamespace finds a pod's namespace through its oldest container. That is the sandbox, if the runtime keeps one,
// and unlike the pod's own programs the sandbox never moves to another namespace.
func PodNamespace(proc string, members Members, pod workload.CgroupPath) (Namespace, error) {
	procFS, err := procfs.NewFS(proc)
	if err != nil {
		return Namespace{}, err
	}
	var oldest procfs.ProcStat
	for _, pid := range members.FirstProcesses(pod) {
		process, err := procFS.Proc(pid)
		if err != nil {
			continue
		}
		if stat, err := process.Stat(); err == nil && (oldest.PID == 0 || stat.Starttime < oldest.Starttime) {
			oldest = stat
		}
	}
	if oldest.PID == 0 {
		return Namespace{}, errNoProcess
	}
	n := Namespace{dir: filepath.Join(proc, strconv.Itoa(oldest.PID))}
	own, ownErr := os.Stat(n.file())
	nodes, nodesErr := os.Stat(NodeNamespace(proc).file())
	if err := errors.Join(ownErr, nodesErr); err != nil {
		return Namespace{}, err
	}
	n.IsNodes = os.SameFile(own, nodes)
	return n, nil
}

// Process is the folder in procfs through which the namespace was found.
func (n Namespace) Process() string { return n.dir }

func (n Namespace) file() string { return filepath.Join(n.dir, "ns/net") }

func (n Namespace) open() (netns.NsHandle, error) { return netns.GetFromPath(n.file()) }

// hasEnded reports whether the process has, even if its parent has yet to collect it.
func (n Namespace) hasEnded() bool {
	_, err := os.Stat(n.file())
	return err != nil
}
