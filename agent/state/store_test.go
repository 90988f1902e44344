package state

import (
	"context"
	"log/slog"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"

	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/qos/steer"
	"github.com/headroom-dev/headroom/qos/suppress"
	"github.com/headroom-dev/headroom/test/fixture"
	"github.com/headroom-dev/headroom/topology"
)

func testStore(t *testing.T, tree fixture.Tree, boot string) *Store {
	t.Helper()
	tree.Write("proc/sys/kernel/random/boot_id", boot)
	s, err := Open(filepath.Join(tree.Root, "state"), filepath.Join(tree.Root, "proc"), slog.New(slog.DiscardHandler))
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(s.Close)
	return s
}

// Every later release must open these files.
func TestFormat1(t *testing.T) {
	tree := fixture.New(t)
	if err := os.CopyFS(filepath.Join(tree.Root, "state"), os.DirFS("testdata/format1")); err != nil {
		t.Fatal(err)
	}
	// A history file is mostly empty records. This is its start: 2027-01-16 00:00:00 UTC.
	const history = "hdrmhst1\x62\x51\x97\x05\x28\x0b\x5d\x85"
	tree.Write("state/history-node", history+strings.Repeat("\x00", 8*86399))

	s := testStore(t, tree, "first-boot")
	claim := enforce.JournalEntry{
		Cgroup:              "/kubepods/burstable/pod1",
		Knob:                plan.KnobWeight,
		Policy:              api.FeatureCPUQoS,
		Original:            "921",
		KubeletValueAtClaim: "921",
		Owner:               workload.Owner{UID: "1", Namespace: "default", Name: "job"},
	}
	if journal := s.Journal(); journal.Lost || len(journal.Entries) != 1 || journal.Entries[0] != claim {
		t.Errorf("the journal is %+v", journal)
	}
	cause := plan.Reason{Rule: "a", Measured: "b", Threshold: "c"}
	limits := qos.Saved{CPUs: "2-3", Levers: map[steer.LeverID]steer.Saved{
		suppress.Lever: {Amount: 650, Victim: harm.Victim{Symptom: harm.CPUWait}, Reason: cause},
	}}
	if kept := s.Limits(); !reflect.DeepEqual(kept, limits) {
		t.Errorf("the limits are %+v", kept)
	}
	owner := workload.Owner{UID: "2", Namespace: "default", Name: "db", Container: "main"}
	pin := storedPin{owner, 2, true, true, true, "4,6", "4-7", "1", 1024}
	if pins := toStored(s.Pins()); len(pins) != 1 || pins[0] != pin {
		t.Errorf("the pins are %+v", pins)
	}
	snapshot := &metrics.Snapshot{Time: time.Date(2027, 1, 16, 0, 1, 0, 0, time.UTC)}
	window := NewArchive(s, func([]health.Alarm, []health.Suffering) {}).Windows(NodeSubject, snapshot)[0]
	if window.CPU.Samples != 1 || window.CPU.Max.String() != "1497m" || window.Memory.Max>>20 != 2054 {
		t.Errorf("the history is %+v", window)
	}

	s.Close()
	s = testStore(t, tree, "second-boot")
	text, _ := s.Config()
	if string(text) != "mode: observe\n" || len(s.Journal().Entries) != 0 ||
		!reflect.DeepEqual(s.Limits(), qos.Saved{}) {
		t.Errorf("after a reboot: config %q, journal %+v, limits %+v", text, s.Journal(), s.Limits())
	}
	peak := metrics.Peak{
		Start:  time.Date(2027, 1, 16, 0, 5, 0, 0, time.UTC),
		Amount: workload.Amount{CPU: 1250.5, Memory: 2 << 30},
	}
	if peaks := s.Peaks(); len(peaks) != 1 || peaks[0] != peak {
		t.Errorf("the peaks are %+v", peaks)
	}
}

func TestUnreadableJournalIsSetAside(t *testing.T) {
	for _, text := range []string{`{"version":1,"clai`, `{"version":99}`} {
		tree := fixture.New(t)
		tree.Write("state/journal.json", text)
		if journal := testStore(t, tree, "boot").Journal(); !journal.Lost {
			t.Errorf("%s gave %+v", text, journal)
		}
		tree.Expect("state/journal.json.unreadable", text)
	}
}

func TestFailingStorageIsReported(t *testing.T) {
	tree := fixture.New(t)
	s := testStore(t, tree, "boot")
	tree.Write("state/limits.json.partial/obstacle", "")
	if err := s.saveLimits(qos.Saved{}); err == nil || s.Feature().State != api.StateFailing {
		t.Errorf("got %v and %+v", err, s.Feature())
	}
	tree.Remove("state/limits.json.partial")
	if err := s.saveLimits(qos.Saved{}); err != nil || s.Feature().State != api.StateActive {
		t.Errorf("got %v and %+v", err, s.Feature())
	}
}

func TestSecondAgentIsRefused(t *testing.T) {
	tree := fixture.New(t)
	s := testStore(t, tree, "boot")
	_, err := Open(s.dir, filepath.Join(tree.Root, "proc"), slog.New(slog.DiscardHandler))
	if err == nil || !strings.Contains(err.Error(), "another agent") {
		t.Errorf("got %v", err)
	}
}

func TestHistoryNeedsNoShutdown(t *testing.T) {
	s := testStore(t, fixture.New(t), "boot")
	archive := NewArchive(s, func([]health.Alarm, []health.Suffering) {})
	snapshot := &metrics.Snapshot{
		Time: time.Unix(1_800_000_000, 0),
		Node: metrics.Reading{CPU: metrics.Some[api.Millicores](500)},
	}
	for range 20 {
		snapshot.Time = snapshot.Time.Add(time.Second)
		archive.addToHistories(snapshot)
	}
	reopened := NewArchive(s, func([]health.Alarm, []health.Suffering) {})
	if got := reopened.Windows(NodeSubject, snapshot)[0].CPU; got.Samples != 20 {
		t.Errorf("a new archive found %+v", got)
	}
}

func TestSubmittingPinsNeverWaitsForTheDisk(t *testing.T) {
	s := testStore(t, fixture.New(t), "boot")
	saver := NewPinSaver(s)
	// Nothing saves meanwhile, as if a write were stuck.
	var list []plan.Pin
	for cpu := range 3 {
		list = append(list, plan.Pin{Choice: topology.Choice{CPUs: cpuset.New(cpu), Held: cpuset.New(cpu)}})
		saver.Submit(&plan.Pins{List: list})
	}
	ended, cancel := context.WithCancel(t.Context())
	cancel()
	saver.Run(ended)
	if stored := s.Pins().List; len(stored) != 3 {
		t.Errorf("the stored pins are %+v", stored)
	}
}
