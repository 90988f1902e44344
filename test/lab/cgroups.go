package main

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"syscall"
	"time"

	"github.com/containerd/cgroups/v3"
	"github.com/prometheus/procfs"
)

// hierarchy is one of the host's cgroup trees, and the lab's place in it.
type hierarchy struct {
	// Controllers is empty for a v2 tree.
	Controllers []string
	// Own is the folder of the cgroup that the lab was started in.
	Own  string
	Name string
	// Unified is set on a pure v2 host, where controllers must be enabled in cgroup.subtree_control.
	Unified bool
	// Enabled lists the controllers that were already in Own's cgroup.subtree_control.
	Enabled []string
}

func (h hierarchy) lab() string    { return filepath.Join(h.Own, h.Name) }
func (h hierarchy) parked() string { return h.lab() + "-caller" }

func planHierarchies() ([]hierarchy, error) {
	self, err := procfs.Self()
	if err != nil {
		return nil, err
	}
	memberships, err := self.Cgroups()
	if err != nil {
		return nil, err
	}
	mounts, err := self.MountInfo()
	if err != nil {
		return nil, err
	}
	var all []hierarchy
	for _, member := range memberships {
		i := slices.IndexFunc(mounts, func(m *procfs.MountInfo) bool { return mountsHierarchy(m, member) })
		if i < 0 {
			continue
		}
		h := hierarchy{
			Controllers: member.Controllers,
			Own:         filepath.Join(mounts[i].MountPoint, strings.TrimPrefix(member.Path, mounts[i].Root)),
			Name:        "headroom-lab-" + strconv.Itoa(os.Getpid()),
			Unified:     cgroups.Mode() == cgroups.Unified,
		}
		h.Enabled = fields(h.Own, "cgroup.subtree_control")
		all = append(all, h)
	}
	if len(all) == 0 {
		return nil, errors.New("no cgroup file system is mounted below /sys/fs/cgroup")
	}
	return all, nil
}

func mountsHierarchy(m *procfs.MountInfo, member procfs.Cgroup) bool {
	if !strings.HasPrefix(m.MountPoint, cgroupRoot) || !strings.HasPrefix(member.Path, m.Root) {
		return false
	}
	if len(member.Controllers) == 0 {
		return m.FSType == "cgroup2"
	}
	option, _, _ := strings.Cut(member.Controllers[0], "=")
	_, found := m.SuperOptions[option]
	return m.FSType == "cgroup" && found
}

// ensureDelegated restarts the lab in a scope of its own on a systemd host with
// cgroup v2, where systemd takes controllers back from cgroups it has not delegated.
func ensureDelegated() error {
	const marker = "HEADROOM_LAB_SCOPE"
	_, err := os.Stat("/run/systemd/system")
	systemd := err == nil
	if !systemd || cgroups.Mode() != cgroups.Unified || os.Getenv(marker) != "" {
		return nil
	}
	systemdRun, err := exec.LookPath("systemd-run")
	if err != nil {
		return err
	}
	self, err := os.Executable()
	if err != nil {
		return err
	}
	args := []string{"systemd-run", "--quiet", "--collect", "--scope", "--property=Delegate=yes", "--", self}
	args = append(args, os.Args[1:]...)
	return syscall.Exec(systemdRun, args, append(os.Environ(), marker+"=1"))
}

func (h hierarchy) create() error {
	if h.Unified {
		// Only the machine's root cgroup, which has no type, may both hold
		// processes and enable controllers for its children.
		if _, err := os.Stat(filepath.Join(h.Own, "cgroup.type")); err == nil {
			if err := os.Mkdir(h.parked(), 0o755); err != nil {
				return err
			}
			moveAll(h.Own, h.parked())
		}
		if err := handDown(h.Own); err != nil {
			return err
		}
	}
	if err := h.makeChild(h.Own, h.Name); err != nil {
		return err
	}
	h.giveRealtimeBudget()
	return nil
}

// giveRealtimeBudget gives the lab what a node's root cgroup has, on v1 with CONFIG_RT_GROUP_SCHED.
// If the caller's cgroup cannot spare that, the lab has no real-time threads.
func (h hierarchy) giveRealtimeBudget() {
	if len(fields(h.lab(), "cpu.rt_runtime_us")) > 0 && write(h.lab(), "cpu.rt_runtime_us", "950000") != nil {
		progress("%s has no cpu.rt_runtime_us to spare, so the class realtime will not work", h.Own)
	}
}

// makeChild creates a cgroup that can take processes: a new v1 cpuset is empty.
func (h hierarchy) makeChild(parent, name string) error {
	if err := os.Mkdir(filepath.Join(parent, name), 0o755); err != nil {
		return err
	}
	if !slices.Contains(h.Controllers, "cpuset") {
		return nil
	}
	for _, file := range []string{"cpuset.cpus", "cpuset.mems"} {
		if err := write(filepath.Join(parent, name), file, strings.Join(fields(parent, file), "")); err != nil {
			return err
		}
	}
	return nil
}

func (h hierarchy) remove() error {
	// The kernel lets go of a cgroup a moment after its last process has ended.
	for deadline := time.Now().Add(time.Minute); ; time.Sleep(100 * time.Millisecond) {
		err := removeTree(h.lab())
		if err == nil {
			break
		}
		if time.Now().After(deadline) {
			return err
		}
	}
	if _, err := os.Stat(h.Own); err != nil || !h.Unified {
		return nil //nolint:nilerr // A killed lab's scope is gone, with all that was in it.
	}
	for _, controller := range fields(h.Own, "cgroup.subtree_control") {
		if !slices.Contains(h.Enabled, controller) {
			if err := write(h.Own, "cgroup.subtree_control", "-"+controller); err != nil {
				return err
			}
		}
	}
	moveAll(h.parked(), h.Own)
	return removeTree(h.parked())
}

func removeTree(dir string) error {
	entries, err := os.ReadDir(dir)
	if errors.Is(err, fs.ErrNotExist) {
		return nil
	}
	for _, entry := range entries {
		if entry.IsDir() {
			if err := removeTree(filepath.Join(dir, entry.Name())); err != nil {
				return err
			}
		}
	}
	return os.Remove(dir)
}

func handDown(dir string) error {
	available := fields(dir, "cgroup.controllers")
	for _, controller := range []string{"cpu", "cpuset", "memory", "pids", "io", "hugetlb"} {
		if slices.Contains(available, controller) {
			if err := write(dir, "cgroup.subtree_control", "+"+controller); err != nil {
				return err
			}
		} else if controller != "io" && controller != "hugetlb" {
			return fmt.Errorf("the kubelet needs the %s controller, which %s lacks", controller, dir)
		}
	}
	return nil
}

// moveAll ignores failures, since processes end while it runs. One that stays
// behind fails the step that needs the cgroup empty.
func moveAll(from, to string) {
	for _, pid := range fields(from, "cgroup.procs") {
		_ = write(to, "cgroup.procs", pid)
	}
}

// join moves a process into a cgroup; 0 is the caller.
func join(dir string, pid int) error { return write(dir, "cgroup.procs", strconv.Itoa(pid)) }

func write(dir, file, value string) error {
	return os.WriteFile(filepath.Join(dir, file), []byte(value), 0o644)
}

// fields returns the words of a file, and none if it is missing.
func fields(dir, file string) []string {
	data, _ := os.ReadFile(filepath.Join(dir, file))
	return strings.Fields(string(data))
}
