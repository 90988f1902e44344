package api

import (
	"fmt"
	"math"
	"time"
)

// Millicores is an amount of CPU: 1000 is one CPU kept busy.
type Millicores float64

func (m Millicores) String() string { return fmt.Sprintf("%.0fm", math.Round(float64(m))) }

// Over returns the CPU time that this rate adds up to in a span.
func (m Millicores) Over(span time.Duration) time.Duration {
	// A large container that has run for years would overflow a Duration.
	return time.Duration(min(float64(span)*float64(m)/1000, math.MaxInt64/2))
}

// Bytes is an amount of memory.
type Bytes int64

// Mi is the amount in whole mebibytes, as kubectl top prints it.
func (b Bytes) Mi() string { return fmt.Sprintf("%dMi", b/(1<<20)) }

// Percent is a share: 100 is the whole.
type Percent float64

func (p Percent) String() string { return fmt.Sprintf("%.0f%%", math.Round(float64(p))) }

// Of returns that share of an amount of CPU.
func (p Percent) Of(m Millicores) Millicores { return Millicores(p) * m / 100 }

// OfBytes returns that share of an amount of memory.
func (p Percent) OfBytes(b Bytes) Bytes { return Bytes(float64(p) * float64(b) / 100) }
