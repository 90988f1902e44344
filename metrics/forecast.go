package metrics

import (
	"math"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// slotSpan is the time that one Peak covers.
	slotSpan = 5 * time.Minute
	// minMeasured is how much of a minute must be measured for that minute to count.
	minMeasured = 30 * time.Second
	// maxGap is how old the latest Peak may be for a prediction to be based on it.
	maxGap = 2 * slotSpan
	// mostOfADay allows for the gaps that reboots and upgrades leave.
	mostOfADay = 22 * time.Hour

	// The CPU prediction is at least the mean over levelSpan plus jitterFactor times the jitter.
	// Both were chosen on one day of traces: see docs/reference/performance.md.
	levelSpan    = 2 * time.Hour
	jitterFactor = 4
)

// Peak is the most that was used in five minutes: the CPU of the busiest minute,
// and the highest memory sample. It is stored as JSON.
type Peak struct {
	Start time.Time `json:"start"`
	workload.Amount
}

// Forecast predicts the next hour's peak of a load from the last day's. It is a
// value: Add returns the next one.
type Forecast struct {
	// peaks is immutable, and is ordered oldest first.
	peaks []Peak
	// minutes holds the last five minutes' amounts.
	minutes []workload.Amount

	// first, last and samples describe the current minute's samples.
	first, last time.Time
	samples     int
	// thisMinute holds the current minute's summed CPU and highest memory.
	thisMinute workload.Amount
	lastMemory api.Bytes

	peak, mean workload.Amount
	ready      bool
}

// ResumeForecast continues from a history that Peaks returned.
func ResumeForecast(peaks []Peak) Forecast { return Forecast{peaks: peaks} }

// Peaks is the history. It changes once a minute.
func (f Forecast) Peaks() []Peak { return f.peaks }

// Add records one second's use.
func (f Forecast) Add(at time.Time, used workload.Amount) Forecast {
	// Without its monotonic reading, a time compares with stored ones the same way before and after a restart.
	at = at.UTC().Round(0)
	if !at.Truncate(time.Minute).Equal(f.first.Truncate(time.Minute)) {
		if f.last.Sub(f.first) >= minMeasured {
			f = f.closeMinute()
		}
		f.first = at
		f.samples = 0
		f.thisMinute = workload.Amount{}
		f = f.predict(at)
	}
	f.last = at
	f.samples++
	f.lastMemory = used.Memory
	f.thisMinute = workload.Amount{CPU: f.thisMinute.CPU + used.CPU, Memory: max(f.thisMinute.Memory, used.Memory)}
	return f
}

// Peak is the prediction for the next hour. It reports false until a recent minute has been measured.
func (f Forecast) Peak() (workload.Amount, bool) {
	// Whatever the rest of this minute brings, its peak will be at least this.
	return f.peak.Max(workload.Amount{CPU: f.thisMinute.CPU / 60, Memory: f.thisMinute.Memory}), f.ready
}

// KnowsADay reports whether the history covers enough of the last day to hold its peak.
func (f Forecast) KnowsADay() bool { return time.Duration(len(f.peaks))*slotSpan >= mostOfADay }

// Mean is the mean use over the last five minutes. Its memory is never below what is in use now.
func (f Forecast) Mean() workload.Amount { return f.mean.Max(workload.Amount{Memory: f.lastMemory}) }

func (f Forecast) closeMinute() Forecast {
	minute := workload.Amount{CPU: f.thisMinute.CPU / api.Millicores(f.samples), Memory: f.thisMinute.Memory}
	f.minutes = slices.Concat(f.minutes[max(0, len(f.minutes)-4):], []workload.Amount{minute})

	latest := Peak{f.first.Truncate(slotSpan), minute}
	peaks := make([]Peak, 0, len(f.peaks)+1)
	// Drop peaks over a day old, and those in the future, which date from before the clock was set back.
	for _, p := range f.peaks {
		if age := latest.Start.Sub(p.Start); age == 0 {
			latest.Amount = latest.Max(p.Amount)
		} else if age > 0 && age < 24*time.Hour {
			peaks = append(peaks, p)
		}
	}
	peaks = append(peaks, latest)
	f.peaks = peaks
	return f
}

// predict takes the day's highest memory, since memory cannot be taken back. For
// CPU it takes the highest of the last hour, the coming hour a day ago, and the
// recent level plus a multiple of the jitter. The jitter is measured between
// consecutive peaks, so that a daily swing is not mistaken for noise.
func (f Forecast) predict(now time.Time) Forecast {
	f.peak = workload.Amount{}
	f.mean = workload.Amount{}
	f.ready = false
	if len(f.peaks) == 0 || now.Sub(f.peaks[len(f.peaks)-1].Start).Abs() > maxGap {
		return f
	}
	var levelSum, levelCount, squares api.Millicores
	for i, p := range f.peaks {
		age := now.Sub(p.Start)
		if age <= time.Hour || age >= 23*time.Hour {
			f.peak.CPU = max(f.peak.CPU, p.CPU)
		}
		if age <= levelSpan {
			levelSum += p.CPU
			levelCount++
		}
		step := p.CPU - f.peaks[max(0, i-1)].CPU
		squares += step * step
		f.peak.Memory = max(f.peak.Memory, p.Memory)
	}
	// In a short history, one step must not be mistaken for the usual jitter.
	steps := max(len(f.peaks)-1, int(levelSpan/slotSpan))
	jitter := api.Millicores(math.Sqrt(float64(squares) / float64(2*steps)))
	f.peak.CPU = max(f.peak.CPU, levelSum/levelCount+jitterFactor*jitter)
	f.ready = true

	minutes := f.minutes
	if len(minutes) == 0 {
		minutes = []workload.Amount{f.peaks[len(f.peaks)-1].Amount}
	}
	for _, m := range minutes {
		share := workload.Amount{CPU: m.CPU / api.Millicores(len(minutes)), Memory: m.Memory / api.Bytes(len(minutes))}
		f.mean = f.mean.Plus(share)
	}
	return f
}
