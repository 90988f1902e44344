package metrics

import (
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

// runQueue gives every pod the same waits, and has protected pods use 40% of CPU 1.
type runQueue struct {
	waited   time.Duration
	delays   bpf.Delays
	switches uint32
	paused   bool
}

func (*runQueue) Follow(cgroup.Path, bool) error     { return nil }
func (*runQueue) Forget(cgroup.Path)                 {}
func (*runQueue) Close()                             {}
func (q *runQueue) Waited(cgroup.Path) time.Duration { return q.waited }
func (q *runQueue) Take(cgroup.Path) *bpf.Delays     { return &q.delays }

func (q *runQueue) Pause() { q.paused = true }

func (q *runQueue) Resume() error {
	q.paused = false
	return nil
}

func (q *runQueue) TakeCPUs(span time.Duration) []bpf.CPU {
	return []bpf.CPU{{Switches: q.switches}, {Protected: span * 2 / 5}}
}

func (h host) addRunQueue() *runQueue {
	q := new(runQueue)
	h.sampler.Configure(api.Settings{})
	h.sampler.host.Programs.RunQueue = func(cgroup.Layout) (RunQueueProgram, error) { return q, nil }
	h.sampler.Configure(api.DefaultSettings())
	return q
}

// server is a latency pod, whose ports serve the same in every second.
type server struct {
	host
	pod     workload.Pod
	ports   []bpf.Port
	seconds int
	// millicores is its CPU use.
	millicores int
}

func (*server) Follow(cgroup.Path, uint16) error       { return nil }
func (*server) Forget(cgroup.Path)                     {}
func (*server) Close()                                 {}
func (s *server) Take(cgroup.Path) ([]bpf.Port, error) { return s.ports, nil }

func newServer(t *testing.T, loadErr error) *server {
	t.Helper()
	s := &server{host: newHost(t, cgroup.V1), millicores: 100}
	s.pod = workload.Pod{Key: workload.PodKey{UID: "s", QoS: corev1.PodQOSGuaranteed}, Class: api.ClassLatency}
	s.sampler.host.Programs.Requests = func(cgroup.Layout) (RequestsProgram, error) { return s, loadErr }
	s.sampler.Configure(api.DefaultSettings())
	return s
}

func (s *server) run(seconds int, ports ...bpf.Port) (snapshot *Snapshot, latency Latency) {
	s.ports = ports
	for range seconds {
		s.seconds++
		s.set("/kubepods/pods", counters{cpu: s.millicores * s.seconds})
		now := start().Add(time.Duration(s.seconds) * time.Second)
		snapshot = s.sampler.Sample(now, []*workload.Pod{&s.pod}, workload.Amount{}, true)
	}
	return snapshot, snapshot.Latencies[s.pod.Owner.UID]
}

func served(number uint16, requests uint32, fromOutside bool) bpf.Port {
	return bpf.Port{Number: number, Requests: bpf.Histogram{40: requests}, HasOutsideClient: fromOutside}
}

func TestTheMainPortIsChosenBehindASidecar(t *testing.T) {
	inbound, outbound := served(15006, 100, true), served(15001, 900, false)
	own, scraped := served(8080, 100, false), served(9090, 1, true)
	for want, declared := range map[uint16][]workload.Port{8080: {{Number: 8080}, {Number: 9090}}, 15006: nil} {
		s := newServer(t, nil)
		s.pod.Listening.Ports = declared
		if _, l := s.run(5, inbound, outbound, own, scraped); l.Port != want || l.Histogram.Count() != 100 {
			t.Errorf("with the ports %v, got %+v", declared, l)
		}
	}
}

func TestAnUnclearPortGivesNoFigure(t *testing.T) {
	s := newServer(t, nil)
	port := served(8080, 1000, true)
	port.Unclear[bpf.Overlapping] = 5
	if _, l := s.run(20, port); l.Problem != "" {
		t.Errorf("a few unclear exchanges gave %+v", l)
	}
	port.Unclear[bpf.Multiplexed] = 2000
	if _, l := s.run(1, port); !strings.Contains(l.Problem, "gRPC") || l.Histogram != nil {
		t.Errorf("got %+v", l)
	}
	if _, l := s.run(60, served(8080, 1000, true)); l.Problem != "" || l.Histogram.Count() != 1000 {
		t.Errorf("a minute later, got %+v", l)
	}
}

func TestWhatIsCostlyIsTimedEveryOtherSecond(t *testing.T) {
	for requests, want := range map[uint32]int{20_000: 10, 80_000: 5} {
		s := newServer(t, nil)
		s.millicores = 1000
		queue := s.addRunQueue()
		queue.switches = 2 * requests
		var timed, queued int
		for second := range 15 {
			if !queue.paused {
				queue.waited += 300 * time.Millisecond
			}
			snapshot, l := s.run(1, served(8080, requests, true))
			if pod := snapshot.Pods[0]; second >= 5 {
				timed += int(l.Span.Seconds())
				if !pod.RunQueue.Paused {
					queued++
				}
				count := max(l.Histogram.Count(), l.Last.Count())
				if count != float64(requests) || pod.CPUPressure != Some[api.Percent](30) {
					t.Errorf("got %v requests, and a pressure of %v", count, pod.CPUPressure)
				}
			}
		}
		if timed != want || queued != want {
			t.Errorf("at %d a second, requests were timed for %d s, and waits for %d", requests, timed, queued)
		}
	}
}

func TestAStallIsToldFromAPause(t *testing.T) {
	for _, waits := range []bool{false, true} {
		s := newServer(t, nil)
		s.run(5, served(8080, 100, true))
		snapshot, l := s.run(2, bpf.Port{Number: 8080, IsWaiting: waits})
		snapshot.AddOwnHistograms(map[types.UID]Latency{"": {Overdue: true}})
		if own := snapshot.Latencies[""]; l.Stalled != waits || own.Stalled != waits {
			t.Errorf("while a request waits: %t, got %+v and %+v", waits, l, own)
		}
	}
}

func TestATargetOnASilentPortHasNoLoad(t *testing.T) {
	s := newServer(t, nil)
	s.pod.Overrides.LatencyTarget = &api.LatencyTarget{Port: "8080"}
	if _, l := s.run(5, served(8080, 0, false)); l.Span != time.Second || l.Problem != "" {
		t.Errorf("got %+v", l)
	}
}

func TestATargetThatCannotBeTimedSaysWhy(t *testing.T) {
	for _, c := range []struct {
		port    string
		loadErr error
		want    string
	}{
		{"8080", errors.New("no BTF"), "cannot time requests: no BTF"},
		{"http", nil, "no container has a TCP port named http"},
		{"80", nil, "port 80 has had no request, while port 8080 has many"},
	} {
		s := newServer(t, c.loadErr)
		s.pod.Overrides.LatencyTarget = &api.LatencyTarget{Port: c.port}
		snapshot, l := s.run(5, served(8080, 100, true))
		isUnsupported := snapshot.RequestLatency.State == api.StateUnsupported
		if !strings.Contains(l.Problem, c.want) || isUnsupported != (c.loadErr != nil) {
			t.Errorf("got %q and %+v, not %q", l.Problem, snapshot.RequestLatency, c.want)
		}
	}
}

func TestAMarkedPodIsWatchedBesideBusierOnes(t *testing.T) {
	h := newHost(t, cgroup.V2)
	h.addRunQueue().delays.Daemons = 20 * time.Millisecond
	pods := make([]*workload.Pod, 2*watchedProtected)
	for i := range pods {
		key := workload.PodKey{UID: fmt.Sprint(i), QoS: corev1.PodQOSGuaranteed}
		pods[i] = &workload.Pod{Key: key, Class: api.ClassNone}
	}
	pods[0].Class = api.ClassLatency
	var s *Snapshot
	for tenth, full := range []bool{0: true, 10: true, 11: false} {
		for i := range pods {
			h.set(fmt.Sprint("/kubepods/pod", i), counters{cpu: (2 + i) * tenth})
		}
		s = h.sampler.Sample(start().Add(time.Duration(tenth)*100*time.Millisecond), pods, workload.Amount{}, full)
	}
	for i := range s.Pods {
		if late := s.Pods[i].RunQueue.Late(); late != 2 {
			t.Errorf("the pod %d is late %v of the time", i, late)
		}
	}
	if !s.Pods[0].Recent.Waited.OK {
		t.Error("a fast tick has left out the latency pod")
	}
}
