package resctrl

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

// prefix marks our groups. No other is ever changed, the root group included.
const prefix = "headroom-"

// GroupPath is the folder of a class's group.
func (m *Mount) GroupPath(class api.Class) string { return filepath.Join(m.dir, prefix+string(class)) }

// Groups lists the classes that have a group. The prefix identifies our groups, so they need no journal.
func (m *Mount) Groups() (classes []api.Class) {
	for _, class := range api.Classes() {
		if _, err := os.Stat(m.GroupPath(class)); err == nil {
			classes = append(classes, class)
		}
	}
	return classes
}

// Control returns nil for another backend's knob. A group's text is its schemata, or empty if there is no group.
func (m *Mount) Control(knob plan.Knob) *backend.Control {
	classes := api.Classes()
	i := slices.IndexFunc(classes, func(class api.Class) bool { return plan.PartitionKnob(class) == knob })
	if i < 0 {
		return nil
	}
	class := classes[i]
	return &backend.Control{
		File:     prefix + string(class) + "/schemata",
		Label:    "cache and bandwidth allocation of the class " + string(class),
		NodeWide: true, Unordered: true, Default: new(""),
		Open:   backend.ReadWith(func(workload.CgroupPath) (string, error) { return m.read(class) }),
		Write:  func(_ workload.CgroupPath, text string) error { return m.withLastStatus(m.write(class, text)) },
		Format: func(_ workload.CgroupPath, text string) string { return strings.ReplaceAll(text, "\n", " ") },
		Encode: func(_ workload.CgroupPath, v plan.Value, _ string) string {
			return m.hardware.schemata(v.Partition).String()
		},
		// Having no group is the loosest, so removals come first, and free their IDs for new groups.
		Size: func(text string) int64 {
			if text == "" {
				return math.MaxInt64
			}
			return 0
		},
	}
}

func (m *Mount) read(class api.Class) (string, error) {
	found, err := readSchemata(m.GroupPath(class))
	if errors.Is(err, fs.ErrNotExist) {
		return "", nil
	}
	return found.String(), err
}

func (m *Mount) write(class api.Class, text string) error {
	dir := m.GroupPath(class)
	if text == "" {
		// The kernel returns the group's threads to the root group.
		return os.NewSyscallError("rmdir "+dir, unix.Rmdir(dir))
	}
	if _, err := os.Stat(dir); err != nil {
		delete(m.members, class)
		delete(m.counters, string(class))
		if err := os.Mkdir(dir, 0o755); err != nil {
			return err
		}
	}
	return sysfile.WriteText(filepath.Join(dir, "schemata"), text)
}

// withLastStatus adds the kernel's explanation of its last refusal to an error.
func (m *Mount) withLastStatus(err error) error {
	if err == nil {
		return nil
	}
	status, _ := sysfile.ReadText(filepath.Join(m.dir, "info/last_cmd_status"))
	return fmt.Errorf("%w (%s)", err, status)
}

// Room is how many groups Headroom can have. Each takes a CLOSID, and an RMID if the processor has monitoring.
// The root group and other tools' groups take theirs first.
func (m *Mount) Room() int {
	count := func(pattern string) int {
		matches, _ := filepath.Glob(filepath.Join(m.dir, pattern))
		return len(matches)
	}
	fewest := func(pattern string) int {
		fewest := math.MaxInt
		files, _ := filepath.Glob(filepath.Join(m.dir, pattern))
		for _, file := range files {
			text, _ := sysfile.ReadText(file)
			if n, err := strconv.Atoi(text); err == nil {
				fewest = min(fewest, n)
			}
		}
		return fewest
	}
	others := 1 + count("*/schemata") - len(m.Groups())
	monitors := count("mon_groups/*") + count("*/mon_groups/*")
	return min(fewest("info/*/num_closids"), fewest("info/L3_MON/num_rmids")-monitors) - others
}
