package plan

import "fmt"

// Rate is bytes a second or, where its name says so, operations a second.
type Rate float64

// Units of Rate.
const (
	KiBPerSecond  Rate = 1 << 10
	MiBPerSecond  Rate = 1 << 20
	MbitPerSecond Rate = 1e6 / 8
)

// MiB writes a disk's rate.
func (r Rate) MiB() string { return fmt.Sprintf("%.1f MiB/s", r/MiBPerSecond) }

// Mbit writes a link's rate.
func (r Rate) Mbit() string { return fmt.Sprintf("%.1f Mbit/s", r/MbitPerSecond) }

// Direction is a way for network traffic to go, as seen from a pod or the node.
type Direction int

// The directions.
const (
	Inbound Direction = iota
	Outbound
)

// EachWay holds a value for each Direction.
type EachWay[T any] [2]T

// Directions lists both.
func Directions() EachWay[Direction] { return EachWay[Direction]{Inbound, Outbound} }

// Opposite is the other direction.
func (d Direction) Opposite() Direction { return Outbound - d }

func (d Direction) String() string { return EachWay[string]{"inbound", "outbound"}[d] }

// Knob is that of a pod's limit in the direction.
func (d Direction) Knob() Knob { return EachWay[Knob]{"network-inbound", "network-outbound"}[d] }

// NetworkLimit limits the traffic between a pod and anything off its node. Its setting names the pod's cgroup.
func NetworkLimit(d Direction, limit Rate) Value { return Value{Knob: d.Knob(), Number: int64(limit)} }
