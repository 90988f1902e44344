package main

import (
	"errors"
	"os"
	"path/filepath"
	"strconv"
	"syscall"
)

// withIdleControlPlane runs a function while the control plane gets only CPU that nothing else wants.
// A real node does not run one. The kubelet, the runtime and the agent stay as they are.
func (b *bench) withIdleControlPlane(do func() error) error {
	const idle = "/control-plane"
	if err := os.MkdirAll(filepath.Dir(b.node.WeightFile(idle)), 0o755); err != nil {
		return err
	}
	// Before Linux 5.15 there is only the weight.
	if os.WriteFile(b.node.File(idle, "cpu.idle"), []byte("1"), 0o644) != nil {
		if err := os.WriteFile(b.node.WeightFile(idle), []byte(b.node.Either("2", "1")), 0o644); err != nil {
			return err
		}
	}
	if err := b.moveControlPlane(idle); err != nil {
		return err
	}
	err := do()
	return errors.Join(err, b.moveControlPlane("/system"))
}

func controlPlane() []string {
	return []string{"etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler"}
}

// daemonPID finds one of the lab's own daemons.
func daemonPID(name string) (int, error) {
	text, err := os.ReadFile(filepath.Join(os.Getenv("HEADROOM_LAB"), name+".pid"))
	if err != nil {
		return 0, err
	}
	return strconv.Atoi(string(text))
}

func (b *bench) moveControlPlane(cgroup string) error {
	members := filepath.Join(filepath.Dir(b.node.WeightFile(cgroup)), "cgroup.procs")
	for _, name := range controlPlane() {
		pid, err := daemonPID(name)
		if err != nil {
			return err
		}
		if err := os.WriteFile(members, []byte(strconv.Itoa(pid)), 0o644); err != nil {
			return err
		}
	}
	return nil
}

func signalDaemons(names []string, signal syscall.Signal) error {
	for _, name := range names {
		pid, err := daemonPID(name)
		if err != nil {
			return err
		}
		if err := syscall.Kill(pid, signal); err != nil {
			return err
		}
	}
	return nil
}
