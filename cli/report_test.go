package cli

import (
	"bytes"
	"errors"
	"fmt"
	"math"
	"os"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

func parsed[T corev1.Node | corev1.Pod | api.NodeMetricStatus](t *testing.T, text string) *T {
	t.Helper()
	object := new(T)
	if err := yaml.UnmarshalStrict([]byte(text), object); err != nil {
		t.Fatal(err)
	}
	return object
}

// evenFleet has nodes of 16 CPUs. On each, a service requests 8 and uses 2, and two Jobs request and use 3 each.
// podSpec is added to the services' spec.
func evenFleet(t *testing.T, nodes int, podSpec string) *savings.Fleet {
	t.Helper()
	node := parsed[corev1.Node](t, `{metadata: {labels: {karpenter.sh/nodepool: general}},
		status: {allocatable: {cpu: 16, memory: 64Gi, pods: 110}}}`)
	report := parsed[api.NodeMetricStatus](t, fmt.Sprintf(`{updateTime: %q, summary: {status: Observing},
		config: {revision: 0123456789ab, pool: general},
		node: {cpu: 8, memory: 6Gi, windows: [{duration: 24h, samples: 86400, cpu: {avg: 8, p95: 8}}]},
		pods: {web: {cpu: 2, memory: 2Gi}, etl: {cpu: 3, memory: 2Gi}, build: {cpu: 3, memory: 2Gi}},
		lending: {cpu: {capacity: 16, margin: 1, predicted: 8}, memory: {capacity: 64Gi, predicted: 6Gi}}}`,
		time.Now().Format(time.RFC3339)))
	pod := func(namespace, name, kind string, cpus int, spec string) corev1.Pod {
		return *parsed[corev1.Pod](t, fmt.Sprintf(`{metadata: {namespace: %s, uid: %s,
			ownerReferences: [{kind: %s, name: %[2]s, controller: true}]},
			spec: {containers: [{resources: {requests: {cpu: %[4]d, memory: 4Gi}}}], %[5]s}}`,
			namespace, name, kind, cpus, spec))
	}
	pods := []corev1.Pod{
		pod("shop", "web", "StatefulSet", 8, podSpec),
		pod("data", "etl", "Job", 3, ""), pod("ci", "build", "Job", 3, ""),
	}
	fleet := &savings.Fleet{Histories: map[string]health.Summary{}}
	for i := range nodes {
		n := node.DeepCopy()
		n.Name = fmt.Sprintf("ip-10-%d-%d-17.eu-central-1.compute.internal", i/250, i%250)
		fleet.Nodes = append(fleet.Nodes, remote.Node{Node: n, Report: report})
		for _, p := range pods {
			p.Spec.NodeName = n.Name
			fleet.Add(&p)
		}
	}
	return fleet
}

func TestSavings(t *testing.T) {
	options := savings.Options{Prices: map[string]float64{"general": 1}}
	e, err := savings.Of(evenFleet(t, 30, ""), options)
	// A node with two services lends 11 CPUs, which is 3 Jobs, and one with one service 4. 60 Jobs need 18 nodes.
	if err != nil || e.Removable != 12 || e.RemovableAnyway != 0 || *e.MoneyPerMonth != 12*730 ||
		e.BatchFits.CPU != 180_000 || e.LowestOffers.CPU != 30*13_000 || len(e.Namespaces) != 2 || len(e.Warnings) > 0 {
		t.Fatalf("got %+v, %v", e, err)
	}
	if w := e.Workloads[0]; w.Name != "StatefulSet/web" || w.Pods != 30 || w.Suggested.CPU != 2300 {
		t.Errorf("the most over-requested workload is %+v", w)
	}

	for _, spec := range []string{
		"affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [{}]}}",
		"nodeSelector: {only: here}",
		"overhead: {example.com/device: 1}",
	} {
		if e, err := savings.Of(evenFleet(t, 30, spec), options); err != nil || e.Removable != 0 {
			t.Errorf("with %s, %d nodes can go: %v", spec, e.Removable, err)
		}
	}

	for want, wrong := range map[string]savings.Options{
		"the pools are general": {Prices: map[string]float64{"genral": 1}},
		"no namespace matches":  {BatchNamespaces: []string{"spark-*"}},
		"no node has the label": {PoolLabel: "pool"},
	} {
		if _, err := savings.Of(evenFleet(t, 2, ""), wrong); !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("got %v, not %q", err, want)
		}
	}
}

func TestWorkloadsThatHaveEndedComeAfterThoseThatRequestTooLittle(t *testing.T) {
	fleet := evenFleet(t, 1, "")
	ended := health.WorkloadUse{Namespace: "ci", Name: "Job/ended", Minutes: 1}
	fleet.Histories[fleet.Nodes[0].Name] = health.Summary{Workloads: []health.WorkloadUse{ended}}
	e, err := savings.Of(fleet, savings.Options{})
	if err != nil || len(e.Workloads) != 4 || e.Workloads[3].Name != ended.Name {
		t.Errorf("got %+v, %v", e.Workloads, err)
	}
}

