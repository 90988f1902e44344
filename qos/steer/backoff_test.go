package steer

import (
	"slices"
	"testing"
	"time"
)

func TestABackoffDoublesWithinItsBounds(t *testing.T) {
	var b backoff
	now := time.Unix(0, 0)
	var seconds []int64
	for _, least := range []int{1, 1, 10, 1, 1, 1} {
		b.Start(now, time.Duration(least)*time.Second, 30*time.Second)
		seconds = append(seconds, b.Until.Unix())
	}
	if want := []int64{1, 2, 10, 20, 30, 30}; !slices.Equal(seconds, want) {
		t.Errorf("it waited for %d seconds, not %d", seconds, want)
	}
	b.Reset()
	if !b.Active(now.Add(29*time.Second)) || b.Active(now.Add(30*time.Second)) {
		t.Errorf("after a reset, the wait ends at %v", b.Until)
	}
	b.Start(now, time.Second, 30*time.Second)
	if b.Until.Unix() != 1 {
		t.Errorf("the wait after a reset ends at %v", b.Until)
	}
}
