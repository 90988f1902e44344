package metrics

import (
	"math"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// feed gives a forecast a sample every 15 s, from one time since the start to another.
func feed(f Forecast, from, to time.Duration, load func(time.Duration) workload.Amount) Forecast {
	for at := from; at < to; at += 15 * time.Second {
		f = f.Add(start().Add(at), load(at))
	}
	return f
}

func level(cpu api.Millicores, memory api.Bytes) func(time.Duration) workload.Amount {
	return func(time.Duration) workload.Amount { return workload.Amount{CPU: cpu, Memory: memory} }
}

func TestForecastIsReadyWithinNinetySeconds(t *testing.T) {
	for offset := range 60 {
		var f Forecast
		seconds := 0
		for ready := false; !ready; seconds++ {
			f = f.Add(start().Add(time.Duration(offset+seconds)*time.Second), workload.Amount{CPU: 500, Memory: 100})
			_, ready = f.Peak()
		}
		if peak, _ := f.Peak(); seconds < 30 || seconds > 91 || peak != (workload.Amount{CPU: 500, Memory: 100}) {
			t.Errorf("from second %d it took %d s to predict %v", offset, seconds, peak)
		}
	}
}

func TestForecastForgetsCPUSoonerThanMemory(t *testing.T) {
	f := feed(Forecast{}, 0, 5*time.Minute, level(4000, 900))
	last := 5 * time.Minute
	for _, c := range []struct {
		until time.Duration
		cpu   api.Millicores
		most  api.Bytes
	}{
		{50 * time.Minute, 4000, 900},
		{12 * time.Hour, 1700, 900},
		{23*time.Hour + 30*time.Minute, 4000, 900},
		{25 * time.Hour, 1000, 100},
	} {
		f = feed(f, last, c.until, level(1000, 100))
		last = c.until
		peak, _ := f.Peak()
		wantMean := workload.Amount{CPU: 1000, Memory: 100}
		if math.Abs(float64(peak.CPU-c.cpu)) > 100 || peak.Memory != c.most || f.Mean() != wantMean {
			t.Errorf("after %v the peak is %v and the mean %v", c.until, peak, f.Mean())
		}
	}
	if len(f.Peaks()) != 288 {
		t.Errorf("it keeps %d peaks", len(f.Peaks()))
	}
}

func TestForecastFollowsADailySwing(t *testing.T) {
	load := func(at time.Duration) workload.Amount {
		return workload.Amount{CPU: api.Millicores(5000 + 4000*math.Sin(2*math.Pi*at.Hours()/24))}
	}
	f := feed(Forecast{}, 0, 24*time.Hour, load)
	for at := 24 * time.Hour; at < 48*time.Hour; at += time.Hour {
		want := max(load(at).CPU, load(at+time.Hour).CPU)
		if peak, _ := f.Peak(); peak.CPU < want-100 || peak.CPU > want+1500 {
			t.Errorf("at %v it predicts %v for a peak of %v", at, peak.CPU, want)
		}
		f = feed(f, at, at+time.Hour, load)
	}
}

func TestForecastResumesUnlessTooMuchIsMissing(t *testing.T) {
	peaks := feed(Forecast{}, 0, time.Hour, level(1000, 700)).Peaks()
	for gap, want := range map[time.Duration]bool{time.Minute: true, time.Hour: false, -time.Hour: false} {
		f := ResumeForecast(peaks).Add(start().Add(time.Hour+gap), workload.Amount{})
		if peak, ready := f.Peak(); ready != want || ready && peak != (workload.Amount{CPU: 1000, Memory: 700}) {
			t.Errorf("after a gap of %v it gives %v, %t", gap, peak, ready)
		}
		if _, ready := feed(f, time.Hour+gap, time.Hour+gap+2*time.Minute, level(1, 1)).Peak(); !ready {
			t.Errorf("it does not recover from a gap of %v", gap)
		}
	}
}
