package qos

import (
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/resctrl"
)

func TestBatchBandwidthIsCutWhereItCrowds(t *testing.T) {
	for _, peak := range []api.Bytes{0, 20e9} {
		s := newScene(t)
		s.add("service", api.ClassLatency, corev1.PodQOSBurstable)
		s.run(1)
		if len(partitions(s.decision)) > 0 {
			t.Fatalf("it is on by default: %+v", partitions(s.decision))
		}
		s.settings.RDT.Enabled = true
		s.settings.RDT.PeakBandwidth = peak
		// Batch work is as heavy in domain 0, but alone.
		var batch api.Bytes
		s.each = func() {
			s.RDT = &resctrl.Reading{Time: s.Time, CanThrottle: true, Groups: map[api.Class]resctrl.Use{
				api.ClassBatch:   {Traffic: map[int]api.Bytes{0: batch, 16: batch}},
				api.ClassLatency: {Traffic: map[int]api.Bytes{16: 2e9}},
			}}
		}
		for _, c := range []struct {
			batch   api.Bytes
			seconds int
			want    map[int]api.Percent
		}{
			{3e9, 10, nil},
			{17e9, 1, map[int]api.Percent{16: 50}},
			{17e9, 10, map[int]api.Percent{16: 10}},
			{1e9, 11, map[int]api.Percent{16: 30}},
			{1e9, 40, nil},
		} {
			batch = c.batch
			s.run(c.seconds)
			groups := partitions(s.decision)
			if len(groups) != 2 || groups[0].Class != api.ClassBatch || !maps.Equal(groups[0].BandwidthCuts, c.want) {
				t.Errorf("with a peak of %d, %+v gave %+v", peak, c, groups)
			}
		}
	}
}

func TestNoCutThatWouldSlowAServicesCore(t *testing.T) {
	for wholeCores, want := range map[bool]int{false: 0, true: 1} {
		n := newNode(t, 4, 2)
		n.service = 1000
		n.settings.RDT.Enabled = true
		n.settings.CPU.Suppress.WholeCores = wholeCores
		for range 3 {
			n.snapshot.RDT = &resctrl.Reading{
				Time:          n.snapshot.Time,
				CanThrottle:   true,
				ThrottlesCore: true,
				Groups: map[api.Class]resctrl.Use{
					api.ClassBatch:   {Traffic: map[int]api.Bytes{0: 17e9}},
					api.ClassLatency: {Traffic: map[int]api.Bytes{0: 2e9}},
				},
			}
			n.run(time.Second)
		}
		if cuts := partitions(n.decision)[0].BandwidthCuts; len(cuts) != want {
			t.Errorf("with wholeCores %t, the cuts are %v", wholeCores, cuts)
		}
	}
}

func partitions(d *Decision) (all []*plan.Partition) {
	for _, setting := range d.Plan.Settings {
		if setting.Value.Partition != nil {
			all = append(all, setting.Value.Partition)
		}
	}
	return all
}
