package bpf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"unsafe"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
)

// ErrNotShared follows the name of a cgroup.
var ErrNotShared = errors.New("has a BPF program that allows no other beside it")

// attachBesideOthers adds two programs to those that see a cgroup's packets. It returns what it has attached, even
// with an error.
func attachBesideOthers(root, dir string, inbound, outbound *ebpf.Program) (links closers, err error) {
	for hook, program := range map[ebpf.AttachType]*ebpf.Program{
		ebpf.AttachCGroupInetIngress: inbound, ebpf.AttachCGroupInetEgress: outbound,
	} {
		for above := dir; strings.HasPrefix(above, root); above = filepath.Dir(above) {
			if err := checkShared(above, hook); err != nil {
				return links, err
			}
		}
		attached, err := link.AttachCgroup(link.CgroupOptions{Path: dir, Attach: hook, Program: program})
		if err != nil {
			return links, err
		}
		links = append(links, attached)
	}
	return links, nil
}

// checkShared refuses a cgroup whose program was attached without BPF_F_ALLOW_MULTI. A program below would be
// refused, or worse, would take its place, and it may be a firewall. The library's query drops the flags.
func checkShared(dir string, hook ebpf.AttachType) error {
	cgroup, err := os.Open(dir)
	if err != nil {
		return err
	}
	defer func() { _ = cgroup.Close() }()
	query := struct {
		target, hook, queryFlags, attachFlags uint32
		_                                     uint64
		programs                              uint32
		// Newer kernels write results up to here.
		_ [36]byte
	}{target: uint32(cgroup.Fd()), hook: uint32(hook)}
	_, _, errno := unix.Syscall(
		unix.SYS_BPF, unix.BPF_PROG_QUERY, uintptr(unsafe.Pointer(&query)), unsafe.Sizeof(query))
	switch {
	case errno != 0:
		return &os.PathError{Op: "listing the BPF programs of", Path: dir, Err: errno}
	case query.programs > 0 && query.attachFlags&unix.BPF_F_ALLOW_MULTI == 0:
		return fmt.Errorf("%s %w", dir, ErrNotShared)
	}
	return nil
}
