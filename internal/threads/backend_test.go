package threads

import (
	"testing"

	"github.com/headroom-dev/headroom/internal/cgroup"
)

func TestThreadsInATreeOfPlainFilesAreNeverTouched(t *testing.T) {
	if got := Probe(cgroup.Layout{Mount: t.TempDir(), Version: cgroup.V2, Pods: "/"}); got != (Support{}) {
		t.Errorf("the probe gave %+v", got)
	}
}
