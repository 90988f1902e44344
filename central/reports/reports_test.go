package reports

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strconv"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/rest"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
)

func parse[T api.NodeMetric | api.NodeTopology](t *testing.T, status string) *T {
	t.Helper()
	report := new(T)
	if err := yaml.UnmarshalStrict([]byte("status: "+status), report); err != nil {
		t.Fatal(err)
	}
	return report
}

func TestWhatAServiceCompetesWith(t *testing.T) {
	const node = `node: {cpu: 3900m, memory: 1Gi, windows: [{duration: 5m, samples: 300, ` +
		`cpu: {avg: 3, p50: 3100m, p90: 3200m, p95: 3300m, p99: 3400m}}]}`
	for _, c := range []struct {
		name, more string
		now, p95   api.Millicores
	}{
		{"no batch work", "", 3900, 3300},
		{
			"the agent's own figure",
			`protected: {cpu: 500m, memory: 1Gi, windows: [{duration: 5m, samples: 300, cpu: {p95: 700m}}]}`,
			500, 700,
		},
		{
			"batch work for half the window",
			`classes: {batch: {cpu: 3, memory: 0, windows: [{duration: 5m, samples: 150, cpu: {avg: 2}}]}}`,
			900, 2300,
		},
	} {
		m := DigestMetric(parse[api.NodeMetric](t, "{"+node+", "+c.more+"}"))
		p95, measured := m.Protected.Over(5*time.Minute, "p95")
		all, _ := m.All.Over(5*time.Minute, "p95")
		if m.Protected.Now.CPU.String() != c.now.String() || p95.CPU.String() != c.p95.String() ||
			measured != 5*time.Minute || all.CPU.String() != "3300m" {
			t.Errorf("%s: %v now, a p95 of %v over %v, and %v with batch work",
				c.name, m.Protected.Now.CPU, p95.CPU, measured, all.CPU)
		}
	}
}

func TestUnusableReports(t *testing.T) {
	for _, status := range []string{"{}", "{node: {memory: 1Gi}}"} {
		if DigestMetric(parse[api.NodeMetric](t, status)) != nil {
			t.Errorf("%s counts as an idle node", status)
		}
	}
	for _, status := range []string{
		"{}",
		`{cores: [{cpus: "0", numaNode: 3}]}`,
		`{numaNodes: [{cpus: "0"}], cores: [{cpus: "0"}], shared: all}`,
	} {
		if DigestTopology(parse[api.NodeTopology](t, status)) != nil {
			t.Errorf("%s counts as a machine", status)
		}
	}
	now := time.Now()
	freshByOffset := map[time.Duration]bool{-time.Hour: false, -time.Minute: true, time.Minute: true, time.Hour: false}
	for offset, want := range freshByOffset {
		if got := (&Metric{Made: now.Add(offset)}).Fresh(now, 3*time.Minute); got != want {
			t.Errorf("a report made at %v is fresh: %t", offset, got)
		}
	}
}

func TestRetriesFollowReportsAndSlowDown(t *testing.T) {
	var w Waiting
	pod := &corev1.Pod{ObjectMeta: metav1.ObjectMeta{UID: "a"}}
	start := time.Now()
	retries := func(version func(second int) uint64) (seconds []int) {
		w.Remove(pod)
		w.Add(pod, version(0), start)
		for second := range 130 {
			now := start.Add(time.Duration(second) * time.Second)
			if len(w.Due(version(second), now)) > 0 {
				seconds = append(seconds, second)
				w.Add(pod, version(second), now)
			}
		}
		return seconds
	}
	everySecond := func(second int) uint64 { return uint64(second) }
	if got := fmt.Sprint(retries(everySecond)); got != "[1 3 7 15 31 61 91 121]" {
		t.Errorf("with reports all the time, the retries are at %s", got)
	}
	if got := fmt.Sprint(retries(func(second int) uint64 { return uint64(min(1, second/20)) })); got != "[20 80]" {
		t.Errorf("with one report, the retries are at %s", got)
	}
	// A pod that was deleted is never refused again.
	first := w.Due(9, start.Add(time.Hour))
	second := w.Due(10, start.Add(time.Hour))
	if len(first) != 1 || len(second) != 0 || len(w.pods) != 0 {
		t.Errorf("it was due %d and %d times, and %d are remembered", len(first), len(second), len(w.pods))
	}
}

func TestAMissingCRDDelaysNothingAndIsPickedUpLater(t *testing.T) {
	const nodes = 2*pageSize + 1
	var installed atomic.Bool
	report := parse[api.NodeMetric](t, "{node: {cpu: 1, memory: 1Gi}}")
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		if !installed.Load() || query.Has("watch") {
			http.NotFound(w, r)
			return
		}
		from, _ := strconv.Atoi(query.Get("continue"))
		limit, _ := strconv.Atoi(query.Get("limit"))
		kind := metav1.TypeMeta{APIVersion: api.Group + "/" + api.Version, Kind: "NodeMetricList"}
		list := api.NodeMetricList{TypeMeta: kind}
		for i := from; i < min(nodes, from+limit); i++ {
			item := api.NodeMetric{ObjectMeta: metav1.ObjectMeta{Name: strconv.Itoa(i)}, Status: report.Status}
			list.Items = append(list.Items, item)
		}
		if from+limit < nodes {
			list.Continue = strconv.Itoa(from + limit)
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(list)
	}))
	defer server.Close()
	source, err := Metrics(&rest.Config{Host: server.URL, QPS: -1})
	if err != nil {
		t.Fatal(err)
	}
	store := source.Watch(t.Context())
	if _, err := source.List(t.Context()); err == nil || store.Version() != 0 {
		t.Errorf("with no CRD, listing gave %v and the store is at version %d", err, store.Version())
	}
	installed.Store(true)
	if all, err := source.List(t.Context()); err != nil || len(all) != nodes {
		t.Errorf("it listed %d reports, %v", len(all), err)
	}
	for deadline := time.Now().Add(time.Minute); store.Version() < nodes; time.Sleep(10 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatal("the store never filled")
		}
	}
}

func TestAReportIsStaleOnceItIsOverdue(t *testing.T) {
	for interval, lasts := range map[int]time.Duration{
		0: 3 * time.Minute, 360: 510 * time.Second, 99999: 510 * time.Second, -5: 3 * time.Minute,
	} {
		const status = `{updateTime: "2026-01-01T00:00:00Z", intervalSeconds: %d, node: {cpu: 1, memory: 1}}`
		m := DigestMetric(parse[api.NodeMetric](t, fmt.Sprintf(status, interval)))
		if !m.Fresh(m.Made.Add(lasts), 3*time.Minute) || m.Fresh(m.Made.Add(lasts+time.Second), 3*time.Minute) {
			t.Errorf("with an interval of %d s, a report does not last %v", interval, lasts)
		}
	}
}
