package evict

import (
	"math/rand/v2"
	"slices"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
)

func TestVictimsSufficeAndNoneIsSpare(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		var candidates []candidate
		var total float64
		for range 1 + random.IntN(10) {
			p := metrics.PodSample{Pod: new(workload.Pod)}
			p.Priority = random.Int32N(3)
			p.CPUTotal.Used = time.Duration(random.Int64N(int64(time.Hour)))
			c := candidate{pod: &p, frees: float64(1 + random.IntN(1000)), excess: random.Float64()}
			candidates = append(candidates, c)
			total += c.frees
		}
		need := 1 + random.Float64()*(total-1)
		victims := chooseVictims(candidates, need, 5)
		var freed, below float64
		var highest int32
		for _, v := range victims {
			freed += v.frees
			highest = max(highest, v.pod.Priority)
		}
		for _, c := range candidates {
			if c.pod.Priority < highest {
				below += c.frees
			}
		}
		isNeedless := func(v candidate) bool { return freed-v.frees >= need }
		if freed < need || below >= need || slices.ContainsFunc(victims, isNeedless) {
			t.Errorf("seed %d: for %v it chose %+v", seed, need, victims)
		}
	}
}

func TestAPodOnHeldRoomGoesLast(t *testing.T) {
	held := metrics.PodSample{Pod: &workload.Pod{Priority: -100}}
	other := metrics.PodSample{Pod: &workload.Pod{Priority: 1000}}
	victims := chooseVictims([]candidate{{pod: &held, frees: 9, hasRoom: true}, {pod: &other, frees: 1}}, 1, 5)
	if len(victims) != 1 || victims[0].pod != &other {
		t.Errorf("it chose %+v", victims)
	}
}
