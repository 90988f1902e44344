package nodelabels

import (
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/test/schedtest"
)

// Each character is a minute: a digit is the load in tens of percent, and a dot is no new report.
func TestLabelsComeAndGoSlowly(t *testing.T) {
	hot := api.LabelRule{Name: "hot", Field: api.FieldCPU, Threshold: 80, Until: 60, For: 2 * time.Minute}
	idle := api.LabelRule{Name: "idle", Field: api.FieldCPU, Threshold: 20, Until: 40, Below: true}
	for _, c := range []struct {
		rule       api.LabelRule
		load, want string
	}{
		{hot, "99599977775575556", "-----##########--"},
		{hot, "8888", "----"},
		{idle, "52133345", "--####--"},
		{hot, "999....................", "--###################--"},
	} {
		p := &controller{
			metrics: new(reports.Store[reports.Metric]), topologies: new(reports.Store[reports.Topology]),
			pendingSince: map[string]map[labelState]time.Time{},
		}
		node := &corev1.Node{}
		got := ""
		for minute, digit := range c.load {
			now := time.Unix(1_800_000_000, 0).Add(time.Duration(minute) * time.Minute)
			if digit != '.' {
				report := schedtest.Report{Made: now, Sustained: 100 * int64(digit-'0'), Batch: 100}.Digest()
				report.Capacity.CPU = 1000
				p.metrics.Set(node.Name, report)
			}
			want, reasons := p.desiredLabels(node, []api.LabelRule{c.rule}, now)
			if (len(want) != len(node.Labels)) != (len(reasons) == 1) {
				t.Errorf("%s, minute %d: the reasons are %v", c.load, minute, reasons)
			}
			node.Labels = want
			got += string("-#"[len(want)])
		}
		if got != c.want {
			t.Errorf("%s gave %s, not %s", c.load, got, c.want)
		}
	}
}
