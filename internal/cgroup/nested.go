package cgroup

import "path"

// nestedName is crun's cgroup within a container's own.
const nestedName = "container"

// Nested returns the cgroup below a container's that holds its processes, or "" if there is none.
// crun makes one under systemd on v2, with a second copy of the limits. The tighter copy decides,
// and a program in the container sees only the inner one.
func (l Layout) Nested(container Path) Path {
	nested := Path(path.Join(string(container), nestedName))
	if l.Version == V2 && exists(l.file("cpu", nested, "cgroup.procs")) {
		return nested
	}
	return ""
}
