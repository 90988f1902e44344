package workload

import (
	"cmp"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

// Amount is a quantity of CPU and memory.
type Amount struct {
	CPU    api.Millicores `json:"millicores"`
	Memory api.Bytes      `json:"bytes"`
}

// Plus adds two amounts.
func (a Amount) Plus(b Amount) Amount { return Amount{a.CPU + b.CPU, a.Memory + b.Memory} }

// Less subtracts, down to zero.
func (a Amount) Less(b Amount) Amount { return Amount{max(0, a.CPU-b.CPU), max(0, a.Memory-b.Memory)} }

// Times scales both resources.
func (a Amount) Times(factor float64) Amount {
	return Amount{a.CPU * api.Millicores(factor), api.Bytes(float64(a.Memory) * factor)}
}

// Min takes the smaller of each resource.
func (a Amount) Min(b Amount) Amount { return Amount{min(a.CPU, b.CPU), min(a.Memory, b.Memory)} }

// Max takes the larger of each resource.
func (a Amount) Max(b Amount) Amount { return Amount{max(a.CPU, b.CPU), max(a.Memory, b.Memory)} }

// Native reads the ordinary cpu and memory resources from a list.
func Native(list corev1.ResourceList) Amount {
	return Amount{CPU: api.Millicores(list.Cpu().MilliValue()), Memory: api.Bytes(list.Memory().Value())}
}

// Lent reads the batch-cpu and batch-memory resources from a list.
func Lent(list corev1.ResourceList) Amount {
	return Amount{
		CPU:    api.Millicores(list.Name(api.BatchCPU, "").Value()),
		Memory: api.Bytes(list.Name(api.BatchMemory, "").Value()),
	}
}

// Native lists it as ordinary resources.
func (a Amount) Native() corev1.ResourceList {
	return corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(a.CPU), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(a.Memory), resource.BinarySI),
	}
}

// Lent lists it as the lent resources.
func (a Amount) Lent() corev1.ResourceList {
	return corev1.ResourceList{
		api.BatchCPU:    *resource.NewQuantity(int64(a.CPU), resource.DecimalSI),
		api.BatchMemory: *resource.NewQuantity(int64(a.Memory), resource.BinarySI),
	}
}

// LowerLimit returns the lower of two limits, where zero is no limit.
func LowerLimit[T api.Millicores | api.Bytes](a, b T) T { return min(cmp.Or(a, b), cmp.Or(b, a)) }
