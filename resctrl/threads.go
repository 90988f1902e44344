package resctrl

import (
	"cmp"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/intel/goresctrl/pkg/rdt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// A new thread inherits its creator's group, so only processes that the runtime starts need moving.
	// recheckInterval catches those that no pod's status shows, as from kubectl exec.
	recheckInterval = 10 * time.Second
	// maxSweeps bounds the retries for threads that start while others are moved.
	maxSweeps = 4
)

// moveThreads puts every thread of each group's pods into it, and no others.
func (m *Mount) moveThreads(groups []*plan.Partition, now time.Time) error {
	members := map[api.Class][]workload.CgroupPath{}
	changed := false
	for _, g := range groups {
		members[g.Class] = g.Pods
		changed = changed || g.PodsChanged
	}
	if !changed && now.Sub(m.movedAt) < recheckInterval && maps.EqualFunc(members, m.members, slices.Equal) {
		return nil
	}
	for range maxSweeps {
		moved, err := m.sweep(groups)
		if err != nil {
			return err
		}
		if moved == 0 {
			m.members = members
			m.movedAt = now
			break
		}
	}
	return nil
}

func (m *Mount) sweep(groups []*plan.Partition) (moved int, firstErr error) {
	// A thread in neither the root group nor one of ours belongs to another tool, and is left there.
	currentGroup := map[string]string{}
	for _, name := range append(names(groups), rdt.RootClassName) {
		group, found := rdt.GetClass(name)
		if !found {
			return 0, fmt.Errorf("the group for %s has gone", name)
		}
		ids, err := group.GetPids()
		if err != nil {
			return 0, err
		}
		for _, id := range ids {
			currentGroup[id] = name
		}
	}
	// The root group also lists the threads in other tools' monitoring groups. A move would end that monitoring.
	monitored, _ := filepath.Glob(filepath.Join(m.dir, "mon_groups/*/tasks"))
	for _, file := range monitored {
		data, _ := os.ReadFile(file)
		for id := range strings.FieldsSeq(string(data)) {
			delete(currentGroup, id)
		}
	}

	wantedGroup := map[string]string{}
	for _, g := range groups {
		for _, pod := range g.Pods {
			for _, id := range m.threads(pod) {
				wantedGroup[strconv.Itoa(id)] = string(g.Class)
			}
		}
	}
	moves := map[string][]string{}
	for id, now := range currentGroup {
		if to := cmp.Or(wantedGroup[id], rdt.RootClassName); to != now {
			moves[to] = append(moves[to], id)
			moved++
		}
	}
	for name, ids := range moves {
		if group, found := rdt.GetClass(name); found {
			firstErr = cmp.Or(firstErr, group.AddPids(ids...))
		}
	}
	return moved, firstErr
}

func names(groups []*plan.Partition) (names []string) {
	for _, g := range groups {
		names = append(names, string(g.Class))
	}
	return names
}
