package traffic

import (
	"encoding/binary"
	"fmt"
	"net/netip"
	"slices"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/plan"
)

// Filters run in the order of their priorities, each of which can serve only one protocol. These count from
// firstPriority.
const (
	passIPv4 uint16 = iota
	passIPv6
	redirectIPv4
	redirectIPv6
	priorities
)

// firstPriority is high, so that filters which another program adds later run first. The directions must differ: the
// kernel lists and deletes u32 filters of one priority across both hooks.
func firstPriority(direction plan.Direction) uint16 { return 0xf000 + uint16(direction)*priorities }

const dnsPort = 53

// ipVersion says where the fields of a packet are.
type ipVersion struct {
	protocol, pass, redirect uint16
	// peer is the offset of the other end's address, and ports that of the two ports.
	peer  plan.EachWay[int32]
	ports int32
}

func version4() ipVersion {
	return ipVersion{unix.ETH_P_IP, passIPv4, redirectIPv4, plan.EachWay[int32]{12, 16}, 20}
}

func version6() ipVersion {
	return ipVersion{unix.ETH_P_IPV6, passIPv6, redirectIPv6, plan.EachWay[int32]{8, 24}, 40}
}

// wantedFilters lets DNS and local traffic pass, the kubelet's probes included, and redirects all other IP packets.
func (s shaper) wantedFilters(local []netip.Addr) (filters []*netlink.U32) {
	// IPv6 finds its neighbours through these two ranges.
	prefixes := []netip.Prefix{netip.MustParsePrefix("fe80::/10"), netip.MustParsePrefix("ff02::/16")}
	for _, address := range local {
		prefixes = append(prefixes, netip.PrefixFrom(address, address.BitLen()))
	}
	for _, prefix := range prefixes {
		ip := version6()
		if prefix.Addr().Is4() {
			ip = version4()
		}
		filters = append(filters, s.filter(ip.protocol, ip.pass, prefixKeys(prefix, ip.peer[s.direction])...))
	}
	for _, ip := range []ipVersion{version4(), version6()} {
		// The source port comes first, so it is the word's upper half.
		shift := plan.EachWay[int]{16, 0}[s.direction]
		peerIsDNS := netlink.TcU32Key{Off: ip.ports, Val: dnsPort << shift, Mask: 0xffff << shift}
		redirect := s.filter(ip.protocol, ip.redirect, netlink.TcU32Key{})
		redirect.Actions = []netlink.Action{netlink.NewMirredAction(s.device.Attrs().Index)}
		filters = append(filters, s.filter(ip.protocol, ip.pass, peerIsDNS), redirect)
	}
	return filters
}

// prefixKeys has a key for each four bytes of a prefix.
func prefixKeys(prefix netip.Prefix, offset int32) (keys []netlink.TcU32Key) {
	address := prefix.Addr().AsSlice()
	for at := 0; 8*at < prefix.Bits(); at += 4 {
		mask := ^uint32(0) << (32 - min(32, prefix.Bits()-8*at))
		value := binary.BigEndian.Uint32(address[at:])
		keys = append(keys, netlink.TcU32Key{Off: offset + int32(at), Val: value, Mask: mask})
	}
	return keys
}

// filter has no action, so a packet that matches it goes on its way, past all later filters.
func (s shaper) filter(protocol, priority uint16, keys ...netlink.TcU32Key) *netlink.U32 {
	return &netlink.U32{
		FilterAttrs: netlink.FilterAttrs{
			LinkIndex: s.podLink.Attrs().Index, Parent: hook(s.direction), Protocol: protocol,
			Priority: firstPriority(s.direction) + priority,
		},
		// The library sends the slice's whole capacity.
		Sel: &netlink.TcU32Sel{Flags: netlink.TC_U32_TERMINAL, Keys: slices.Clip(keys)},
	}
}

func hook(direction plan.Direction) uint32 {
	return plan.EachWay[uint32]{netlink.HANDLE_MIN_INGRESS, netlink.HANDLE_MIN_EGRESS}[direction]
}

// identity is the same for a filter that the kernel lists and the one that it was made from.
func identity(f *netlink.U32) string {
	target := 0
	for _, action := range f.Actions {
		if mirred, ok := action.(*netlink.MirredAction); ok {
			target = mirred.Ifindex
		}
	}
	return fmt.Sprint(f.Priority, f.Sel.Keys, target)
}

func (s shaper) ownFilters() (own []*netlink.U32, err error) {
	all, err := s.handle.FilterList(s.podLink, hook(s.direction))
	first := firstPriority(s.direction)
	for _, filter := range all {
		if f, ok := filter.(*netlink.U32); ok && f.Priority >= first && f.Priority < first+priorities {
			own = append(own, f)
		}
	}
	return own, err
}

// difference returns the filters of a list that another lacks.
func difference(filters, others []*netlink.U32) []*netlink.U32 {
	known := map[string]bool{}
	for _, f := range others {
		known[identity(f)] = true
	}
	return slices.DeleteFunc(slices.Clone(filters), func(f *netlink.U32) bool { return known[identity(f)] })
}

// redirects reports whether the filters that every limit needs are in place.
func (s shaper) redirects() (bool, error) {
	current, err := s.ownFilters()
	return len(difference(s.wantedFilters(nil), current)) == 0, err
}

// setFilters changes only those that differ, so that a probe or a DNS query passes at every moment.
func (s shaper) setFilters(local []netip.Addr) error {
	current, err := s.ownFilters()
	if err != nil {
		return err
	}
	wanted := s.wantedFilters(local)
	for _, f := range difference(current, wanted) {
		if err := s.handle.FilterDel(f); err != nil {
			return fmt.Errorf("removing a filter: %w", err)
		}
	}
	for _, f := range difference(wanted, current) {
		if err := s.handle.FilterAdd(f); err != nil {
			return fmt.Errorf("adding a filter, which needs the modules cls_u32 and act_mirred: %w", err)
		}
	}
	return nil
}

// removeFilters removes whole priorities, the redirecting ones first.
func (s shaper) removeFilters() error {
	current, err := s.ownFilters()
	if err != nil {
		return err
	}
	removed := map[uint16]bool{}
	for _, f := range slices.Backward(current) {
		if removed[f.Priority] {
			continue
		}
		removed[f.Priority] = true
		// With no handle, the request is for all filters of the priority.
		f.Handle = 0
		whole := &netlink.GenericFilter{FilterAttrs: f.FilterAttrs, FilterType: "u32"}
		if err := s.handle.FilterDel(whole); err != nil {
			return fmt.Errorf("removing a filter: %w", err)
		}
	}
	return nil
}

// hasAnyFilter reports whether the other direction, or another program, still needs the hooks.
func (s shaper) hasAnyFilter() (bool, error) {
	for _, direction := range plan.Directions() {
		if filters, err := s.handle.FilterList(s.podLink, hook(direction)); err != nil || len(filters) > 0 {
			return true, err
		}
	}
	return false, nil
}
