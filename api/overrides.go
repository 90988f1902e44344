package api

import (
	"cmp"
	"errors"
	"fmt"

	"go.yaml.in/yaml/v3"
)

// The annotations with which a pod overrides its node's settings. A value is
// YAML or JSON with keys of the feature's block, or just on or off.
const (
	CPUBurstKey  = Group + "/cpu-burst"
	MemoryQoSKey = Group + "/memory-qos"
	PinningKey   = Group + "/pinning"
	LendingKey   = Group + "/lending"
	ParkingKey   = Group + "/parking"
	EvictionKey  = Group + "/eviction"
	// LimitsKey holds the limits that Kubernetes cannot resize.
	LimitsKey = Group + "/limits"
)

const maxAnnotationBytes = 16 << 10

func overrideKeys() []string {
	return []string{
		CPUBurstKey, MemoryQoSKey, PinningKey, LendingKey, ParkingKey, EvictionKey, LimitsKey, LatencyTargetKey,
	}
}

// Overrides holds a pod's validated annotations. The zero value overrides nothing.
type Overrides struct {
	burst, memory, pinning, lending, parking, eviction *yaml.Node
	// Limits is the content of LimitsKey.
	Limits Limits
	// LatencyTarget is the content of LatencyTargetKey, and nil without it.
	LatencyTarget *LatencyTarget
	// KeepsMemoryQoS and KeepsEviction are for a pod that would gain by opting out of that feature, and may not.
	KeepsMemoryQoS, KeepsEviction bool
}

// Update returns the overrides for a pod's annotations as they are now. The
// result is always usable: an annotation with a mistake, which the error
// describes, keeps its value from o.
func (o Overrides) Update(annotations map[string]string) (Overrides, error) {
	var mistakes []error
	read := func(name string, keys []key) (root *yaml.Node, ok bool) {
		text, set := annotations[name]
		if !set {
			return nil, true
		}
		root, err := parseOverride(text, keys)
		if err != nil {
			mistakes = append(mistakes, fmt.Errorf("annotation %s: %w", name, err))
		}
		return root, err == nil
	}
	for _, override := range o.blocks(new(Settings)) {
		if root, ok := read(override.name, override.keys); ok {
			*override.root = root
		}
	}
	var limits Limits
	if _, ok := read(LimitsKey, limits.keys()); ok {
		o.Limits = limits
	}
	if text, set := annotations[LatencyTargetKey]; !set {
		o.LatencyTarget = nil
	} else if target, err := parseLatencyTarget(text); err != nil {
		mistakes = append(mistakes, fmt.Errorf("annotation %s: %w", LatencyTargetKey, err))
	} else {
		o.LatencyTarget = target
	}
	return o, errors.Join(mistakes...)
}

// Apply returns the settings for the pod. A pod can ask for less than its node's settings give it, but never
// for more.
func (o Overrides) Apply(node Settings) Settings {
	pod, _ := o.resolve(node)
	return pod
}

func (o Overrides) resolve(node Settings) (Settings, []string) {
	if cmp.Or(o.burst, o.memory, o.pinning, o.lending, o.parking, o.eviction) == nil {
		node.CPU.Burst.Enabled = node.CPU.Burst.Enabled && !node.CPU.Burst.OptIn
		return node, nil
	}
	pod := node
	pod.CPU.Burst.Enabled = node.CPU.Burst.Enabled && !node.CPU.Burst.OptIn
	for _, override := range o.blocks(&pod) {
		if root := *override.root; root != nil {
			_ = readOverride(root, override.keys) // Update has validated it.
		}
	}
	capped := o.limitTo(node, &pod)
	return pod, capped
}

// override ties an annotation to the configuration block that it overrides.
type override struct {
	name, block string
	root        **yaml.Node
	keys        []key
}

func (o *Overrides) blocks(s *Settings) []override {
	return []override{
		{CPUBurstKey, "cpu.burst", &o.burst, s.CPU.Burst.podKeys()},
		{MemoryQoSKey, "memory.qos", &o.memory, s.Memory.QoS.podKeys()},
		{PinningKey, "cpu.pinning", &o.pinning, s.CPU.Pinning.podKeys()},
		{LendingKey, "lending", &o.lending, []key{{"enabled", boolean(&s.Lending.Enabled)}}},
		{ParkingKey, "parking", &o.parking, []key{{"enabled", boolean(&s.Parking.Enabled)}}},
		{EvictionKey, "eviction", &o.eviction, []key{{"enabled", boolean(&s.Eviction.Enabled)}}},
	}
}

func parseOverride(text string, keys []key) (*yaml.Node, error) {
	if len(text) > maxAnnotationBytes {
		return nil, fmt.Errorf("it is %d bytes; the most is 16 KiB", len(text))
	}
	root, err := parseDocument([]byte(text))
	if err != nil {
		return nil, err
	}
	return root.Node, readOverride(root.Node, keys)
}

func readOverride(root *yaml.Node, keys []key) error {
	v := value{Node: root, documentState: &documentState{lines: map[string]int{}}}
	if root.Kind == yaml.ScalarNode && keys[0].name == "enabled" {
		return keys[0].read(v)
	}
	return block(keys...)(v)
}
