// Package cgroup finds the kubelet's cgroups, reads their counters, and is
// the reconciler's backend for their files.
package cgroup

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/workload"
)

// Version is the cgroup interface that holds the CPU controller.
type Version int

// A hybrid host is V1.
const (
	V1 Version = 1
	V2 Version = 2
)

// Path is this package's short name for a cgroup's path.
type Path = workload.CgroupPath

// Layout is where the kubelet keeps its pods' cgroups on this node.
type Layout struct {
	Mount   string
	Version Version
	// Pods is the parent of all pods: /kubepods, /kubepods.slice or a nested one.
	Pods Path
	// Proc and Sys are where the node's procfs and sysfs are mounted. Discover leaves them to its caller.
	Proc, Sys string
}

// maxDepth reaches a kind node's pods from the host that runs the node.
const maxDepth = 5

// Discover finds the layout below a cgroup mount. The pods that run on the node
// confirm it, and choose among several. A non-empty root skips the search.
func Discover(mount string, root Path, running []workload.PodKey) (Layout, error) {
	l := Layout{Mount: mount, Version: V2}
	if !exists(filepath.Join(mount, "cgroup.controllers")) {
		l.Version = V1
		if !exists(l.file("cpu", "/", "cpu.shares")) {
			return l, fmt.Errorf("%s is neither a cgroup v2 mount nor holds a v1 cpu controller", mount)
		}
	}
	candidates := []Path{Path(path.Join("/", string(root)))}
	if root == "" {
		candidates = l.search("/", maxDepth)
	}
	var confirmed []Path
	for _, l.Pods = range candidates {
		hasCgroup := func(pod workload.PodKey) bool { return exists(l.file("cpu", l.Pod(pod), "")) }
		if exists(l.file("cpu", l.Pods, "")) && (len(running) == 0 || slices.ContainsFunc(running, hasCgroup)) {
			confirmed = append(confirmed, l.Pods)
		}
	}
	switch {
	case len(confirmed) == 1:
		l.Pods = confirmed[0]
		return l, nil
	case len(candidates) == 0:
		return l, fmt.Errorf("no kubepods cgroup within %d levels of %s; name it with --kubepods-cgroup",
			maxDepth, l.file("cpu", "/", ""))
	case len(confirmed) == 0:
		return l, fmt.Errorf("this node's pods are in none of %v below %s; name their parent with --kubepods-cgroup",
			candidates, mount)
	}
	return l, fmt.Errorf("any of %v below %s may be this node's; name one with --kubepods-cgroup", confirmed, mount)
}

// search does not look inside a match: what is there belongs to a nested cluster.
func (l Layout) search(below Path, depth int) (found []Path) {
	for _, child := range l.children("cpu", below) {
		name := path.Base(string(child))
		if name == "kubepods" || name == "kubepods.slice" || strings.HasSuffix(name, "-kubepods.slice") {
			found = append(found, child)
		} else if depth > 1 {
			found = append(found, l.search(child, depth-1)...)
		}
	}
	return found
}

func (l Layout) String() string {
	driver := "cgroupfs"
	if strings.HasSuffix(string(l.Pods), ".slice") {
		driver = "systemd"
	}
	return fmt.Sprintf("cgroup v%d, %s driver, pods in %s", l.Version, driver, l.Pods)
}

// Parent returns the cgroup that holds the pods of a Kubernetes QoS class.
func (l Layout) Parent(qos corev1.PodQOSClass) Path {
	if qos == corev1.PodQOSGuaranteed {
		return l.Pods
	}
	return child(l.Pods, strings.ToLower(string(qos)))
}

// Pod returns a pod's cgroup, which may not exist yet.
func (l Layout) Pod(pod workload.PodKey) Path { return child(l.Parent(pod.QoS), "pod"+pod.UID) }

