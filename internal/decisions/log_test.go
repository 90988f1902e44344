package decisions

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

func ask(t *testing.T, dir string, q Query) string {
	t.Helper()
	a, err := Read(dir, q)
	if err != nil {
		t.Fatal(err)
	}
	return summarize(a)
}

func askOverHTTP(dir string, limit int) string {
	response := httptest.NewRecorder()
	Handler(dir).ServeHTTP(response, httptest.NewRequest(http.MethodGet, URI(limit), nil))
	var a Answer
	if err := json.Unmarshal(response.Body.Bytes(), &a); err != nil {
		return response.Body.String()
	}
	return summarize(a)
}

func summarize(a Answer) string {
	out := fmt.Sprint("since ", a.Since.Unix(), ":")
	for _, e := range a.Entries {
		out += fmt.Sprintf(" %s@%d*%d/%s", e.Action, e.Time.Unix(), e.Times, e.Config)
	}
	return out
}

func TestAnEvictionOutlastsTheOtherRecords(t *testing.T) {
	dir := t.TempDir()
	add := func(second int64, action plan.Action, pod, rule string) {
		r := plan.Record{
			Time:   time.Unix(second, 0),
			Action: action,
			Owner:  workload.Owner{Namespace: "ns", Name: pod},
			Reason: plan.Reason{Rule: rule},
		}
		if err := Append(dir, NewEntry(r, "rev")); err != nil {
			t.Fatal(err)
		}
	}
	add(1, plan.ActionSet, "other", "")
	add(2, plan.ActionSet, "job", "")
	add(3, plan.ActionAdjust, "job", "")
	add(4, plan.ActionAdjust, "job", "")
	add(5, plan.ActionEvict, "job", "")
	for q, want := range map[Query]string{
		{Namespace: "ns", Name: "job", Limit: 9}: "since 1: set@2*0/rev adjust@4*2/rev evict@5*0/rev",

		{Namespace: "ns", Name: "job", Limit: 9, Until: time.Unix(3, 0)}: "since 1: set@2*0/rev adjust@3*1/rev",
		{Namespace: "elsewhere", Name: "job", Limit: 9}:                  "since 1:",
	} {
		if got := ask(t, dir, q); got != want {
			t.Errorf("%+v gave %q", q, got)
		}
	}
	for limit, want := range map[int]string{
		1:    "since 1: evict@5*0/rev",
		5000: "limit is not a number from 1 to 1000\n",
	} {
		if got := askOverHTTP(dir, limit); got != want {
			t.Errorf("a limit of %d gave %q", limit, got)
		}
	}
	for second := range int64(10) {
		add(10+second, plan.ActionAdjust, "other", strings.Repeat("x", 1<<20))
	}
	if got := ask(t, dir, Query{Namespace: "ns", Name: "job", Limit: 9}); got != "since 14: evict@5*0/rev" {
		t.Errorf("after two rotations: %q", got)
	}
}

func TestLinesWithNoRevisionOrNoEndAreRead(t *testing.T) {
	dir := t.TempDir()
	const lines = `{"version":1,"time":"1970-01-01T00:00:07Z","action":"evict",` +
		`"pod":{"namespace":"ns","name":"job"},"cgroup":"","file":"","old":"","new":"",` +
		`"policy":"Eviction","reason":{"rule":"memory is short"}}
{"version":1,"time":"1970-01-01T00:00:08Z","action":"set","pod":{"namespace":"ns","name":"job"`
	if err := os.WriteFile(filepath.Join(dir, File), []byte(lines), 0o600); err != nil {
		t.Fatal(err)
	}
	if got := ask(t, dir, Query{Namespace: "ns", Name: "job", Limit: 9}); got != "since 7: evict@7*0/" {
		t.Errorf("got %q", got)
	}
	if err := Append(dir, NewEntry(plan.Record{Time: time.Unix(9, 0), Action: plan.ActionSet}, "rev")); err != nil {
		t.Fatal(err)
	}
	if got := ask(t, dir, Query{Limit: 9}); got != "since 7: evict@7*0/ set@9*0/rev" {
		t.Errorf("after one more record, got %q", got)
	}
}

func TestWhatIsInForceOutlastsAnyNumberOfRecords(t *testing.T) {
	dir := t.TempDir()
	add := func(action plan.Action, file, value string) {
		r := plan.Record{Action: action, Owner: workload.Owner{Namespace: "ns", Name: "job"}, File: file, New: value}
		if err := Append(dir, NewEntry(r, "")); err != nil {
			t.Fatal(err)
		}
	}
	add(plan.ActionSet, "memory.max", "1024")
	add(plan.ActionSet, "io.max", "8:0 rbps=1")
	add(plan.ActionSet, "io.max", "8:0 wbps=2")
	add(plan.ActionSet, "io.max", "8:16 wbps=3")
	add(plan.ActionRelease, "io.max", "8:16 wbps=max")
	for range 250 {
		add(plan.ActionSet, "cpu.max", "1000")
		add(plan.ActionRelease, "cpu.max", "max")
	}
	answer, err := Read(dir, Query{Namespace: "ns", Name: "job", Limit: 200})
	var got []string
	for _, e := range answer.InForce {
		got = append(got, e.New)
	}
	if err != nil || strings.Join(got, ", ") != "1024, 8:0 rbps=1, 8:0 wbps=2" {
		t.Errorf("in force are %q, %v", got, err)
	}
}
