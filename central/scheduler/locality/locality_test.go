package locality

import (
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/test/schedtest"
)

func annotated(key, value string) *corev1.Pod {
	pod := schedtest.Pod("pod", "", 1, 1)
	pod.Annotations[key] = value
	return pod
}

func TestLocalSpace(t *testing.T) {
	now := time.Now()
	report := &reports.Metric{Made: now, Disks: []reports.Disk{
		{Mounts: []string{"/"}, Kubelet: true, Free: 10 << 30},
		{Mounts: []string{"/mnt/data"}, Free: 100 << 30},
	}}
	podsOnNode := []*corev1.Pod{
		annotated(spaceKey, "/mnt/data=20Gi"),
		schedtest.Running(annotated(spaceKey, "/mnt/data/a=20Gi"), now.Add(-time.Minute)),
		schedtest.Running(annotated(spaceKey, "/mnt/data=50Gi"), now.Add(-time.Hour)),
	}
	for text, want := range map[string]string{
		"10Gi":                "",
		"/mnt/data/x/ = 60Gi": "",
		"11Gi":                "under 11Gi of local space free for the kubelet",
		"/mnt/data=61Gi":      "under 61Gi of local space free at /mnt/data",
		"/mnt/database=11Gi":  "under 11Gi",
		"50":                  "is not a quantity from 1Mi",
		"data=1Gi":            "is not a quantity",
		"1e999999999":         "is not a quantity",
	} {
		need, err := parseSpace(annotated(spaceKey, text))
		got := need.rejectionReason(report, podsOnNode)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, want) || want == "" && got != "" {
			t.Errorf("%q gave %q, not %q", text, got, want)
		}
	}
}

func TestMistakesAreNamed(t *testing.T) {
	for text, want := range map[string]string{
		"{pod: [a]}":         `unknown field "pod"`,
		"":                   "needs pods",
		"app=db":             "takes the lists",
		"{pods: [&a x, *a]}": "no YAML aliases",
		"{selector: 'a in'}": "selector:",
		"{selector: ' '}":    "needs pods",
	} {
		if _, err := parseData(annotated(dataKey, text)); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, not %s", text, err, want)
		}
	}
	for text, want := range map[string]string{
		"{topologyKeys: [a b]}":    "is not a label key",
		"{weights: {network: -1}}": "weights",
		"{networkMbps: 0}":         "networkMbps",
		"{rack: a}":                "unknown field",
	} {
		if _, err := parseArgs(&runtime.Unknown{Raw: []byte(text)}); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%q gave %v, not %s", text, err, want)
		}
	}
}

func TestTheAgentKnowsTheAnnotations(t *testing.T) { schedtest.AgentKnows(t, dataKey, spaceKey) }

func FuzzAnnotations(f *testing.F) {
	for _, seed := range []string{
		"", "1Pi", "/mnt/../a = 0.5Gi", "-1Gi",
		"{pods: [a], selector: 'app in (db), !old'}", "{pods: [a], selector: ' '}", "a: &a [*a, *a]",
	} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		s, err := parseSpace(annotated(spaceKey, text))
		if err == nil && (s.bytes < 1<<20 || s.bytes > 1<<50 || s.dir != "" && s.dir[0] != '/') {
			t.Errorf("%q is taken as %+v", text, s)
		}
		d, err := parseData(annotated(dataKey, text))
		if err == nil && (d.Namespace == "" || d.selector == nil || d.selector.Empty()) {
			t.Errorf("%q is taken as %+v, which would choose every pod", text, d)
		}
	})
}
