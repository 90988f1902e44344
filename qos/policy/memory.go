package policy

import (
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
)

// CodeCache is the page cache that a pod needs just to run its own code.
const CodeCache api.Bytes = 32 << 20

// MemoryIsShort is the rule by which pods are parked or evicted.
const MemoryIsShort = "memory is short, and services need the room"

// MemoryQoSKey is the configuration key that turns the four memory policies on and off.
const MemoryQoSKey = "memory.qos.enabled"

// MemoryQoSEnabled reads MemoryQoSKey, for Info.Enabled.
func MemoryQoSEnabled(s api.Settings) bool { return s.Memory.QoS.Enabled }

// MemoryRoom is what is left under the threshold of a shortage, and the room that ends one.
func (in *Input) MemoryRoom() (room, relief api.Bytes) {
	config := in.Settings.Eviction.Memory
	scope, room := in.TightestScope(config.ThresholdPercent)
	return room, config.ReliefPercent.OfBytes(scope.Size)
}

// MemoryIsCritical is true from halfway between that threshold and no memory at all.
func (in *Input) MemoryIsCritical() bool {
	threshold := in.Settings.Eviction.Memory.ThresholdPercent
	scope, room := in.TightestScope(threshold)
	return -room > (100-threshold).OfBytes(scope.Size)/2
}

// MayEvict takes the pod's own settings.
func MayEvict(pod *metrics.PodSample, own api.Settings) bool {
	// This is that of system-cluster-critical.
	const criticalPriority = 2_000_000_000
	return pod.Batch() && !pod.Static && pod.Priority < criticalPriority && own.Eviction.Enabled
}

// Parking is what swap does about a shortage.
type Parking struct {
	// Spare is the memory that it can still free.
	Spare    api.Bytes
	PausedAt map[types.UID]time.Time
}