// PodCgroups lists the pods that have a cgroup now.
func (l Layout) PodCgroups() (pods []Path) {
	parents := l.parents()
	for _, parent := range parents {
		pods = append(pods, l.children("cpu", parent)...)
	}
	return slices.DeleteFunc(pods, func(child Path) bool { return slices.Contains(parents, child) })
}

// Files lists the files of the pods' parent cgroup, which shows what the kernel and its controllers offer.
func (l Layout) Files() sets.Set[string] {
	files := sets.New[string]()
	for _, controller := range strings.Fields(l.either("cpu cpuset memory blkio", "unified")) {
		entries, _ := os.ReadDir(l.file(controller, l.Pods, ""))
		for _, entry := range entries {
			if !entry.IsDir() {
				files.Insert(entry.Name())
			}
		}
	}
	return files
}

func (l Layout) parents() []Path {
	return []Path{l.Pods, l.Parent(corev1.PodQOSBurstable), l.Parent(corev1.PodQOSBestEffort)}
}

// child follows systemd's rule below a slice: a name repeats its parent's, with
// a dash between levels and so none within one.
func child(parent Path, name string) Path {
	if stem, systemd := strings.CutSuffix(path.Base(string(parent)), ".slice"); systemd {
		name = stem + "-" + strings.ReplaceAll(name, "-", "_") + ".slice"
	}
	// Base keeps a hostile UID from leading out of the parent.
	return Path(path.Join(string(parent), path.Base(name)))
}

// Container is a container's cgroup. The sandbox is one too.
type Container struct {
	ID   string
	Path Path
}

// Containers lists what is in a pod's cgroup now, under any runtime's naming:
// ID, cri-containerd-ID.scope, crio-ID, crio-ID.scope or docker-ID.scope.
func (l Layout) Containers(pod Path) (containers []Container) {
	for _, child := range l.children("cpu", pod) {
		name := strings.TrimSuffix(path.Base(string(child)), ".scope")
		// CRI-O's monitor process carries the ID of the container that it watches.
		if !strings.HasPrefix(name, "crio-conmon-") {
			containers = append(containers, Container{ID: name[strings.LastIndex(name, "-")+1:], Path: child})
		}
	}
	return containers
}

// Exists reports whether a cgroup is there. It costs one system call.
func (l Layout) Exists(cgroup Path) bool {
	_, err := os.Stat(l.file("cpu", cgroup, ""))
	return !errors.Is(err, os.ErrNotExist)
}

func (l Layout) children(controller string, parent Path) (children []Path) {
	// A cgroup that vanishes meanwhile has no children.
	entries, _ := os.ReadDir(l.file(controller, parent, ""))
	for _, entry := range entries {
		if entry.IsDir() {
			children = append(children, Path(path.Join(string(parent), entry.Name())))
		}
	}
	return children
}

// subtree lists a cgroup and all below it, parents first.
func (l Layout) subtree(controller string, root Path) []Path {
	all := []Path{root}
	for i := 0; i < len(all); i++ {
		all = append(all, l.children(controller, all[i])...)
	}
	return all
}

func (l Layout) file(controller string, cgroup Path, name string) string {
	if l.Version == V2 {
		controller = ""
	}
	return filepath.Join(l.Mount, controller, string(cgroup), name)
}

// either picks a file name by version.
func (l Layout) either(v1, v2 string) string {
	if l.Version == V1 {
		return v1
	}
	return v2
}

func exists(path string) bool {
	_, err := os.Stat(path)
	return err == nil
}

// CPUFolder is a cgroup's folder in the hierarchy that has the CPU controller.
func (l Layout) CPUFolder(cgroup Path) string { return l.file("cpu", cgroup, "") }

// UnifiedFolder is a cgroup's folder in the v2 hierarchy. On a hybrid host, runtimes put containers there too.
func (l Layout) UnifiedFolder(cgroup Path) string { return l.file("unified", cgroup, "") }

// HasUnified is false on a host with cgroup v1 alone.
func (l Layout) HasUnified() bool { return exists(l.file("unified", "/", "cgroup.controllers")) }
