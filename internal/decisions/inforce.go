package decisions

import (
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// target identifies the one value that a record is about.
type target struct {
	owner workload.Owner
	// cgroup distinguishes a pod's cgroup from its sandbox's. It is empty for a container, because a restart gives the
	// container a new cgroup.
	cgroup workload.CgroupPath
	file   string
	// limit names one of the values of a file that has several, as in "8:0 wbps".
	limit string
}

func targetOf(r plan.Record) target {
	t := target{owner: r.Owner, file: r.File}
	if r.Owner.Container == "" {
		t.cgroup = r.Cgroup
	}
	if r.File == "io.max" || strings.HasPrefix(r.File, "blkio.") {
		t.limit, _, _ = strings.Cut(r.New, "=")
	}
	return t
}

// Changes reports whether an action leaves a value of ours in a file.
func Changes(action plan.Action) bool {
	return action == plan.ActionSet || action == plan.ActionAdjust || action == plan.ActionRepair
}

// updateInForce returns the changes that are in force after one more entry. It modifies before.
func updateInForce(before []Entry, e Entry) []Entry {
	if !Changes(e.Action) && e.Action != plan.ActionRelease {
		return before
	}
	changed := targetOf(e.Record)
	after := slices.DeleteFunc(before, func(old Entry) bool { return targetOf(old.Record) == changed })
	if Changes(e.Action) {
		after = append(after, e)
	}
	return after
}
