package resctrl

import (
	"time"

	"github.com/intel/goresctrl/pkg/rdt"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// counters is a group's mbm_total_bytes in each L3 domain, at one moment.
type counters struct {
	at    time.Time
	bytes map[int]uint64
}

func (m *Mount) monitor(groups []*plan.Partition, reading *Reading) {
	if !rdt.MonSupported() {
		reading.Notes = append(reading.Notes, "the processor has no monitoring, so bandwidth is not steered")
	}
	last := m.counters
	m.counters = map[string]counters{}
	reading.Groups = map[api.Class]Use{}
	for _, name := range append(names(groups), rdt.RootClassName) {
		group, found := rdt.GetClass(name)
		if !found {
			continue
		}
		use := Use{map[int]api.Bytes{}, map[int]api.Bytes{}}
		now := counters{reading.Time, map[int]uint64{}}
		// A counter that the hardware calls Unavailable is missing here.
		for id, events := range group.GetMonData().L3 {
			domain := int(id)
			if bytes, read := events["llc_occupancy"]; read {
				use.Occupancy[domain] = api.Bytes(bytes)
			}
			bytes, read := events["mbm_total_bytes"]
			if !read {
				continue
			}
			before, known := last[name].bytes[domain]
			now.bytes[domain] = bytes
			if known && bytes >= before && now.at.After(last[name].at) {
				use.Traffic[domain] = api.Bytes(float64(bytes-before) / now.at.Sub(last[name].at).Seconds())
			}
		}
		m.counters[name] = now
		if name == rdt.RootClassName {
			reading.Others = use.Traffic
		} else {
			reading.Groups[api.Class(name)] = use
		}
	}
}
