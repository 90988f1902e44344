// Package jobs and those below it hold what the scheduler and the controller both know of gangs, quotas and node pools.
package jobs

import (
	"maps"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	resourcehelper "k8s.io/component-helpers/resource"
)

// Amounts has CPU in millicores, and all else in whole units.
type Amounts map[corev1.ResourceName]int64

// MaxAmount is the ceiling for any quantity. It is low enough for many to be added without overflow.
const MaxAmount = 1 << 55

// AmountsOf caps each quantity at MaxAmount.
func AmountsOf(list corev1.ResourceList) Amounts {
	a := make(Amounts, len(list)+1)
	for name, q := range list {
		switch {
		case name == corev1.ResourceCPU && q.CmpInt64(MaxAmount/1000) < 0:
			a[name] = q.MilliValue()
		case name != corev1.ResourceCPU && q.CmpInt64(MaxAmount) < 0:
			a[name] = q.Value()
		default:
			a[name] = MaxAmount
		}
	}
	return a
}

// RequestOf counts a pod in mid-resize at the larger of its two sizes, as the scheduler does.
func RequestOf(pod *corev1.Pod) Amounts {
	a := AmountsOf(resourcehelper.PodRequests(pod, resourcehelper.PodResourcesOptions{UseStatusResources: true}))
	a[corev1.ResourcePods] = 1
	maps.DeleteFunc(a, func(_ corev1.ResourceName, n int64) bool { return n == 0 })
	return a
}

// Add adds more, or with a sign of -1 takes it away. A resource that reaches zero is dropped.
func (a Amounts) Add(more Amounts, sign int64) {
	for name, n := range more {
		a[name] += sign * n
		if a[name] == 0 {
			delete(a, name)
		}
	}
}

// List is the reverse of AmountsOf.
func (a Amounts) List() corev1.ResourceList {
	list := make(corev1.ResourceList, len(a))
	for name, n := range a {
		list[name] = *Quantity(name, n)
	}
	return list
}

// Names is sorted.
func (a Amounts) Names() []corev1.ResourceName { return slices.Sorted(maps.Keys(a)) }

// Quantity writes an amount as people would.
func Quantity(name corev1.ResourceName, n int64) *resource.Quantity {
	isBytes := strings.HasSuffix(string(name), "memory") || name == corev1.ResourceEphemeralStorage ||
		strings.HasPrefix(string(name), corev1.ResourceHugePagesPrefix)
	switch {
	case name == corev1.ResourceCPU:
		return resource.NewMilliQuantity(n, resource.DecimalSI)
	case isBytes:
		return resource.NewQuantity(n, resource.BinarySI)
	}
	return resource.NewQuantity(n, resource.DecimalSI)
}
