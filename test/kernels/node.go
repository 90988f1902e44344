package main

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"runtime/debug"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/threads"
)

const (
	mount = "/sys/fs/cgroup"

	system     cgroup.Path = "/system"
	kubepods   cgroup.Path = "/kubepods"
	burstable              = kubepods + "/burstable"
	servicePod             = burstable + "/podservice"
	batchPod               = burstable + "/podbatch"
	service                = servicePod + "/main"
	batch                  = batchPod + "/main"
)

// node is a service that requests 1 CPU beside a batch pod that requests 900m.
type node struct {
	layout     cgroup.Layout
	reconciler *enforce.Reconciler
	batchUse   *cgroup.Group
	spinners   []*os.Process
	// socket leads to the service.
	socket int
}

func startNode() (*node, error) {
	for _, m := range [][2]string{{"proc", "/proc"}, {"devtmpfs", "/dev"}, {"sysfs", "/sys"}, {"cgroup2", mount}} {
		if err := errors.Join(os.MkdirAll(m[1], 0o755), unix.Mount(m[0], m[1], m[0], 0, "")); err != nil {
			return nil, fmt.Errorf("mounting %s: %w", m[1], err)
		}
	}
	// These are the weights that the kubelet gives.
	for _, c := range []struct {
		path   cgroup.Path
		weight string
	}{
		{system, "100"}, {kubepods, "79"}, {burstable, "75"},
		{servicePod, "39"}, {service, "100"}, {batchPod, "36"}, {batch, "100"},
	} {
		dir := mount + string(c.path)
		err := errors.Join(sysfile.WriteText(filepath.Dir(dir)+"/cgroup.subtree_control", "+cpu"),
			os.Mkdir(dir, 0o755), sysfile.WriteText(dir+"/cpu.weight", c.weight))
		if err != nil {
			return nil, err
		}
	}
	n := &node{layout: cgroup.Layout{Mount: mount, Version: cgroup.V2, Pods: kubepods, Proc: "/proc", Sys: "/sys"}}
	n.batchUse = n.layout.Open(batch, new([]byte))
	n.reconciler = enforce.New(enforce.Journal{}, cgroup.NewBackend(n.layout),
		threads.NewBackend(n.layout, "/proc"), realtime.NewBackend(n.layout, []string{"/init", "guard"}))
	// A collection in a turn would count as latency.
	debug.SetGCPercent(-1)
	return n, n.startPrograms()
}

func (n *node) startPrograms() error {
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return err
	}
	n.socket = ends[0]
	_, serviceErr := start("service", service, os.NewFile(uintptr(ends[1]), "service"))
	_, daemonErr := start("daemon", system)
	err = errors.Join(serviceErr, daemonErr)
	for range 4 {
		spinner, spinErr := start("batch", batch)
		n.spinners = append(n.spinners, spinner)
		err = errors.Join(err, spinErr)
	}
	return err
}

func start(role string, in cgroup.Path, files ...*os.File) (*os.Process, error) {
	dir, err := os.Open(mount + string(in))
	if err != nil {
		return nil, err
	}
	cmd := exec.Command("/init", role)
	cmd.Env = []string{"GODEBUG=asyncpreemptoff=1", "GOGC=off"}
	cmd.ExtraFiles = files
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{UseCgroupFD: true, CgroupFD: int(dir.Fd())}
	err = cmd.Start()
	return cmd.Process, errors.Join(err, dir.Close())
}

// enter has the agent's reconciler set the controls, and leaves this process, the client, above all others.
func (n *node) enter(c condition) error {
	err := threads.PromoteSelf(threads.NoLevel)
	signal := syscall.SIGCONT
	if c.alone {
		signal = syscall.SIGSTOP
	}
	for _, spinner := range n.spinners {
		err = errors.Join(err, spinner.Signal(signal))
	}
	// Under the agent too, the last class's priority is gone before the next one's slices are set.
	err = errors.Join(err, n.apply(nil), n.setSlice(c.slice), n.apply(c.settings))
	runtime.GC()
	const clientLevel = 50
	return errors.Join(err, threads.PromoteSelf(clientLevel), n.check(c))
}

func (n *node) apply(settings []plan.Setting) (err error) {
	for _, record := range n.reconciler.ApplyFinal(plan.Plan{Time: time.Now(), Settings: settings}, time.Minute) {
		if record.Error != "" {
			err = errors.Join(err, errors.New(record.Error))
		}
	}
	return err
}

// setSlice takes zero for the kernel's default.
func (n *node) setSlice(slice time.Duration) (err error) {
	for _, id := range n.layout.Threads(service) {
		err = errors.Join(err, unix.SchedSetAttr(id, &unix.SchedAttr{Runtime: uint64(slice)}, 0))
	}
	return err
}

// check keeps a priority that was refused from passing for one that made no difference.
func (n *node) check(c condition) error {
	attr, err := unix.SchedGetAttr(n.layout.Processes(service)[0], 0)
	if err == nil && c.realtime != (attr.Policy == unix.SCHED_RR) {
		return fmt.Errorf("the service has the policy %d", attr.Policy)
	}
	return err
}