func addHistories(fleet *savings.Fleet, now time.Time) {
	for i, n := range fleet.Nodes {
		var summary health.Summary
		for hour := range chartHours {
			summary.Hours = append(summary.Hours, health.Hour{
				Start:   now.Truncate(time.Hour).Add(time.Duration(-hour) * time.Hour),
				Seconds: 3600, ServiceSeconds: 36000,
				CPU: api.Millicores(8000 + 2000*math.Sin(float64(hour)/4)), BatchCPU: 3000, Lendable: 7000,
				BadSeconds: map[harm.Cause]int{harm.Batch: hour % 7 / 5, harm.OwnLimit: hour % 3},
			})
		}
		summary.Incidents = []health.Incident{{
			Pod: workload.Owner{Namespace: "shop", Name: fmt.Sprint("web-", i)}, Symptom: harm.CPUWait, Start: now,
			Seconds: i % 90, Level: 30, Usual: 1, Cause: harm.Batch,
			Causes:   map[harm.Cause]int{harm.Batch: i % 90},
			Suspects: []health.Suspect{{Pod: workload.Owner{Namespace: "ci", Name: "<script>"}, Share: 90}},
		}}
		if i < 3 {
			own := health.Incident{Pod: workload.Owner{Name: "at-its-limit"}, Seconds: 9000, Cause: harm.OwnLimit}
			summary.Incidents = append(summary.Incidents, own)
		}
		fleet.Histories[n.Name] = summary
	}
}

// HEADROOM_TEST_PAGE names a file in which to keep the page, to look at it.
func TestTheReportOfALargeFleet(t *testing.T) {
	fleet := evenFleet(t, 2000, "")
	addHistories(fleet, time.Now())
	fleet.Nodes[1500].Report = nil
	p := newPage(fleet, nil, 24*time.Hour, time.Now())
	var html bytes.Buffer
	if err := p.addSavings(fleet, savings.Options{Prices: map[string]float64{"": 0.7}}); err != nil {
		t.Fatal(err)
	}
	p.addUsage(aWeek(time.Now(), map[string]int64{"ci": 90_000, "data": 31_000, "ml": 4000}), 0.7)
	if err := p.render(&html); err != nil {
		t.Fatal(err)
	}
	if path := os.Getenv("HEADROOM_TEST_PAGE"); path != "" {
		_ = os.WriteFile(path, html.Bytes(), 0o600)
	}
	rest := html.String()
	if len(rest) > 2e6 || strings.Contains(rest, "<script") || strings.Contains(rest, "ZgotmplZ") {
		t.Errorf("the page has %d bytes, or markup that it should not have", len(rest))
	}
	for _, want := range []string{
		"No agent has reported on " + fleet.Nodes[1500].Name, "What did we save?", "used 1,000,000 CPU-hours",
		"Lending would free 799 of 1999 nodes", "Did the services keep their latency?", "pod-minutes an hour",
		"ci/&lt;script&gt;", "What work was lost?", "0.10% of what was borrowed", "ci/etl-7",
		"<details><summary><h2>Load and lending", fleet.Nodes[1999].Name,
	} {
		var found bool
		_, rest, found = strings.Cut(rest, want)
		if !found {
			t.Fatalf("the page lacks %q at its place", want)
		}
	}
}

func TestPodsAtTheirOwnLimitsAreNotAmongTheWorstIncidents(t *testing.T) {
	fleet := evenFleet(t, 2, "")
	addHistories(fleet, time.Now())
	if incidents := incidentsOf(fleet.Histories); len(incidents) != 2 {
		t.Errorf("got %+v", incidents)
	}
}

func TestTheReportHasNoInvisibleCharacters(t *testing.T) {
	fleet := evenFleet(t, 1, "")
	addHistories(fleet, time.Now())
	summary := fleet.Histories[fleet.Nodes[0].Name]
	summary.Workloads = []health.WorkloadUse{{Namespace: "ci", Name: "Job/a\x1b[2Jb\u202ec", Minutes: 1}}
	fleet.Histories[fleet.Nodes[0].Name] = summary
	p := newPage(fleet, nil, 24*time.Hour, time.Now())
	var html bytes.Buffer
	if err := errors.Join(p.addSavings(fleet, savings.Options{}), p.render(&html)); err != nil {
		t.Fatal(err)
	}
	if strings.ContainsAny(html.String(), "\x1b\u202e") || !strings.Contains(html.String(), `a\x1b[2Jb\u202ec`) {
		t.Error("the name is not escaped")
	}
}

func TestATeamsReportHasItsOwnFigures(t *testing.T) {
	p := &page{Made: time.Now(), Namespace: "ci"}
	served := &health.Served{
		Minutes: 100, PerSecond: 90, P99: 900, WorstP99: 4000,
		Target: health.Target{Percentile: 99, Under: 2000}, TargetMinutes: 100, MetMinutes: 97,
	}
	workloads := []health.WorkloadUse{{Namespace: "ci", Name: "Deployment/cache", Served: served}}
	p.addServices(map[string]health.Summary{"node": {Workloads: workloads}})
	p.addUsage(aWeek(p.Made, map[string]int64{"ci": 500}), 0)
	var html bytes.Buffer
	if err := p.render(&html); err != nil {
		t.Fatal(err)
	}
	if path := os.Getenv("HEADROOM_TEST_PAGE"); path != "" {
		_ = os.WriteFile(path, html.Bytes(), 0o600)
	}
	for _, want := range []string{"used 4,000 CPU-hours", "1 of 1 workloads with a latency target", "lost 4.00 CPU"} {
		if !strings.Contains(html.String(), want) {
			t.Errorf("the page lacks %q", want)
		}
	}
}
