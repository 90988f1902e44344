// Package share divides a budget between batch pods.
package share

import (
	"cmp"
	"slices"
)

// Claim is one user's part of a budget. Weight is above zero.
type Claim[T ~float64] struct {
	Weight, Most, Share T
}

// Fill raises the shares by weight, each up to its Most, and returns the rest of the budget. That is weighted max-min
// fairness: nobody gets more than it wants while another wants more.
func Fill[T ~float64](budget T, claims []Claim[T]) T {
	room := func(c *Claim[T]) T { return max(0, c.Most-c.Share) }
	order := make([]*Claim[T], len(claims))
	var weights T
	for i := range claims {
		order[i] = &claims[i]
		weights += claims[i].Weight
	}
	slices.SortFunc(order, func(a, b *Claim[T]) int { return cmp.Compare(room(a)/a.Weight, room(b)/b.Weight) })
	for _, c := range order {
		more := min(room(c), max(0, budget)*c.Weight/weights)
		c.Share += more
		budget -= more
		weights -= c.Weight
	}
	return budget
}
