package reports

import "github.com/headroom-dev/headroom/api"

// Disk is a local file system.
type Disk struct {
	Mounts     []string
	Kubelet    bool
	Size, Free api.Bytes
	busy       *int32
}

// NIC is a network interface's traffic in its busier direction, and its speed if it reports one.
type NIC struct {
	usedMbps  float64
	speedMbps int32
}

func digestIO(s *api.NodeMetricStatus) (disks []Disk, nics []NIC) {
	for _, d := range s.Disks {
		disks = append(disks, Disk{
			Mounts:  d.Mounts,
			Kubelet: d.Kubelet,
			Size:    api.Bytes(d.Size.Value()),
			Free:    api.Bytes(d.Free.Value()),
			busy:    d.BusyPercent,
		})
	}
	for _, n := range s.Network {
		nics = append(nics, NIC{8 * float64(max(0, n.Received.Value(), n.Transmitted.Value())) / 1e6, n.SpeedMbps})
	}
	return disks, nics
}

// DiskBusy returns the utilization of the busiest disk.
func (m *Metric) DiskBusy() (busy api.Percent, known bool) {
	for _, d := range m.Disks {
		if d.busy != nil {
			busy = max(busy, api.Percent(*d.busy))
			known = true
		}
	}
	return busy, known
}

// NetworkBusy returns the utilization of the busiest NIC. A NIC that reports no speed is taken to have assumedMbps, or
// is left out if that is 0.
func (m *Metric) NetworkBusy(assumedMbps int32) (busy api.Percent, known bool) {
	for _, n := range m.NICs {
		if n.speedMbps <= 0 {
			n.speedMbps = assumedMbps
		}
		if n.speedMbps > 0 {
			busy = max(busy, api.Percent(min(100, 100*n.usedMbps/float64(n.speedMbps))))
			known = true
		}
	}
	return busy, known
}
