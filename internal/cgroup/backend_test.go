package cgroup

import (
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/test/fixture"
)

func TestWeightsMatchTheKubelets(t *testing.T) {
	for _, c := range []struct {
		request api.Millicores
		v1, v2  string
	}{{0, "2", "1"}, {100, "102", "4"}, {1000, "1024", "39"}, {4000, "4096", "157"}, {1e6, "262144", "10000"}} {
		v1 := Layout{Version: V1}.encodeWeight("", plan.Weight(c.request), "")
		v2 := Layout{Version: V2}.encodeWeight("", plan.Weight(c.request), "")
		if v1 != c.v1 || v2 != c.v2 {
			t.Errorf("%v gives %s and %s", c.request, v1, v2)
		}
	}
}

func TestValuesAreShownAsAnOperatorWritesThem(t *testing.T) {
	tree := fixture.New(t)
	tree.Write("cpu/pod/cpu.cfs_period_us", "50000")
	for _, c := range []struct {
		version    Version
		knob       plan.Knob
		text, want string
	}{
		{V2, plan.KnobQuota, "300001 100000", "3"},
		{V2, plan.KnobQuota, "max 100000", ""},
		{V1, plan.KnobQuota, "25000", "500m"},
		{V1, plan.KnobQuota, "-1", ""},
		{V1, plan.KnobMemoryMax, "734003200", "700Mi"},
		{V1, plan.KnobMemoryMax, "9223372036854771712", ""},
		{V1, plan.KnobWeight, "921", "that of a request of about 900m"},
		{V2, plan.KnobWeight, "39", "that of a request of about 990m"},
		{V2, plan.KnobWeight, "1", "the lowest"},
		{V2, "wbps 8:0", "8:0 wbps=1048576", "1Mi/s"},
	} {
		control := NewBackend(Layout{Mount: tree.Root, Version: c.version}).Control(c.knob)
		if got := control.Format("/pod", c.text); got != c.want {
			t.Errorf("on v%d, %s of %q is shown as %q, not %q", c.version, c.knob, c.text, got, c.want)
		}
	}
}
