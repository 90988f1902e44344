package nodelabels

import (
	"time"

	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
)

const maxReportAge = 3 * time.Minute

// fieldValue returns a rule's field for one node. It is not known if the report is stale or lacks it.
func fieldValue(
	field api.LabelField, m *reports.Metric, t *reports.Topology, now time.Time,
) (value float64, known bool) {
	switch field {
	case api.FieldRDT, api.FieldGPUs, api.FieldNVLinks, api.FieldNUMANodes:
		if !t.Fresh(now) {
			return 0, false
		}
		return float64(hardware(field, t)), true
	default:
		if !m.Fresh(now, maxReportAge) {
			return 0, false
		}
		percent, known := load(field, m)
		return float64(percent), known
	}
}

func hardware(field api.LabelField, t *reports.Topology) (count int) {
	if field == api.FieldNUMANodes {
		return len(t.Machine.Nodes)
	}
	if field == api.FieldRDT {
		if t.RDT {
			return 1
		}
		return 0
	}
	for _, gpu := range t.GPUs {
		switch {
		case gpu.Problem != "":
		case field == api.FieldGPUs:
			count++
		default:
			for _, link := range gpu.Links {
				count = max(count, int(link.NVLinks))
			}
		}
	}
	return count
}

func load(field api.LabelField, m *reports.Metric) (percent api.Percent, known bool) {
	// As in the load plugin, batch work is left out, since it yields to services.
	mean, _ := m.Protected.Over(5*time.Minute, "avg")
	switch field {
	case api.FieldCPU:
		return api.Percent(100 * mean.CPU / m.Capacity.CPU), m.Capacity.CPU > 0
	case api.FieldMemory:
		return 100 * api.Percent(mean.Memory) / api.Percent(m.Capacity.Memory), m.Capacity.Memory > 0
	case api.FieldCPUPressure:
		return api.Percent(ptr.Deref(m.CPUPressure, 0)), m.CPUPressure != nil
	case api.FieldMemoryPressure:
		return api.Percent(ptr.Deref(m.MemoryPressure, 0)), m.MemoryPressure != nil
	case api.FieldDiskBusy:
		return m.DiskBusy()
	case api.FieldNetwork:
		return m.NetworkBusy(0)
	default:
		for _, d := range m.Disks {
			if d.Size > 0 {
				percent = max(percent, 100-100*api.Percent(d.Free)/api.Percent(d.Size))
				known = true
			}
		}
		return percent, known
	}
}
