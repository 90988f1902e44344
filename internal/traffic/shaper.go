package traffic

import (
	"errors"
	"fmt"
	"net"
	"net/netip"
	"slices"
	"strconv"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/plan"
)

// noAddresses is IN6_ADDR_GEN_MODE_NONE. Programs that look for their own address then pass the device by.
const noAddresses = 1

// errNoInterface is how a pod looks before its network has been set up, and after that has been removed.
var errNoInterface = errors.New("the pod has no " + PodInterface)

// Device names the ifb device whose queue holds a pod's limit in one direction. What it sends is what has passed.
func Device(direction plan.Direction) string {
	return plan.EachWay[string]{"headroom-in", "headroom-out"}[direction]
}

// shaper is one direction of one pod's limit. Filters on the pod's interface send packets on a detour through an
// ifb device, whose root qdisc is a token bucket. A filter whose device is missing or down drops every packet, so the
// device is made first and removed last.
type shaper struct {
	handle    *netlink.Handle
	direction plan.Direction
	podLink   netlink.Link
	// device and opposite are this direction's ifb device and the other's. They are nil if there is none.
	device, opposite netlink.Link
}

func openHandle(n Namespace) (*netlink.Handle, error) {
	namespace, err := n.open()
	if err != nil {
		return nil, err
	}
	defer func() { _ = namespace.Close() }()
	return netlink.NewHandleAt(namespace, unix.NETLINK_ROUTE)
}

// OpenShaper enters a pod's namespace.
func (*Linux) OpenShaper(n Namespace, direction plan.Direction) (Shaper, error) {
	handle, err := openHandle(n)
	if err != nil {
		return nil, fmt.Errorf("entering the pod's network: %w", err)
	}
	s := shaper{handle: handle, direction: direction}
	links, err := handle.LinkList()
	for _, link := range links {
		switch link.Attrs().Name {
		case PodInterface:
			s.podLink = link
		case Device(direction):
			s.device = link
		case Device(direction.Opposite()):
			s.opposite = link
		}
	}
	if err == nil && s.podLink == nil {
		err = errNoInterface
	}
	if err != nil {
		handle.Close()
	}
	return s, err
}

func (s shaper) Close() { s.handle.Close() }

func (s shaper) Refresh(local []netip.Addr) error {
	if s.device == nil {
		return nil
	}
	return s.setFilters(local)
}

func (s shaper) Read() (string, error) {
	if s.device == nil {
		return Unlimited, nil
	}
	qdiscs, qdiscsErr := s.handle.QdiscList(s.device)
	redirects, filtersErr := s.redirects()
	if err := errors.Join(qdiscsErr, filtersErr); err != nil {
		return "", err
	}
	isUp := s.device.Attrs().Flags&net.FlagUp != 0
	for _, qdisc := range qdiscs {
		if bucket, ok := qdisc.(*netlink.Tbf); ok && isUp && redirects {
			return strconv.FormatUint(bucket.Rate, 10), nil
		}
	}
	return incomplete, nil
}

// Set makes or changes the limit. If a step fails, it removes the limit.
func (s shaper) Set(bytesPerSecond uint64, local []netip.Addr) error {
	hasHooks, err := s.hasHooks()
	if err != nil {
		return err
	}
	if hasHooks && s.device == nil && s.opposite == nil {
		return errors.New("another program has an ingress or clsact qdisc on the pod's " + PodInterface)
	}
	if s.device == nil {
		s.device, err = s.addDevice()
		if err != nil {
			return err
		}
	}
	err = s.setUp(bytesPerSecond, local, hasHooks)
	if err != nil {
		return errors.Join(err, s.Remove())
	}
	return nil
}

func (s shaper) addDevice() (netlink.Link, error) {
	attributes := netlink.NewLinkAttrs()
	attributes.Name = Device(s.direction)
	attributes.MTU = s.podLink.Attrs().MTU
	if err := s.handle.LinkAdd(&netlink.Ifb{LinkAttrs: attributes}); err != nil {
		return nil, fmt.Errorf("adding a device, which needs the module ifb: %w", err)
	}
	device, err := s.handle.LinkByName(attributes.Name)
	if err == nil {
		// This fails where IPv6 is off, and there is then no address to prevent.
		_ = s.handle.LinkSetIP6AddrGenMode(device, noAddresses)
	}
	return device, err
}

func (s shaper) setUp(bytesPerSecond uint64, local []netip.Addr, hasHooks bool) error {
	if err := s.handle.QdiscReplace(bucket(s.device, bytesPerSecond)); err != nil {
		return fmt.Errorf("setting the rate, which needs the module sch_tbf: %w", err)
	}
	if err := s.handle.LinkSetUp(s.device); err != nil {
		return err
	}
	if !hasHooks {
		if err := s.handle.QdiscAdd(s.hooks()); err != nil {
			return fmt.Errorf("adding a clsact qdisc, which needs the module sch_ingress: %w", err)
		}
	}
	return s.setFilters(local)
}

// hooks is the qdisc that holds both directions' filters. It has no queue, and is not the interface's root qdisc.
func (s shaper) hooks() netlink.Qdisc {
	return &netlink.Clsact{QdiscAttrs: netlink.QdiscAttrs{
		LinkIndex: s.podLink.Attrs().Index, Handle: netlink.MakeHandle(0xffff, 0), Parent: netlink.HANDLE_CLSACT,
	}}
}

func (s shaper) hasHooks() (bool, error) {
	qdiscs, err := s.handle.QdiscList(s.podLink)
	isHooks := func(q netlink.Qdisc) bool { return q.Attrs().Parent == netlink.HANDLE_CLSACT }
	return slices.ContainsFunc(qdiscs, isHooks), err
}

func (s shaper) Remove() error {
	if s.device == nil {
		return nil
	}
	if err := s.removeFilters(); err != nil {
		return err
	}
	hasHooks, hooksErr := s.hasHooks()
	inUse, filtersErr := s.hasAnyFilter()
	if err := errors.Join(hooksErr, filtersErr); err != nil {
		return err
	}
	if hasHooks && !inUse {
		if err := s.handle.QdiscDel(s.hooks()); err != nil {
			return err
		}
	}
	return s.handle.LinkDel(s.device)
}
