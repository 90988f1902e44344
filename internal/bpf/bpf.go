// Package bpf loads the programs that time requests and waits in the kernel, and reads their counters. Nothing is
// pinned, so the programs end with the process. Its types are not safe for concurrent use.
package bpf

import (
	"errors"
	"fmt"
	"io"
	"os"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

const kernelTypes = "/sys/kernel/btf/vmlinux"

// explain turns a failure to load into a reason for people. The verifier's log can be megabytes long.
func explain(err error) error {
	var refusal *ebpf.VerifierError
	if _, statErr := os.Stat(kernelTypes); statErr != nil {
		return fmt.Errorf("the kernel has no %s; it needs CONFIG_DEBUG_INFO_BTF", kernelTypes)
	}
	switch {
	case errors.Is(err, unix.EPERM):
		return errors.New("the agent may not load BPF programs; it needs CAP_BPF, CAP_PERFMON and CAP_NET_ADMIN, " +
			"and a kernel that is not locked down")
	case errors.As(err, &refusal):
		return fmt.Errorf("the kernel refuses a BPF program: %.200s", refusal.Error())
	}
	return fmt.Errorf("loading a BPF program: %w", err)
}

// closers holds what is open, in the order of opening.
type closers []io.Closer

func (c *closers) trace(programs ...*ebpf.Program) error {
	for _, program := range programs {
		attached, err := link.AttachTracing(link.TracingOptions{Program: program})
		if err != nil {
			return err
		}
		*c = append(*c, attached)
	}
	return nil
}

func (c *closers) close() {
	for _, open := range *c {
		_ = open.Close()
	}
	*c = nil
}

// cgroupID is a cgroup folder's inode number.
func cgroupID(dir string) (uint64, error) {
	var stat unix.Stat_t
	if err := unix.Stat(dir, &stat); err != nil {
		return 0, &os.PathError{Op: "stat", Path: dir, Err: err}
	}
	return stat.Ino, nil
}
