package traffic

import (
	"net/netip"
	"os"
	"path/filepath"
	"slices"
	"strings"

	"github.com/vishvananda/netlink"
	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/sysfile"
)

// maxNodeAddresses bounds the filters that each packet passes.
const maxNodeAddresses = 64

// NodeAddresses lists the node's own addresses. The kubelet's probes come from one of them.
func (*Linux) NodeAddresses(proc string) (addresses []netip.Addr, err error) {
	handle, err := openHandle(NodeNamespace(proc))
	if err != nil {
		return nil, err
	}
	defer handle.Close()
	all, err := handle.AddrList(nil, netlink.FAMILY_ALL)
	// In IPVS mode, kube-proxy puts the address of every Service in the cluster on this device.
	services, servicesErr := handle.LinkByName("kube-ipvs0")
	for _, a := range all {
		address, _ := netip.AddrFromSlice(a.IP)
		address = address.Unmap()
		isService := servicesErr == nil && a.LinkIndex == services.Attrs().Index
		// Every veth has an IPv6 link-local address, and the filters pass that whole range.
		inPassedRange := address.Is6() && address.IsLinkLocalUnicast()
		if address.IsValid() && !address.IsLoopback() && !isService && !inPassedRange {
			addresses = append(addresses, address)
		}
	}
	return addresses[:min(len(addresses), maxNodeAddresses)], err
}

// IsNodes reports whether the node itself answers at an address. With IPVS, it does at every Service's.
func (*Linux) IsNodes(proc string, address netip.Addr) bool {
	handle, err := openHandle(NodeNamespace(proc))
	if err != nil {
		return false
	}
	defer handle.Close()
	routes, _ := handle.RouteGet(address.AsSlice())
	return len(routes) > 0 && routes[0].Type == unix.RTN_LOCAL
}

// MissingModules names the kernel modules that limits need and that the node cannot load. It goes by the node's lists
// of modules, since a trial would load them on nodes that never need a limit. Without such lists it names none.
func MissingModules(proc string) []string {
	release, _ := sysfile.ReadText(filepath.Join(proc, "sys/kernel/osrelease"))
	dir := filepath.Join(proc, "1/root/lib/modules", release)
	builtIn, builtInErr := os.ReadFile(filepath.Join(dir, "modules.builtin"))
	loadable, loadableErr := os.ReadFile(filepath.Join(dir, "modules.dep"))
	if builtInErr != nil || loadableErr != nil {
		return nil
	}
	lists := string(builtIn) + string(loadable)
	needed := []string{"ifb", "sch_tbf", "sch_ingress", "cls_u32", "act_mirred"}
	return slices.DeleteFunc(needed, func(module string) bool { return strings.Contains(lists, "/"+module+".ko") })
}
