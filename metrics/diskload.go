package metrics

import (
	"os"
	"path/filepath"
	"slices"
	"time"

	"github.com/prometheus/procfs/blockdevice"

	"github.com/headroom-dev/headroom/internal/plan"
)

// DiskLoad is what a whole disk has finished in the last second, for pods and for the system.
type DiskLoad struct {
	// Name is as in /dev.
	Name        string
	Read, Write Flow
	// Wait is the mean time of a request.
	Wait time.Duration
}

// diskSampler reads the disks that pods use.
type diskSampler struct {
	sys string
	// stacks caches the disks below each device. It is emptied now and then, since device numbers are reused.
	stacks   map[plan.Disk][]plan.Disk
	cachedAt time.Time

	last   map[plan.Disk]diskTotals
	lastAt time.Time
}

type diskTotals struct {
	name string
	blockdevice.IOStats
}

// below returns the whole disks at the bottom of a device's stack. For a disk, that is the disk itself.
func (d *diskSampler) below(device plan.Disk, now time.Time) []plan.Disk {
	if now.Sub(d.cachedAt) >= slowInterval {
		d.stacks = map[plan.Disk][]plan.Disk{}
		d.cachedAt = now
	}
	disks, known := d.stacks[device]
	if !known {
		const maxLayers = 8
		disks = d.descend(device, maxLayers)
		slices.Sort(disks)
		disks = slices.Compact(disks)
		d.stacks[device] = disks
	}
	return disks
}

func (d *diskSampler) descend(device plan.Disk, layers int) (disks []plan.Disk) {
	dir := filepath.Join(d.sys, "dev/block", string(device))
	// The paths of a multipath NVMe disk have numbers and counters, but no folder.
	if _, err := os.Stat(dir); err != nil || layers == 0 {
		return nil
	}
	parts, _ := os.ReadDir(dir + "/slaves")
	if len(parts) == 0 {
		return []plan.Disk{device}
	}
	for _, part := range parts {
		if whole, err := wholeDisk(d.sys, part.Name()); err == nil {
			disks = append(disks, d.descend(whole, layers-1)...)
		}
	}
	return disks
}

// loads reads each disk that a pod uses. A disk appears from its second reading on.
func (d *diskSampler) loads(pods []PodSample, now time.Time) map[plan.Disk]DiskLoad {
	totals := map[plan.Disk]diskTotals{}
	loads := map[plan.Disk]DiskLoad{}
	for i := range pods {
		for _, traffic := range pods[i].DiskTraffic {
			disk := traffic.Disk
			if _, done := totals[disk]; done {
				continue
			}
			before, known := d.last[disk]
			total, ok := d.read(disk, before.name)
			if !ok {
				continue
			}
			totals[disk] = total
			if known {
				loads[disk] = total.since(before, now.Sub(d.lastAt))
			}
		}
	}
	d.last = totals
	d.lastAt = now
	return loads
}

func (d *diskSampler) read(disk plan.Disk, name string) (diskTotals, bool) {
	if name == "" {
		name = diskName(d.sys, string(disk))
	}
	stat, ok := readDiskStat(d.sys, string(disk), name)
	return diskTotals{name, stat}, ok
}

func (t diskTotals) since(before diskTotals, span time.Duration) DiskLoad {
	const sectorBytes = 512
	load := DiskLoad{
		Name: t.name,
		Read: Flow{
			Bytes:      sectorBytes * rateOf(before.ReadSectors, t.ReadSectors, span),
			Operations: rateOf(before.ReadIOs, t.ReadIOs, span),
		},
		Write: Flow{
			Bytes:      sectorBytes * rateOf(before.WriteSectors, t.WriteSectors, span),
			Operations: rateOf(before.WriteIOs, t.WriteIOs, span),
		},
	}
	// This is in milliseconds a second.
	waited := rateOf(before.ReadTicks+before.WriteTicks, t.ReadTicks+t.WriteTicks, span)
	if requests := load.Read.Operations + load.Write.Operations; requests > 0 {
		load.Wait = time.Duration(float64(waited/requests) * float64(time.Millisecond))
	}
	return load
}
