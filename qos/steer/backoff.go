package steer

import (
	"time"

	"k8s.io/apimachinery/pkg/util/wait"
)

// backoff is a wait that doubles each time it starts. The zero value has not started.
type backoff struct {
	Until time.Time
	next  time.Duration
}

// Start waits twice as long as the last time, within two bounds.
func (b *backoff) Start(now time.Time, least, longest time.Duration) {
	doubling := wait.Backoff{Duration: max(b.next, least), Factor: 2, Steps: 1, Cap: longest}
	b.Until = now.Add(doubling.Step())
	b.next = doubling.Duration
}

// Active reports whether the wait has yet to end.
func (b *backoff) Active(now time.Time) bool { return now.Before(b.Until) }

// Reset makes the next wait the shortest. It does not end the present one.
func (b *backoff) Reset() { b.next = 0 }
