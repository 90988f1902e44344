package api

import "fmt"

// Capped describes each value of the pod's that asks for more than its node's settings allow.
func (o Overrides) Capped(node Settings) []string {
	_, capped := o.resolve(node)
	return capped
}

// limitTo takes back whatever the pod's settings give it beyond the node's, and describes that.
func (o Overrides) limitTo(node Settings, pod *Settings) (capped []string) {
	burst, nodeBurst := &pod.CPU.Burst, node.CPU.Burst
	notUnless(&capped, "cpu.burst.enabled", &burst.Enabled, true, nodeBurst.Enabled)
	atMost(&capped, "cpu.burst.ceilingPercent", &burst.CeilingPercent, nodeBurst.CeilingPercent)
	atMost(&capped, "cpu.burst.credit", &burst.Credit, nodeBurst.Credit)
	atMost(&capped, "cpu.burst.startCredit", &burst.StartCredit, nodeBurst.StartCredit)
	notUnless(&capped, "cpu.burst.kernelBurst", &burst.KernelBurst, true, nodeBurst.KernelBurst)

	memory, nodeMemory := &pod.Memory.QoS, node.Memory.QoS
	notUnless(&capped, "memory.qos.enabled", &memory.Enabled, !o.KeepsMemoryQoS, nodeMemory.Enabled)
	atMost(&capped, "memory.qos.minPercent", &memory.MinPercent, nodeMemory.MinPercent)
	atMost(&capped, "memory.qos.lowPercent", &memory.LowPercent, nodeMemory.LowPercent)
	atMost(&capped, "memory.qos.highPercent", &memory.HighPercent, nodeMemory.HighPercent)

	// Spread threads and whole L3 domains take more CPUs than the pod requests, and bound
	// memory takes room that other pins then lack.
	pinning, nodePinning := &pod.CPU.Pinning, node.CPU.Pinning
	notUnless(&capped, "cpu.pinning.enabled", &pinning.Enabled, true, nodePinning.Enabled)
	notUnless(&capped, "cpu.pinning.threads", &pinning.Threads, ThreadsSpread, nodePinning.Threads)
	notUnless(&capped, "cpu.pinning.wholeL3", &pinning.WholeL3, true, nodePinning.WholeL3)
	notUnless(&capped, "cpu.pinning.bindMemory", &pinning.BindMemory, true, nodePinning.BindMemory)
	notUnless(&capped, "cpu.pinning.singleNUMANode", &pinning.SingleNUMANode, false, nodePinning.SingleNUMANode)

	if o.KeepsEviction {
		notUnless(&capped, "eviction.enabled", &pod.Eviction.Enabled, false, node.Eviction.Enabled)
	}
	// To turn these on gives a pod nothing, so it is not told.
	pod.Memory.QoS.Enabled = pod.Memory.QoS.Enabled && node.Memory.QoS.Enabled
	pod.Lending.Enabled = pod.Lending.Enabled && node.Lending.Enabled
	pod.Parking.Enabled = pod.Parking.Enabled && node.Parking.Enabled
	pod.Eviction.Enabled = pod.Eviction.Enabled && node.Eviction.Enabled
	return capped
}

func atMost[T ~int64 | ~float64](capped *[]string, key string, asked *T, node T) {
	if *asked > node {
		replace(capped, key, asked, node)
	}
}

// notUnless lets a pod have the value that gives it more only if the node has that too.
func notUnless[T comparable](capped *[]string, key string, asked *T, more, node T) {
	if *asked == more && node != more {
		replace(capped, key, asked, node)
	}
}

func replace[T any](capped *[]string, key string, asked *T, node T) {
	*capped = append(*capped, fmt.Sprintf("%s is %v, not %v", key, node, *asked))
	*asked = node
}
