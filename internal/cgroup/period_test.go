package cgroup

import (
	"testing"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/test/fixture"
)

func TestALongPeriodKeepsTheLimitAndIsHiddenFromTheQuota(t *testing.T) {
	for _, version := range []Version{V1, V2} {
		tree := fixture.New(t)
		tree.Write("cpu/pod/cpu.cfs_period_us", "100000")
		tree.Write("cpu/pod/cpu.cfs_quota_us", "50000")
		tree.Write("pod/cpu.max", "50000 100000")
		l := Layout{Mount: tree.Root, Version: version}
		b := NewBackend(l)
		set := func(v plan.Value, kernel bandwidth, shown string) {
			t.Helper()
			c := b.Control(v.Knob)
			current, _ := c.Open("/pod").Read()
			text := c.Encode("/pod", v, current)
			if err := c.Write("/pod", text); err != nil {
				t.Fatal(err)
			}
			read, _ := c.Open("/pod").Read()
			quota, _ := b.Control(plan.KnobQuota).Open("/pod").Read()
			got, _ := l.readBandwidth("/pod")
			if got != kernel || read != text || quota != shown+l.either("", " 100000") {
				t.Errorf("v%d, %q: the kernel has %v, the knob %q, the quota %q", version, text, got, read, quota)
			}
		}
		set(plan.Period(plan.LongestPeriod), bandwidth{450_000, 900_000}, "50000")
		set(plan.Quota(200), bandwidth{180_000, 900_000}, "20000")
		set(plan.Period(plan.LongPeriod), bandwidth{60_000, 300_000}, "20000")
		set(plan.Quota(0), bandwidth{noQuota, 300_000}, l.either("-1", "max"))
		set(plan.Quota(1500), bandwidth{450_000, 300_000}, "150000")
		set(plan.Value{Knob: plan.KnobPeriod, Number: 100_000}, bandwidth{150_000, 100_000}, "150000")
	}
}
