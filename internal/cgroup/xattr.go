package cgroup

import (
	"errors"
	"slices"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/plan"
)

// xattrPrefix is followed by a knob's name. Only root can read or write such an attribute.
const xattrPrefix = "trusted.headroom."

// HasXattrs is false in a user namespace, and on a tree of plain files.
func (l Layout) HasXattrs() bool {
	return l.IsReal() && errors.Is(unix.Removexattr(l.file("cpu", l.Pods, ""), xattrPrefix+"probe"), unix.ENODATA)
}

// IsReal reports whether the tree is a cgroup file system. In a tree of plain files, the PIDs are made up.
func (l Layout) IsReal() bool {
	var fs unix.Statfs_t
	err := unix.Statfs(l.file("cpu", l.Pods, ""), &fs)
	return err == nil && (fs.Type == unix.CGROUP_SUPER_MAGIC || fs.Type == unix.CGROUP2_SUPER_MAGIC)
}

// SetXattr stores a knob's entry of the xattr journal.
func (l Layout) SetXattr(cgroup Path, knob plan.Knob, data []byte) error {
	return unix.Setxattr(l.file("cpu", cgroup, ""), xattrPrefix+string(knob), data, 0)
}

// Xattr returns what SetXattr has stored.
func (l Layout) Xattr(cgroup Path, knob plan.Knob) ([]byte, error) {
	dir := l.file("cpu", cgroup, "")
	size, err := unix.Getxattr(dir, xattrPrefix+string(knob), nil)
	if err != nil {
		return nil, err
	}
	data := make([]byte, size)
	size, err = unix.Getxattr(dir, xattrPrefix+string(knob), data)
	return data[:max(0, size)], err
}

// RemoveXattr ignores errors, since the attribute ends with its cgroup anyway.
func (l Layout) RemoveXattr(cgroup Path, knob plan.Knob) {
	_ = unix.Removexattr(l.file("cpu", cgroup, ""), xattrPrefix+string(knob))
}

// EachXattr calls a function with each entry. The data is valid only during the call.
func (l Layout) EachXattr(do func(cgroup Path, knob plan.Knob, data []byte)) {
	const maxBytes = 64 << 10
	buf := make([]byte, maxBytes)
	for _, cgroup := range l.managedCgroups() {
		dir := l.file("cpu", cgroup, "")
		size, _ := unix.Listxattr(dir, buf)
		for name := range strings.SplitSeq(string(buf[:max(0, size)]), "\x00") {
			if knob, ours := strings.CutPrefix(name, xattrPrefix); ours {
				size, _ := unix.Getxattr(dir, name, buf)
				do(cgroup, plan.Knob(knob), buf[:max(0, size)])
			}
		}
	}
}

// managedCgroups goes no deeper than containers: what is inside one belongs to a nested cluster.
func (l Layout) managedCgroups() []Path {
	cgroups := slices.Concat(l.Pods.Ancestors(), l.parents())
	for _, pod := range l.PodCgroups() {
		cgroups = append(cgroups, pod)
		for _, container := range l.children("cpu", pod) {
			cgroups = append(cgroups, container)
			if nested := l.Nested(container); nested != "" {
				cgroups = append(cgroups, nested)
			}
		}
	}
	return cgroups
}
