package metrics

import (
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/traffic"
	"github.com/headroom-dev/headroom/topology"
)

const (
	// ioSpan is the shortest time that a rate is averaged over, once there are readings that old.
	ioSpan = 45 * time.Second
	// ioInterval is how often the disks and NICs are read, and listInterval how often they are listed.
	// The mount table has several lines for each pod.
	ioInterval   = 15 * time.Second
	listInterval = 5 * time.Minute
	maxNICs      = 16
)

// ioSampler reads the node's disks and NICs in a goroutine, since statfs hangs on a disk that has stopped answering.
type ioSampler struct {
	host Host
	// pending is set while a reading is under way, and startedAt is when the last one began.
	pending   chan ioUse
	startedAt time.Time
	last      ioUse

	// Only the goroutine that takes the reading may use the remaining fields.
	past     []ioReading
	mounts   []*procfs.MountInfo
	nics     []topology.NIC
	listedAt time.Time
}

type ioUse struct {
	disks []api.DiskUse
	nics  []api.NICUse
	// uplinks names the NICs, even before they have rates.
	uplinks []string
}

// ioReading holds totals, by the name of a disk or a NIC.
type ioReading struct {
	at      time.Time
	busy    map[string]time.Duration
	traffic map[string]traffic.Counters
}

func newIOSampler(host Host) *ioSampler { return &ioSampler{host: host} }

// latest returns the last finished reading without blocking, and starts the next when it is due. While a reading
// hangs it starts no other, and after ioInterval it returns nothing.
func (s *ioSampler) latest(now time.Time) ([]api.DiskUse, []api.NICUse) {
	select {
	case s.last = <-s.pending:
		s.pending = nil
	default:
	}
	switch {
	case now.Sub(s.startedAt) < ioInterval:
	case s.pending != nil:
		s.last = ioUse{uplinks: s.last.uplinks}
	default:
		pending := make(chan ioUse, 1)
		s.pending = pending
		s.startedAt = now
		go func() {
			disks, nics := s.sample(now)
			pending <- ioUse{disks, nics, slices.Collect(maps.Keys(s.past[len(s.past)-1].traffic))}
		}()
	}
	return s.last.disks, s.last.nics
}

// sample leaves out what it cannot read. Rates appear from the second sample on.
func (s *ioSampler) sample(now time.Time) (disks []api.DiskUse, nics []api.NICUse) {
	if now.Sub(s.listedAt) >= listInterval {
		s.mounts = diskMounts(s.host)
		s.nics = topology.ListNICs(s.host.Sys)
		s.listedAt = now
	}
	for len(s.past) > 1 && now.Sub(s.past[1].at) >= ioSpan {
		s.past = s.past[1:]
	}
	reading := ioReading{at: now, busy: map[string]time.Duration{}, traffic: s.traffic()}
	s.past = append(s.past, reading)
	old := s.past[0]
	span := now.Sub(old.at)

	for _, fs := range localFilesystems(s.host, s.mounts) {
		if busy, ok := s.busyTime(fs.disk); ok {
			reading.busy[fs.disk] = busy
			if before, known := old.busy[fs.disk]; known && span > 0 && busy >= before {
				fs.BusyPercent = new(int32(min(100, math.Round(100*float64(busy-before)/float64(span)))))
			}
		}
		disks = append(disks, fs.DiskUse)
	}
	for name, total := range reading.traffic {
		before, known := old.traffic[name]
		grew := func(way plan.Direction) bool { return total.Bytes[way] >= before.Bytes[way] }
		rate := func(way plan.Direction) resource.Quantity {
			bytes := min(rateOf(before.Bytes[way], total.Bytes[way], span), 1<<62)
			return *resource.NewQuantity(int64(bytes)>>10<<10, resource.BinarySI)
		}
		if known && span > 0 && grew(plan.Inbound) && grew(plan.Outbound) {
			nics = append(nics, api.NICUse{
				Name:        name,
				Received:    rate(plan.Inbound),
				Transmitted: rate(plan.Outbound),
				SpeedMbps:   s.nic(name).SpeedMbps,
			})
		}
	}
	slices.SortFunc(nics, func(a, b api.NICUse) int { return strings.Compare(a.Name, b.Name) })
	return disks, nics[:min(len(nics), maxNICs)]
}

// nic returns the named NIC, or the zero value if it has not been listed yet.
func (s *ioSampler) nic(name string) topology.NIC {
	if i := slices.IndexFunc(s.nics, func(nic topology.NIC) bool { return nic.Name == name }); i >= 0 {
		return s.nics[i]
	}
	return topology.NIC{}
}

func (s *ioSampler) busyTime(disk string) (time.Duration, bool) {
	stat, ok := readDiskStat(s.host.Sys, disk, diskName(s.host.Sys, disk))
	return time.Duration(min(stat.IOsTotalTicks, 1<<40)) * time.Millisecond, ok
}

// isUplink is false for a NIC whose master counts its traffic too, as Azure's eth0 does for its virtual function.
func (s *ioSampler) isUplink(name string) bool {
	if !s.nic(name).Physical {
		return false
	}
	master, _ := os.Readlink(filepath.Join(s.host.Sys, "class/net", name, "master"))
	return !s.nic(filepath.Base(master)).Physical
}

// traffic returns the byte counters of the physical NICs. If there are none, as on a node in a container, it uses
// the default route's interface. The agent has its own network namespace, so it reads those of PID 1.
func (s *ioSampler) traffic() map[string]traffic.Counters {
	proc, err := procfs.NewFS(filepath.Join(s.host.Proc, "1"))
	if err != nil {
		return nil
	}
	all, _ := traffic.NodeNamespace(s.host.Proc).Counters()
	chosen := map[string]traffic.Counters{}
	for name, total := range all {
		if s.isUplink(name) {
			chosen[name] = total
		}
	}
	if len(chosen) == 0 {
		routes, _ := proc.NetRoute()
		for _, route := range routes {
			if total, found := all[route.Iface]; found && route.Mask == 0 {
				chosen[route.Iface] = total
			}
		}
	}
	return chosen
}
