package bpf

import (
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// lab makes cgroups on the lab's kernel.
type lab struct {
	*testing.T
	cgroup.Layout
}

func newLab(t *testing.T) lab {
	t.Helper()
	root := cgroup.Path(os.Getenv("HEADROOM_TEST_CGROUP"))
	if root == "" {
		t.Skip(`needs the lab's cgroups: run "make e2e" as root`)
	}
	l := lab{T: t}
	l.Layout, _ = cgroup.Discover("/sys/fs/cgroup", "/", nil)
	l.Pods = "/"
	l.Pods = l.create(l.Pods, string(root[1:]))
	return l
}

func (l lab) must(err error) {
	l.Helper()
	if err != nil {
		l.Fatal(err)
	}
}

func (l lab) folders(group cgroup.Path) []string {
	return slices.Compact([]string{l.CPUFolder(group), l.UnifiedFolder(group)})
}

func (l lab) create(parent cgroup.Path, name string) cgroup.Path {
	l.Helper()
	if l.Version == cgroup.V2 {
		l.must(sysfile.WriteText(l.CPUFolder(parent)+"/cgroup.subtree_control", "+cpu"))
	}
	group := cgroup.Path(filepath.Join(string(parent), name))
	for _, dir := range l.folders(group) {
		l.must(os.Mkdir(dir, 0o750))
		l.Cleanup(func() { l.await("the removal of "+dir, func() bool { return os.Remove(dir) == nil }) })
	}
	return group
}

func (l lab) join(group cgroup.Path, pid int) {
	l.Helper()
	for _, dir := range l.folders(group) {
		l.must(sysfile.WriteText(dir+"/cgroup.procs", strconv.Itoa(pid)))
	}
}

func (l lab) await(what string, done func() bool) {
	l.Helper()
	for end := time.Now().Add(30 * time.Second); !done(); time.Sleep(10 * time.Millisecond) {
		if time.Now().After(end) {
			l.Fatalf("%s did not come about", what)
		}
	}
}

func (h *Histogram) from(least time.Duration) (count int) {
	for i, n := range h {
		if Bound(i) > least {
			count += int(n)
		}
	}
	return count
}
