package inprocess

import (
	"slices"
	"sort"
	"sync"
	"time"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/metrics"
)

// programs stands in for the BPF programs. internal/bpf has the tests of the real ones.
type programs struct {
	mu     sync.Mutex
	ports  map[cgroup.Path]*bpf.Port
	delays map[cgroup.Path]*bpf.Delays
	waited map[cgroup.Path]time.Duration
}

type (
	requestsProgram struct{ *programs }
	runQueueProgram struct{ *programs }
)

// addPrograms must come before the agent starts, and after any disk or link.
func (n *node) addPrograms() {
	p := &programs{
		ports: map[cgroup.Path]*bpf.Port{}, delays: map[cgroup.Path]*bpf.Delays{},
		waited: map[cgroup.Path]time.Duration{},
	}
	n.addClients()
	n.clients.observed = p.observe
	n.kernel.devices = append(n.kernel.devices, p.advance)
	n.adapt = append(n.adapt, func(o *agent.Options) {
		o.Host.Programs = metrics.Programs{
			RunQueue: func(cgroup.Layout) (metrics.RunQueueProgram, error) { return runQueueProgram{p}, nil },
			Requests: func(cgroup.Layout) (metrics.RequestsProgram, error) { return requestsProgram{p}, nil },
		}
	})
}

func (p *pod) cgroup() cgroup.Path { return cgroup.Path(p.dir[len(rootDir):]) }

func bucketOf(d time.Duration) int {
	return sort.Search(bpf.Buckets-1, func(i int) bool { return bpf.Bound(i) > d })
}

func (p *programs) observe(server *pod, latency time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	switch port := p.ports[server.cgroup()]; {
	case port == nil:
	case server.multiplexes:
		port.Unclear[bpf.Multiplexed]++
	default:
		port.Requests[bucketOf(latency)]++
	}
}

// advance has a pod that gets less than it wants wait behind the others, by how much they get.
func (p *programs) advance(pods []*pod, span time.Duration) {
	p.mu.Lock()
	defer p.mu.Unlock()
	pods = slices.DeleteFunc(slices.Clone(pods), func(pod *pod) bool { return !pod.running })
	var all api.Millicores
	for _, pod := range pods {
		all += pod.gets
	}
	for _, pod := range pods {
		if port := p.ports[pod.cgroup()]; port != nil {
			port.IsWaiting = pod.answersNothing
		}
		if pod.gets == pod.wantsCPU {
			continue
		}
		if p.delays[pod.cgroup()] == nil {
			p.delays[pod.cgroup()] = &bpf.Delays{Pods: map[cgroup.Path]time.Duration{}}
		}
		waited := float64(span) * float64(1-pod.gets/pod.wantsCPU)
		p.waited[pod.cgroup()] += time.Duration(waited)
		d := p.delays[pod.cgroup()]
		d.Waits[bucketOf(time.Duration(waited/10))] += 10
		for _, holder := range pods {
			d.Pods[holder.cgroup()] += time.Duration(waited * float64(holder.gets/all))
		}
	}
}

func (*programs) Close() {}

func (p requestsProgram) Follow(pod cgroup.Path, _ uint16) error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.ports[pod] == nil {
		p.ports[pod] = &bpf.Port{Number: 8080, HasOutsideClient: true}
	}
	return nil
}

func (p requestsProgram) Forget(pod cgroup.Path) {
	p.mu.Lock()
	defer p.mu.Unlock()
	delete(p.ports, pod)
}

func (p requestsProgram) Take(pod cgroup.Path) ([]bpf.Port, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	port := *p.ports[pod]
	p.ports[pod].Requests = bpf.Histogram{}
	clear(p.ports[pod].Unclear[:])
	return []bpf.Port{port}, nil
}

func (runQueueProgram) Follow(cgroup.Path, bool) error   { return nil }
func (runQueueProgram) Forget(cgroup.Path)               {}
func (runQueueProgram) TakeCPUs(time.Duration) []bpf.CPU { return nil }
func (runQueueProgram) Pause()                           {}
func (runQueueProgram) Resume() error                    { return nil }

func (p runQueueProgram) Waited(pod cgroup.Path) time.Duration {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.waited[pod]
}

func (p runQueueProgram) Take(pod cgroup.Path) *bpf.Delays {
	p.mu.Lock()
	defer p.mu.Unlock()
	delays := p.delays[pod]
	delete(p.delays, pod)
	return delays
}
