package enforce

import (
	"path/filepath"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/resctrl"
	"github.com/headroom-dev/headroom/test/fakeresctrl"
)

func TestResctrlStandInTakesEveryPlan(t *testing.T) {
	machine := fakeresctrl.Machine{
		Domains:   []int{0, 1},
		Ways:      12,
		LeastWays: 2,
		CLOSIDs:   8,
		Bandwidth: fakeresctrl.Intel,
	}
	kernel := fakeresctrl.Mount(t, t.TempDir(), machine)
	mount := resctrl.NewMount(kernel.Dir, nil)
	if err := mount.Inspect(0, new(resctrl.Reading)); err != nil {
		t.Fatal(err)
	}
	random := seeded()
	percent := func() api.Percent { return api.Percent(1 + random.IntN(100)) }
	subject{
		random: random, fewestWrites: 300,
		start: func(bool) *Reconciler {
			var journal Journal
			for _, class := range mount.Groups() {
				journal.Entries = append(journal.Entries, JournalEntry{Knob: plan.PartitionKnob(class)})
			}
			return New(journal, mount)
		},
		draw: func() (p plan.Plan) {
			for _, class := range api.Classes() {
				to := percent()
				share := api.RDTClassSettings{
					L3:               api.Range{From: to * percent() / 101, To: to},
					BandwidthPercent: percent(),
				}
				partition := plan.Partition{
					Class:         class,
					Share:         share,
					BandwidthCuts: map[int]api.Percent{1: percent()},
				}
				if random.IntN(2) == 0 {
					p.Settings = append(p.Settings, plan.Setting{Value: partition.Value()})
				}
			}
			return p
		},
		state: func() map[string]string {
			all := map[string]string{}
			files, _ := filepath.Glob(kernel.Dir + "/*/schemata")
			for _, file := range append(files, kernel.Dir+"/schemata") {
				all[file], _ = sysfile.ReadText(file)
			}
			return all
		},
		journaled: func() int { return len(mount.Groups()) },
	}.check(t)
}
