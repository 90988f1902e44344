package workload

import (
	"fmt"
	"slices"
	"strings"
)

// NamesSandbox reports the usual names of gVisor and Kata Containers, for a RuntimeClass or its handler.
// Those run the containers' work in one process, in the cgroup of the pod's sandbox.
func NamesSandbox(runtime string) bool {
	named := func(word string) bool { return strings.Contains(runtime, word) }
	return slices.ContainsFunc([]string{"gvisor", "runsc", "kata"}, named)
}

// SandboxReason says why nothing that is set on a sandboxed pod's containers has any effect.
func (p *Pod) SandboxReason() string {
	const format = "the runtime %.64q runs the pod's containers in a sandbox, out of their cgroups' reach"
	return fmt.Sprintf(format, p.RuntimeClass)
}
