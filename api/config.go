package api

import (
	"k8s.io/apimachinery/pkg/labels"
)

// The ConfigMap that holds the configuration, and its one key.
const (
	ConfigMapName = "headroom-config"
	ConfigMapKey  = "config.yaml"
)

// Mode says whether the agent acts on its decisions.
type Mode string

// In ModeObserve the agent decides and reports, but holds no file changed.
const (
	ModeEnforce Mode = "enforce"
	ModeObserve Mode = "observe"
)

// Method says how batch work is held to a budget.
type Method string

// The methods. docs/cpu.md compares them.
const (
	MethodAuto   Method = "auto"
	MethodCPUSet Method = "cpuset"
	MethodQuota  Method = "quota"
)

// Settings is the configuration that applies to one node.
type Settings struct {
	Mode Mode
	CPU  CPUSettings
}

// CPUSettings is the cpu block.
type CPUSettings struct {
	QoS      CPUQoSSettings
	Suppress CPUSuppressSettings
}

// CPUQoSSettings is the cpu.qos block.
type CPUQoSSettings struct {
	Enabled bool
}

// CPUSuppressSettings is the cpu.suppress block.
type CPUSuppressSettings struct {
	Enabled bool
	Method  Method
	// ThresholdPercent is the ceiling on the node's CPU use; 100 is none.
	ThresholdPercent Percent
	// WaitPercent is how much of its time a protected pod may spend waiting for
	// a CPU because of batch work; 100 turns the feedback controller off.
	WaitPercent Percent
	// MinPercent is the share of the node that batch work is always allowed.
	MinPercent Percent
	// WholeCores keeps batch work off the protected load's hyperthreads.
	WholeCores bool
}

// DefaultSettings is what an empty configuration means.
func DefaultSettings() Settings {
	return Settings{
		Mode: ModeEnforce,
		CPU: CPUSettings{
			QoS: CPUQoSSettings{Enabled: true},
			Suppress: CPUSuppressSettings{
				Enabled: true, Method: MethodAuto, ThresholdPercent: 100, WaitPercent: 20, MinPercent: 5, WholeCores: true,
			},
		},
	}
}

// keys is the schema: every key that the top level and a node pool share.
func (s *Settings) keys() []key {
	suppress := &s.CPU.Suppress
	return []key{
		{"mode", word(&s.Mode, ModeEnforce, ModeObserve)},
		{"cpu", block(
			key{"qos", block(
				key{"enabled", boolean(&s.CPU.QoS.Enabled)},
			)},
			key{"suppress", block(
				key{"enabled", boolean(&suppress.Enabled)},
				key{"method", word(&suppress.Method, MethodAuto, MethodCPUSet, MethodQuota)},
				key{"thresholdPercent", percent(&suppress.ThresholdPercent)},
				key{"waitPercent", percent(&suppress.WaitPercent)},
				key{"minPercent", percent(&suppress.MinPercent)},
				key{"wholeCores", boolean(&suppress.WholeCores)},
			)},
		)},
	}
}

// Config is a checked configuration. ParseConfig makes one.
type Config struct {
	base  Settings
	pools []pool
}

type pool struct {
	name     string
	selector labels.Selector
	settings Settings
}

// ForNode returns the settings for a node with these labels, and the name of
// the first pool that matches it, if any does.
func (c Config) ForNode(nodeLabels map[string]string) (settings Settings, pool string) {
	for _, p := range c.pools {
		if p.selector.Matches(labels.Set(nodeLabels)) {
			return p.settings, p.name
		}
	}
	return c.base, ""
}
