package cgroup

import (
	"errors"
	"fmt"
	"io"
	"os"

	"golang.org/x/sys/unix"
)

// Lock makes the caller the only one to manage these pods, until it closes the
// result or ends. Two agents would each take the other's limits for the kubelet's.
func (l Layout) Lock() (io.Closer, error) {
	dir, err := os.Open(l.file("cpu", l.Pods, ""))
	if err != nil {
		return nil, err
	}
	if err := unix.Flock(int(dir.Fd()), unix.LOCK_EX|unix.LOCK_NB); err != nil {
		return nil, errors.Join(fmt.Errorf("another agent manages the pods in %s: %w", l.Pods, err), dir.Close())
	}
	return dir, nil
}
