package traffic

import (
	"errors"
	"math"
	"net/netip"
	"slices"
	"strconv"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// A knob's text is one of these, or its limit in bytes a second.
const (
	// Unlimited is a pod in which nothing of ours is set.
	Unlimited = "max"
	// incomplete is what an agent leaves if it is killed between two steps. Traffic passes.
	incomplete = "incomplete"
)

// Backend limits pods' bandwidth. Its calls wait for a lock that the kernel also holds while it sets up or removes
// any pod's network. It is not safe for concurrent use.
type Backend struct {
	proc    string
	members Members
	kernel  Kernel
	// local holds the addresses that are on this node, sorted.
	local []netip.Addr
}

// NewBackend takes the folder at which the node's procfs is mounted.
func NewBackend(members Members, proc string, kernel Kernel) *Backend {
	return &Backend{proc: proc, members: members, kernel: kernel}
}

// Control returns nil for another backend's knob.
func (b *Backend) Control(knob plan.Knob) *backend.Control {
	if direction, ours := directionOf(knob); ours {
		return b.control(direction)
	}
	return nil
}

func directionOf(knob plan.Knob) (plan.Direction, bool) {
	if knob == plan.Inbound.Knob() {
		return plan.Inbound, true
	}
	return plan.Outbound, knob == plan.Outbound.Knob()
}

func (b *Backend) control(direction plan.Direction) *backend.Control {
	return &backend.Control{
		File:    Device(direction),
		Label:   direction.String() + " network limit",
		Default: new(Unlimited),
		Size:    bytesPerSecond,
		Encode: func(_ workload.CgroupPath, v plan.Value, _ string) string {
			return strconv.FormatInt(v.Number, 10)
		},
		Format: func(_ workload.CgroupPath, text string) string {
			if rate := bytesPerSecond(text); rate < math.MaxInt64 {
				return plan.Rate(rate).Mbit()
			}
			return ""
		},
		Open: backend.ReadWith(func(pod workload.CgroupPath) (text string, err error) {
			err = b.inPod(pod, direction, func(s Shaper) (err error) {
				text, err = s.Read()
				return err
			})
			return text, err
		}),
		Write: func(pod workload.CgroupPath, text string) error {
			return b.inPod(pod, direction, func(s Shaper) error {
				if text == Unlimited {
					return s.Remove()
				}
				return s.Set(uint64(bytesPerSecond(text)), b.local)
			})
		},
	}
}

func bytesPerSecond(text string) int64 {
	rate, err := strconv.ParseInt(text, 10, 64)
	if err != nil {
		return math.MaxInt64
	}
	return rate
}

// SetLocal names the addresses on this node, to and from which traffic is never limited. It reports whether they
// have changed. Limits that are in force then need a Refresh.
func (b *Backend) SetLocal(addresses []netip.Addr) (changed bool) {
	slices.SortFunc(addresses, netip.Addr.Compare)
	addresses = slices.Compact(addresses)
	changed = !slices.Equal(addresses, b.local)
	b.local = addresses
	return changed
}

// Refresh gives a pod's limit the latest local addresses, if there is such a limit.
func (b *Backend) Refresh(pod workload.CgroupPath, knob plan.Knob) error {
	direction, _ := directionOf(knob)
	return b.inPod(pod, direction, func(s Shaper) error { return s.Refresh(b.local) })
}

// Limited lists the directions in which a pod has a limit of ours, or part of one.
func (b *Backend) Limited(pod workload.CgroupPath) (directions []plan.Direction) {
	namespace, err := PodNamespace(b.proc, b.members, pod)
	if err != nil || namespace.IsNodes {
		return nil
	}
	counters, _ := namespace.Counters()
	for _, direction := range plan.Directions() {
		if _, found := counters[Device(direction)]; found {
			directions = append(directions, direction)
		}
	}
	return directions
}

func (b *Backend) inPod(pod workload.CgroupPath, direction plan.Direction, do func(Shaper) error) error {
	namespace, err := PodNamespace(b.proc, b.members, pod)
	if err != nil {
		return err
	}
	if namespace.IsNodes {
		return errors.New("the pod is on the node's own network, which Headroom never changes")
	}
	s, err := b.kernel.OpenShaper(namespace, direction)
	if err == nil {
		err = do(s)
		s.Close()
	}
	switch {
	case err == nil:
		return nil
	case namespace.hasEnded() || errors.Is(err, errNoInterface):
		return errNoProcess
	}
	// The cause is not wrapped. The kernel says ENOENT for a missing module, which would pass for an ended pod.
	return errors.New(err.Error())
}
