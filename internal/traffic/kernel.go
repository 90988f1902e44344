package traffic

import (
	"net/netip"
	"time"

	"github.com/headroom-dev/headroom/internal/plan"
)

// Kernel is all that takes a socket, and so cannot be read from a tree of plain files. Linux is the real one.
type Kernel interface {
	Connections(Namespace) ([]Connection, error)
	Exchange(peers []netip.Addr) map[netip.Addr][]time.Duration
	NodeAddresses(proc string) ([]netip.Addr, error)
	IsNodes(proc string, address netip.Addr) bool
	OpenShaper(Namespace, plan.Direction) (Shaper, error)
}

// Shaper is one direction of one pod's limit. Traffic with a local address is not limited.
type Shaper interface {
	// Read returns Unlimited, or the limit in bytes a second.
	Read() (string, error)
	Set(bytesPerSecond uint64, local []netip.Addr) error
	// Refresh does nothing if there is no limit.
	Refresh(local []netip.Addr) error
	Remove() error
	Close()
}

// Linux uses netlink and raw sockets. The zero value is ready for use.
type Linux struct{ Pinger }

// OrLinux returns the real Kernel in place of nil.
func OrLinux(kernel Kernel) Kernel {
	if kernel == nil {
		return new(Linux)
	}
	return kernel
}
