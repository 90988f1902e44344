package steersim

import (
	"slices"
	"testing"
	"time"
)

func someTraces() []Trace {
	return []Trace{{10, 30, 20, 80, 40, 10, 5, 60}, {50, 50, 55, 45}, {0, 5, 2, 90, 3}}
}

func runSeeds(kind Kind, check func(seed uint64, o Outcome)) {
	for seed := range uint64(3) {
		check(seed, Run(kind, seed, 40*time.Minute, someTraces()))
	}
}

func TestHarmlessBatchWorkLosesLittle(t *testing.T) {
	runSeeds(Harmless, func(seed uint64, o Outcome) {
		if o.Loss >= 2 {
			t.Errorf("seed %d: %+v", seed, o)
		}
	})
}

func TestCutsEndSoonAfterTheirCause(t *testing.T) {
	var all []time.Duration
	runSeeds(Mixed, func(_ uint64, o Outcome) { all = append(all, o.Outlasted...) })
	if len(all) < 2 || slices.Max(all) >= 2*time.Minute {
		t.Errorf("they outlasted it by %v", all)
	}
}

// On these nodes a service stalls by itself, under a limit, or during the raise of one that never helped.
func TestAFalseAlarmDoesNotProlongACut(t *testing.T) {
	for seed, span := range map[uint64]time.Duration{37: 20 * time.Minute, 49: 66 * time.Minute} {
		if o := Run(Mixed, seed, span, someTraces()); slices.Max(append(o.Outlasted, 0)) >= 2*time.Minute {
			t.Errorf("seed %d: %+v", seed, o)
		}
	}
}

// Here a try for a service that needs the caches also cuts the link, which another service needs.
func TestATryForOnePodLeavesNoDeepCutForAnother(t *testing.T) {
	if o := Run(Mixed, 293, 15*time.Minute, someTraces()); slices.Max(o.Outlasted) >= 2*time.Minute {
		t.Errorf("%+v", o)
	}
}

func TestTwoServicesWithDifferentNeedsMeetTheirTargets(t *testing.T) {
	runSeeds(TwoTargets, func(seed uint64, o Outcome) {
		if len(o.Met) != 2 || slices.Min(o.Met) < 95 || o.LossInHarm > 50 {
			t.Errorf("seed %d: %+v", seed, o)
		}
	})
}

func TestImpossibleTargetsCostBatchWorkLittle(t *testing.T) {
	runSeeds(Impossible, func(seed uint64, o Outcome) {
		if o.Loss >= 5 {
			t.Errorf("seed %d: %+v", seed, o)
		}
	})
}

// Here four such targets are tried in turn, so that each seems to improve under the others' cuts.
func TestAnImpossibleTargetKeepsNoLimitThatOnlyEasedIt(t *testing.T) {
	for _, seed := range []uint64{8, 15} {
		if o := Run(Impossible, seed, 30*time.Minute, someTraces()); o.Loss >= 10 {
			t.Errorf("seed %d: %+v", seed, o)
		}
	}
}
