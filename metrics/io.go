package metrics

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/procfs"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

const (
	// ioSpan is the least that a rate covers, once there are readings that old.
	ioSpan = 45 * time.Second
	// spacePatience bounds the wait for a disk that has stopped answering.
	spacePatience = time.Second
	mostNICs      = 16
)

// IOSampler reads the node's disks and NICs. No policy uses them, so it runs only for a report, and is for one goroutine.
type IOSampler struct {
	host Host
	past []ioReading
	// answer is set while a look at the file systems is under way.
	answer chan []filesystem
}

// ioReading holds totals, by the name of a disk or a NIC.
type ioReading struct {
	at      time.Time
	busy    map[string]time.Duration
	traffic map[string]traffic
}

type traffic struct{ received, sent uint64 }

// NewIOSampler reads nothing yet: rates appear from the second sample on.
func NewIOSampler(host Host) *IOSampler { return &IOSampler{host: host} }

// Sample leaves out what it cannot read.
func (s *IOSampler) Sample(now time.Time) (disks []api.DiskUse, nics []api.NICUse) {
	for len(s.past) > 1 && now.Sub(s.past[1].at) >= ioSpan {
		s.past = s.past[1:]
	}
	reading := ioReading{at: now, busy: map[string]time.Duration{}, traffic: s.traffic()}
	s.past = append(s.past, reading)
	old := s.past[0]
	span := now.Sub(old.at)

	for _, fs := range s.filesystems() {
		if busy, ok := s.busyTime(fs.disk); ok {
			reading.busy[fs.disk] = busy
			if before, known := old.busy[fs.disk]; known && span > 0 && busy >= before {
				fs.BusyPercent = new(int32(min(100, math.Round(100*float64(busy-before)/float64(span)))))
			}
		}
		disks = append(disks, fs.DiskUse)
	}
	rate := func(bytes uint64) resource.Quantity {
		return *resource.NewQuantity(int64(min(float64(bytes)/span.Seconds(), 1<<62))>>10<<10, resource.BinarySI)
	}
	for name, total := range reading.traffic {
		if before, known := old.traffic[name]; known && span > 0 && total.received >= before.received && total.sent >= before.sent {
			// It is -1 for a virtual NIC, and cannot be read while the link is down.
			speed, _ := strconv.ParseInt(s.sys("class/net", name, "speed"), 10, 32)
			nics = append(nics, api.NICUse{Name: name, Received: rate(total.received - before.received), Transmitted: rate(total.sent - before.sent), SpeedMbps: int32(max(0, speed))})
		}
	}
	slices.SortFunc(nics, func(a, b api.NICUse) int { return strings.Compare(a.Name, b.Name) })
	return disks, nics[:min(len(nics), mostNICs)]
}

func (s *IOSampler) sys(path ...string) string {
	data, _ := os.ReadFile(filepath.Join(s.host.Sys, filepath.Join(path...)))
	return strings.TrimSpace(string(data))
}

func (s *IOSampler) busyTime(disk string) (time.Duration, bool) {
	const ioTicks = 9
	fields := strings.Fields(s.sys("dev/block", disk, "stat"))
	if len(fields) <= ioTicks {
		return 0, false
	}
	milliseconds, err := strconv.ParseUint(fields[ioTicks], 10, 40)
	return time.Duration(milliseconds) * time.Millisecond, err == nil
}

// filesystems starts no second look while one hangs.
func (s *IOSampler) filesystems() []filesystem {
	if s.answer == nil {
		s.answer = make(chan []filesystem, 1)
		go func(answer chan<- []filesystem) { answer <- localFilesystems(s.host) }(s.answer)
	}
	select {
	case found := <-s.answer:
		s.answer = nil
		return found
	case <-time.After(spacePatience):
		return nil
	}
}

// traffic is that of the NICs which are devices, or with none, as on a node in a container, of the default route's.
// The agent has a network of its own, so it asks the node's first process.
func (s *IOSampler) traffic() map[string]traffic {
	proc, err := procfs.NewFS(filepath.Join(s.host.Proc, "1"))
	if err != nil {
		return nil
	}
	all := readTraffic(filepath.Join(s.host.Proc, "1/net/dev"))
	chosen := map[string]traffic{}
	for name, total := range all {
		if _, err := os.Lstat(filepath.Join(s.host.Sys, "class/net", name, "device")); err == nil {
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

// readTraffic stands in for procfs's NetDev, which panics on a short line.
func readTraffic(path string) map[string]traffic {
	const receivedColumn, sentColumn = 0, 8
	data, _ := os.ReadFile(path)
	all := map[string]traffic{}
	for line := range strings.Lines(string(data)) {
		name, rest, _ := strings.Cut(line, ":")
		if columns := strings.Fields(rest); len(columns) > sentColumn {
			received, receivedErr := strconv.ParseUint(columns[receivedColumn], 10, 64)
			sent, sentErr := strconv.ParseUint(columns[sentColumn], 10, 64)
			if receivedErr == nil && sentErr == nil {
				all[strings.TrimSpace(name)] = traffic{received, sent}
			}
		}
	}
	return all
}
