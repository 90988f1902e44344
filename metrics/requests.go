package metrics

import (
	"cmp"
	"fmt"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/bpf"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

const (
	// A port's counts fade by this factor in each second that it has traffic, and its rank in every second.
	countsFade, rankFade = 0.9, 0.98
	// A port gives no figure until it has had leastExchanges, by which time gRPC has shown itself.
	leastExchanges = 10
	// It cannot be measured once tooUnclear of them are unclear, and can again under clearAgain.
	tooUnclear, clearAgain = 0.05, 0.01
	// A sidecar gets the same requests as the server behind it, and also those that the server makes. So a port that
	// the pod declares ranks higher, and one that only the pod itself calls ranks lower.
	declaredRank, insideRank = 4, 0.01
)

// podPorts follows the ports on which a pod has had requests.
type podPorts struct {
	all []*port
	// err is why the programs are not on the pod, and triedAt when that was found.
	err     error
	triedAt time.Time
	// paused is set while the programs are off the pod for a second, and isNew if the last tick has read them.
	paused, isNew bool
}

type port struct {
	latest     bpf.Port
	requests   Histogram
	wasWaiting bool
	pace       Pace

	exchanges, timed, rank float64
	unclear                [bpf.UnclearKinds]float64
	isUnclear              bool
}

// readRequests adds the marked pods whose requests the kernel has seen, and those whose targets depend on that.
func (s *Sampler) readRequests(snap *Snapshot) {
	snap.Latencies = map[types.UID]Latency{}
	for _, p := range s.inOrder {
		if !p.sample.Marked() || !p.sample.CPU.OK {
			s.requests.forget(p.sample.Cgroup)
			p.ports = podPorts{}
			continue
		}
		if latency := p.readRequests(snap.Time); latency.Port != 0 || latency.Target != nil {
			snap.Latencies[p.sample.Owner.UID] = latency
		}
	}
}

func (p *podSampler) readRequests(now time.Time) (l Latency) {
	var portErr error
	if target := p.sample.Overrides.LatencyTarget; target != nil && target.Metric == "" {
		l.Target = target
		l.Port, portErr = p.sample.Listening.Number(target.Port)
	}
	l.Problem = p.takePorts(now, l.Port)
	if portErr != nil {
		l.Problem = portErr.Error()
	}
	if l.Problem != "" || len(p.ports.all) == 0 {
		return l
	}
	chosen := slices.MaxFunc(p.ports.all, func(a, b *port) int { return cmp.Compare(a.rank, b.rank) })
	if l.Target != nil {
		own := p.ports.find(l.Port)
		if own.exchanges == 0 && chosen.exchanges >= leastExchanges*leastExchanges {
			l.Problem = fmt.Sprintf("port %d has had no request, while port %d has many", l.Port, chosen.latest.Number)
		}
		chosen = own
	}
	if chosen.exchanges < leastExchanges {
		// A target must be told that there is no load, or its limits would stay.
		if l.Target != nil && !p.sampler.fullAt.IsZero() {
			l.From = p.sampler.fullAt
			l.Span = now.Sub(l.From)
		}
		return l
	}
	l.Port = chosen.latest.Number
	if chosen.isUnclear {
		l.Problem = chosen.whyUnclear()
		return l
	}
	if !p.ports.isNew {
		l.Last = chosen.requests
		l.LastSpan = time.Second
		return l
	}
	l.Histogram = chosen.requests
	l.From = p.sampler.fullAt
	l.Span = now.Sub(l.From)
	l.Overdue = chosen.pace.IsOverdue(now)
	l.Stalled = l.Overdue && chosen.wasWaiting && chosen.latest.IsWaiting
	return l
}

// takePorts says why the pod's requests cannot be timed, if they cannot.
func (p *podSampler) takePorts(now time.Time, wanted uint16) (problem string) {
	program, ports := &p.sampler.requests, &p.ports
	switch {
	case !program.enabled:
		*ports = podPorts{}
		return "requestLatency.enabled is false on its node"
	case !program.running:
		return "its node cannot time requests: " + program.loadErr.Error()
	case p.sample.Sandboxed():
		return "its runtime is a sandbox, whose sockets the node cannot see"
	}
	if ports.err == nil || sysfile.Gone(ports.err) || now.Sub(ports.triedAt) >= slowInterval {
		ports.err = program.value.Follow(p.sample.Cgroup, wanted)
		ports.triedAt = now
	}
	ports.isNew = !ports.paused
	if ports.paused {
		ports.paused = false
		return ""
	}
	var taken []bpf.Port
	// Most pods that hardly run have never had a request, and each reading is a system call.
	if ports.err == nil && (len(ports.all) > 0 || !p.sample.ReadSkipped) {
		taken, ports.err = program.value.Take(p.sample.Cgroup)
	}
	if !program.noteFollowed(ports.err) && !sysfile.Gone(ports.err) {
		return "its node cannot time its requests; RequestLatency there says why"
	}
	ports.all = slices.DeleteFunc(ports.all, func(old *port) bool {
		return !slices.ContainsFunc(taken, func(t bpf.Port) bool { return t.Number == old.latest.Number })
	})
	var exchanges float64
	for _, t := range taken {
		exchanges += ports.find(t.Number).add(t, p.sample.Listening.Declares(t.Number), now)
	}
	ports.paused = isCostly(exchanges/now.Sub(p.sampler.fullAt).Seconds(), p.sample.CPU.Value)
	if ports.paused {
		program.value.Forget(p.sample.Cgroup)
	}
	return ""
}

// isCostly reports whether a pod should be timed only every other second. An exchange costs the programs about 300 ns,
// which matters only to a server that is close to saturation and takes little longer for a request.
func isCostly(perSecond float64, used api.Millicores) bool {
	const cost, mostShare, busy = 300 * time.Nanosecond, 0.01, 500
	return used >= busy && perSecond*cost.Seconds() > mostShare*float64(used)/1000
}

// find adds the port if it is new.
func (ports *podPorts) find(number uint16) *port {
	if i := slices.IndexFunc(ports.all, func(p *port) bool { return p.latest.Number == number }); i >= 0 {
		return ports.all[i]
	}
	added := &port{latest: bpf.Port{Number: number}}
	ports.all = append(ports.all, added)
	return added
}

func (p *port) add(latest bpf.Port, isDeclared bool, now time.Time) (exchanges float64) {
	p.wasWaiting = p.latest.IsWaiting
	p.latest = latest
	p.requests = fromKernel(&latest.Requests)
	exchanges = p.requests.Count()
	for _, count := range latest.Unclear {
		exchanges += float64(count)
	}
	p.exchanges += exchanges
	p.pace.Add(exchanges, now)
	weight := 1.0
	if isDeclared {
		weight = declaredRank
	} else if !latest.HasOutsideClient {
		weight = insideRank
	}
	p.rank = rankFade*p.rank + weight*exchanges
	if exchanges > 0 {
		p.judgeClarity()
	}
	return exchanges
}

func (p *port) judgeClarity() {
	// One odd exchange on a quiet port is no evidence.
	const leastUnclear = 3
	p.timed = countsFade*p.timed + p.requests.Count()
	var unclear float64
	for kind, count := range p.latest.Unclear {
		p.unclear[kind] = countsFade*p.unclear[kind] + float64(count)
		unclear += p.unclear[kind]
	}
	share := unclear / (unclear + p.timed)
	p.isUnclear = share >= tooUnclear && unclear >= leastUnclear || p.isUnclear && share >= clearAgain
}

func (p *port) whyUnclear() string {
	kind := slices.Index(p.unclear[:], slices.Max(p.unclear[:]))
	why := [bpf.UnclearKinds]string{
		bpf.Overlapping: "its clients send again before they are answered, as in pipelining or HTTP/2",
		bpf.Streaming:   "it sends without being asked, as in a stream or HTTP/2",
		bpf.Multiplexed: "it speaks HTTP/2 or gRPC",
	}[kind]
	return fmt.Sprintf("port %d is not measurable, since %s; a latency target with a metric can be used",
		p.latest.Number, why)
}
