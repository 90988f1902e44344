package memorysim

import (
	"testing"
	"time"
)

// This node's service has a peak in its first hour, before lending can know of one.
func TestSwapSavesWhatEvictionWouldLose(t *testing.T) {
	const seed, span = 15, time.Hour
	without, with := Run(ByWork, seed, span), Run(WithSwap, seed, span)
	if without.Lost == 0 || with.Lost > 0 || with.Paused == 0 || with.Fullest > 95 {
		t.Errorf("with no swap %+v, and with it %+v", without, with)
	}
}
