package qos

import (
	"cmp"
	"maps"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/resctrl"
)

// streamBeside has batch work stream through two L3 domains. If harms is set, it slows the service in domain 16.
func streamBeside(s *metrics.Snapshot, last *Decision, harms bool) {
	share := api.Percent(100)
	if groups := partitions(last); len(groups) > 0 {
		share = cmp.Or(groups[0].BandwidthCuts[16], share)
	}
	s.RDT = &resctrl.Reading{Time: s.Time, CanThrottle: true, Groups: map[api.Class]resctrl.Use{
		api.ClassBatch: {Traffic: map[int]api.Bytes{0: 17e9, 16: share.OfBytes(17e9)}},
	}}
	p99 := time.Millisecond
	if harms && share > 30 {
		p99 *= 5
	}
	s.Latencies = map[types.UID]metrics.Latency{s.Pods[0].Owner.UID: {
		From: s.Time.Add(-time.Second), Span: time.Second,
		Histogram: metrics.Histogram{{UpTo: p99, Count: 1000}, {UpTo: metrics.NoBound, Count: 1000}},
	}}
}

func TestBatchBandwidthIsCutWhereThatHelps(t *testing.T) {
	s := newScene(t)
	s.add("service", api.ClassLatency, corev1.PodQOSBurstable)
	s.batch("streamer", 0, 0).CPU.Value = 2000
	s.run(1)
	if len(partitions(s.decision)) > 0 {
		t.Fatalf("it is on by default: %+v", partitions(s.decision))
	}
	s.settings.RDT.Enabled = true
	for _, c := range []struct {
		harms bool
		want  map[int]api.Percent
	}{{false, nil}, {true, map[int]api.Percent{16: 30}}, {false, nil}} {
		s.each = func() { streamBeside(&s.Snapshot, s.decision, c.harms) }
		s.run(120)
		groups := partitions(s.decision)
		if len(groups) != 2 || groups[0].Class != api.ClassBatch || !maps.Equal(groups[0].BandwidthCuts, c.want) {
			t.Errorf("%+v gave %+v", c, groups[0])
		}
	}
}

func TestNoCutThatWouldSlowAServicesCore(t *testing.T) {
	for wholeCores, want := range map[bool]bool{false: false, true: true} {
		n := newNode(t, 4, 2)
		n.service = 1000
		n.settings.RDT.Enabled = true
		n.settings.CPU.Suppress.WholeCores = wholeCores
		n.run(time.Second)
		for second := range 10 {
			streamBeside(&n.snapshot, n.decision, second > 5)
			n.snapshot.RDT.ThrottlesCore = true
			n.run(time.Second)
		}
		if cuts := partitions(n.decision)[0].BandwidthCuts; len(cuts) > 0 != want {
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
