package api

import (
	"fmt"
	"math"
)

// Millicores is an amount of CPU: 1000 is one CPU kept busy.
type Millicores float64

func (m Millicores) String() string { return fmt.Sprintf("%.0fm", math.Round(float64(m))) }

// Bytes is an amount of memory.
type Bytes int64

// Percent is a share: 100 is the whole.
type Percent float64

func (p Percent) String() string { return fmt.Sprintf("%.0f%%", math.Round(float64(p))) }

// Of returns that share of an amount of CPU.
func (p Percent) Of(m Millicores) Millicores { return Millicores(p) * m / 100 }
