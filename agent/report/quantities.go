package report

import (
	"math"

	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics"
)

func sumOverDomains(byDomain map[int]api.Bytes) *resource.Quantity {
	if len(byDomain) == 0 {
		return nil
	}
	var sum api.Bytes
	for _, bytes := range byDomain {
		sum += bytes
	}
	return new(memoryQuantity(sum))
}

func use(r metrics.Reading) api.Use {
	percent := func(p metrics.Maybe[api.Percent]) *int32 {
		if !p.OK {
			return nil
		}
		return new(int32(math.Round(float64(p.Value))))
	}
	u := api.Use{
		ThrottledPercent:      percent(r.Throttled),
		CPUPressurePercent:    percent(r.CPUPressure),
		MemoryPressurePercent: percent(r.MemoryPressure),
		IOPressurePercent:     percent(r.IOPressure),
		DiskRead:              rateQuantity(r.DiskUse.Read),
		DiskWritten:           rateQuantity(r.DiskUse.Written),
		NetworkReceived:       rateQuantity(r.NetworkUse[plan.Inbound]),
		NetworkTransmitted:    rateQuantity(r.NetworkUse[plan.Outbound]),
	}
	if operations := r.DiskUse.Operations; operations.OK {
		u.DiskIOPS = new(int32(min(math.Round(float64(operations.Value)), math.MaxInt32)))
	}
	if r.CPU.OK {
		u.CPU = new(cpuQuantity(r.CPU.Value))
	}
	if r.Memory.OK {
		u.Memory = new(memoryQuantity(r.Memory.Value))
	}
	return u
}

func rateQuantity(rate metrics.Maybe[plan.Rate]) *resource.Quantity {
	if !rate.OK {
		return nil
	}
	return new(memoryQuantity(api.Bytes(min(rate.Value, 1<<62))))
}

func windows(all []metrics.Window, withHistogram bool) (out []api.Window) {
	for _, w := range all {
		if w.CPU.Samples > 0 {
			out = append(out, api.Window{
				Duration: metav1.Duration{Duration: w.Span},
				Samples:  w.CPU.Samples,
				CPU:      distribution(w.CPU, cpuQuantity, withHistogram),
				Memory:   distribution(w.Memory, memoryQuantity, withHistogram),
			})
		}
	}
	return out
}

func distribution[T api.Millicores | api.Bytes](
	s metrics.Stats[T], quantity func(T) resource.Quantity, withHistogram bool,
) api.Distribution {
	d := api.Distribution{
		Avg: quantity(s.Avg),
		P50: quantity(s.P50),
		P90: quantity(s.P90),
		P95: quantity(s.P95),
		P99: quantity(s.P99),
		Max: quantity(s.Max),
	}
	if withHistogram {
		d.Histogram = s.Tenths[:]
	}
	return d
}

// cpuQuantity and memoryQuantity round to the largest unit that keeps the error under 1%.
func cpuQuantity(m api.Millicores) resource.Quantity {
	if m < 50 {
		return *resource.NewScaledQuantity(int64(math.Round(float64(m)*1000)), resource.Micro)
	}
	return *resource.NewMilliQuantity(int64(math.Round(float64(m))), resource.DecimalSI)
}

func memoryQuantity(b api.Bytes) resource.Quantity {
	unit := api.Bytes(1 << 10)
	if b >= 50<<20 {
		unit = 1 << 20
	}
	return *resource.NewQuantity(int64((b+unit/2)/unit*unit), resource.BinarySI)
}
