package explain

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/cli/remote"
)

func TestVerdicts(t *testing.T) {
	const (
		running = `{metadata: {uid: a, creationTimestamp: "2026-01-02T00:00:00Z"}, status: {phase: Running}}`
		set     = `{action: set, policy: CPUSuppress, file: cpu.max, pod: {uid: a}}`
		evict   = `{action: evict, pod: {uid: b}, reason: {rule: memory is short, measured: 95%, threshold: 90%}}`
	)
	for _, c := range []struct {
		name, pod, events, entries, inForce string
		unread                              bool
		verdict                             Verdict
		want                                string
	}{
		{name: "untouched", pod: running, verdict: NotUs, want: "neither evicted it nor changed"},
		{name: "only observed", pod: running, entries: `{action: would-evict}, {action: would-set}`, verdict: NotUs},
		{name: "an agent that cannot be asked", pod: running, unread: true, verdict: Unknown},
		{
			name:    "limited",
			pod:     running,
			entries: set,
			inForce: set,
			verdict: Changed,
			want:    "CPUSuppress. Changes in force: 1",
		},
		{
			name:    "released",
			pod:     running,
			entries: set + `, {action: release, policy: CPUSuppress, file: cpu.max, pod: {uid: a}}`,
			verdict: Changed,
			want:    "in force: 0",
		},
		{name: "evicted and gone", entries: evict, verdict: Evicted, want: "memory is short (95%; threshold 90%)"},
		{
			name:    "replaced under its name",
			pod:     running,
			entries: evict,
			verdict: Evicted,
			want:    "an earlier pod of this name",
		},
		{
			name:    "its node has gone",
			events:  `{reason: Evicted, source: {component: headroom-agent}, message: why}`,
			unread:  true,
			verdict: Evicted,
			want:    "Headroom's agent",
		},
		{
			name:    "moved",
			events:  `{reason: HotspotEvicted, message: hot}`,
			verdict: Evicted,
			want:    "Headroom's descheduler",
		},
		{
			name:    "by the kubelet",
			events:  `{reason: Evicted, source: {component: kubelet}, message: low on disk}`,
			verdict: NotUs,
			want:    "kubelet Evicted: low on disk",
		},
		{
			name:    "by another descheduler",
			events:  `{reason: PodLifeTime, action: Descheduled, type: Normal}`,
			verdict: NotUs,
			want:    "A descheduler",
		},
		{
			name:    "killed",
			pod:     `{status: {containerStatuses: [{name: main, lastState: {terminated: {reason: OOMKilled}}}]}}`,
			verdict: NotUs,
			want:    "The kernel",
		},
		{
			name:    "preempted by an agent",
			events:  `{reason: Preempted, related: {namespace: home, name: headroom-agent-x}}`,
			verdict: Evicted,
			want:    "preempted to make room for headroom-agent-x",
		},
		{name: "preempted by another", events: `{reason: Preempted, related: {namespace: a, name: b}}`, verdict: NotUs},
		{
			name:    "converted",
			pod:     `{metadata: {annotations: {headroom.dev/original-requests: main/cpu=1}}}`,
			verdict: Changed,
			want:    "Borrowing",
		},
		{name: "older than the records", pod: `{}`, verdict: NotUs, want: "since the records begin, at 2026-01-01"},
	} {
		e := evidence{histories: []remote.History{{Node: "n"}}, home: "home"}
		records := &e.histories[0].Answer.Records
		records.Since = time.Date(2026, 1, 1, 0, 0, 0, 0, time.UTC)
		if c.unread {
			e.histories[0].Err = errors.New("no answer")
		}
		var pod *corev1.Pod
		err := errors.Join(
			yaml.Unmarshal([]byte(c.pod), &pod),
			yaml.Unmarshal([]byte("["+c.events+"]"), &e.events),
			yaml.Unmarshal([]byte("["+c.entries+"]"), &records.Entries),
			yaml.Unmarshal([]byte("["+c.inForce+"]"), &records.InForce),
		)
		if err != nil {
			t.Fatal(err)
		}
		e.pod = pod
		a, err := e.account(Question{})
		if err != nil || a.Verdict != c.verdict || !strings.Contains(fmt.Sprint(a.Summary, a.Others), c.want) {
			t.Errorf("%s: got %+v, %v", c.name, a, err)
		}
	}
}

func TestChangesInForceComeFromTheAgent(t *testing.T) {
	pod := &corev1.Pod{}
	pod.UID = "a"
	var history remote.History
	const text = `{since: "2026-01-01T00:00:00Z", rotated: true, ` +
		`inForce: [{action: set, policy: Limits, pod: {uid: a}}, {action: set, pod: {uid: earlier}}]}`
	if err := yaml.Unmarshal([]byte(text), &history.Answer.Records); err != nil {
		t.Fatal(err)
	}
	a, err := evidence{pod: pod, histories: []remote.History{history}}.account(Question{})
	if err != nil || !strings.Contains(a.Summary, "Limits. Changes in force: 1") ||
		!strings.Contains(fmt.Sprint(a.Gaps), "may hold more changes") {
		t.Errorf("got %+v, %v", a, err)
	}
}
