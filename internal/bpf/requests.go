package bpf

import (
	"errors"
	"math/bits"
	"slices"
	"syscall"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/cgroup"
)

// Unclear is a reason for which a connection's requests cannot be told apart.
type Unclear int

// The reasons, as in programs/requests.c.
const (
	Overlapping Unclear = iota
	Streaming
	Multiplexed
	UnclearKinds
)

// Port is what one listening port has served.
type Port struct {
	Number   uint16
	Requests Histogram
	// Unclear counts the exchanges that were not timed.
	Unclear [UnclearKinds]uint32
	// IsWaiting is set if a request has come since the port's last reply.
	IsWaiting bool
	// HasOutsideClient is set once something outside the pod has called it.
	HasOutsideClient bool
}

// Requests times the requests to pods' TCP servers.
type Requests struct {
	layout  cgroup.Layout
	objects requestsObjects
	open    closers
	pods    map[cgroup.Path]*server
	lastID  uint32
}

type server struct {
	id     uint64
	links  closers
	before requestsPod
}

// LoadRequests loads the programs. They see no packet until Follow is called.
func LoadRequests(layout cgroup.Layout) (*Requests, error) {
	if !layout.HasUnified() {
		return nil, errors.New("the node has cgroup v1 alone; it needs cgroup v2, or both")
	}
	r := &Requests{layout: layout, pods: map[cgroup.Path]*server{}}
	if err := r.load(); err != nil {
		r.Close()
		return nil, explain(err)
	}
	return r, nil
}

func (r *Requests) load() error {
	spec, specErr := loadRequests()
	var jiffy unix.Timespec
	if err := errors.Join(specErr, unix.ClockGetres(unix.CLOCK_MONOTONIC_COARSE, &jiffy)); err != nil {
		return err
	}
	if err := spec.Variables["jiffies_per_second"].Set(uint32(time.Second.Nanoseconds() / jiffy.Nano())); err != nil {
		return err
	}
	if err := spec.LoadAndAssign(&r.objects, nil); err != nil {
		return err
	}
	r.open = closers{&r.objects}
	return r.open.trace(r.objects.OnConnect)
}

// Close ends the programs.
func (r *Requests) Close() {
	for pod := range r.pods {
		r.Forget(pod)
	}
	r.open.close()
}

// Follow starts to time a pod's first eight ports, among them the given one unless that is zero.
// It does nothing if that is so already.
func (r *Requests) Follow(pod cgroup.Path, port uint16) error {
	s := r.pods[pod]
	if s != nil && (port == 0 || slices.Contains(s.before.Numbers[:], bits.ReverseBytes16(port))) {
		return nil
	}
	r.Forget(pod)
	dir := r.layout.UnifiedFolder(pod)
	id, err := cgroupID(dir)
	if err != nil {
		return err
	}
	r.lastID++
	s = &server{id: id, before: requestsPod{Id: r.lastID}}
	s.before.Numbers[0] = bits.ReverseBytes16(port)
	// A cgroup has storage only once a program is attached, and keeps it afterwards.
	s.links, err = attachBesideOthers(r.layout.UnifiedFolder("/"), dir, r.objects.OnInbound, r.objects.OnOutbound)
	if err == nil {
		err = r.objects.Pods.Put(id, &s.before)
	}
	if err != nil {
		s.links.close()
		return err
	}
	r.pods[pod] = s
	return nil
}

// Forget takes the programs off a pod.
func (r *Requests) Forget(pod cgroup.Path) {
	if s := r.pods[pod]; s != nil {
		s.links.close()
		delete(r.pods, pod)
	}
}

// Take returns what a pod's ports have served since the last call.
func (r *Requests) Take(pod cgroup.Path) (ports []Port, err error) {
	s := r.pods[pod]
	if s == nil {
		return nil, nil
	}
	before := s.before
	if err := r.objects.Pods.Lookup(s.id, &s.before); err != nil {
		return nil, err
	}
	for i, number := range s.before.Numbers {
		if number == 0 {
			continue
		}
		now, then := &s.before.Ports[i], &before.Ports[i]
		port := Port{
			Number: bits.ReverseBytes16(number), IsWaiting: now.IsWaiting, HasOutsideClient: now.HasOutsideClient,
			Requests: (*Histogram)(&now.Buckets).since((*Histogram)(&then.Buckets)),
		}
		for kind := range UnclearKinds {
			port.Unclear[kind] = now.Unclear[kind] - then.Unclear[kind]
		}
		ports = append(ports, port)
	}
	return ports, nil
}

// MarkAsProbe is a net.Dialer's Control. It keeps a connection's requests from being counted.
func MarkAsProbe(_, _ string, conn syscall.RawConn) (err error) {
	controlErr := conn.Control(func(fd uintptr) {
		err = unix.SetsockoptLinger(int(fd), unix.SOL_SOCKET, unix.SO_LINGER, &unix.Linger{Onoff: 1, Linger: 1})
	})
	return errors.Join(controlErr, err)
}
