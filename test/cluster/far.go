package cluster

import (
	"context"
	"errors"
	"net/http"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"syscall"

	corev1 "k8s.io/api/core/v1"
)

// FarAddress is that of the lab's far host, which is behind a rate-limited switch.
const FarAddress = "10.77.0.3"

// SetLinkRate sets the rate of the far host's link in both directions, in Mbit/s.
func SetLinkRate(ctx context.Context, megabits int) error {
	_, err := Run(ctx, "link-rate", strconv.Itoa(megabits))
	return err
}

// RunFar starts a program on the far host. The function that it returns ends it.
func RunFar(command ...string) (stop func(), err error) {
	return RunGroup(append([]string{"ip", "netns", "exec", "far"}, command...)...)
}

// RunGroup is RunFar on the host node.
func RunGroup(command ...string) (stop func(), err error) {
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Stderr = os.Stderr
	cmd.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	if err := cmd.Start(); err != nil {
		return nil, err
	}
	return func() {
		_ = syscall.Kill(-cmd.Process.Pid, syscall.SIGKILL)
		_ = cmd.Wait()
	}, nil
}

// StartFar runs test/workload on the far host. It is no pod, but it takes the same controls as one.
func StartFar(ctx context.Context, args ...string) (far *Pod, stop func(), err error) {
	return startWorkload(ctx, FarAddress, append([]string{"ip", "netns", "exec", "far", "workload"}, args...))
}

// StartOutside is StartFar on the host node, outside every pod and with no link between. It may have real-time threads.
func StartOutside(ctx context.Context, args ...string) (outside *Pod, stop func(), err error) {
	return startWorkload(ctx, "127.0.0.1", WithRealtimeBudget(append([]string{"workload"}, args...)...))
}

// WithRealtimeBudget wraps a command so that it runs in the lab's root cgroup, if only that has a real-time budget.
func WithRealtimeBudget(command ...string) []string {
	const script = `root=/sys/fs/cgroup/cpu; [ ! -e $root/cpu.rt_runtime_us ] || echo $$ >$root/cgroup.procs; exec "$@"`
	return append([]string{"sh", "-ec", script, "sh"}, command...)
}

func startWorkload(ctx context.Context, address string, command []string) (p *Pod, stop func(), err error) {
	stop, err = RunGroup(command...)
	if err != nil {
		return nil, nil, err
	}
	p = &Pod{Pod: &corev1.Pod{Status: corev1.PodStatus{PodIP: address}}}
	if err := p.AwaitListening(ctx); err != nil {
		stop()
		return nil, nil, err
	}
	return p, stop, nil
}

// AwaitListening waits until the workload takes controls.
func (p *Pod) AwaitListening(ctx context.Context) error {
	return Await(ctx, func() error {
		_, err := p.Control(ctx, http.MethodGet, "/ready")
		return err
	})
}

// Hold has a process outside every pod open connections to a Redis, and make a request on each.
func Hold(ctx context.Context, address string, connections int) (stop func(), err error) {
	const script = `ulimit -n "$(ulimit -Hn)"
		until (: <>"$1") 2>/dev/null; do sleep 0.1; done
		for ((i = 0; i < $2; i++)); do exec {fd}<>"$1"; printf 'PING\r\n' >&$fd; read -r <&$fd; done
		echo held; exec sleep infinity`
	path := "/dev/tcp/" + strings.ReplaceAll(address, ":", "/")
	cmd := exec.CommandContext(ctx, "bash", "-ec", script, "bash", path, strconv.Itoa(connections))
	cmd.Stderr = os.Stderr
	out, pipeErr := cmd.StdoutPipe()
	if err := errors.Join(pipeErr, cmd.Start()); err != nil {
		return nil, err
	}
	_, err = out.Read(make([]byte, 1))
	return func() { _ = errors.Join(cmd.Process.Kill(), cmd.Wait()) }, err
}
