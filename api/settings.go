package api

import "time"

// Mode says whether the agent acts on its decisions.
type Mode string

// In ModeObserve the agent decides and reports, and changes nothing but what bounds the pods that still run on lent
// capacity. In ModeDrain it lends nothing, and applies every feature to those pods alone.
const (
	ModeEnforce Mode = "enforce"
	ModeObserve Mode = "observe"
	ModeDrain   Mode = "drain"
)

// Settings is the configuration that applies to one node.
type Settings struct {
	Mode     Mode
	Classes  ClassSettings
	CPU      CPUSettings
	Memory   MemorySettings
	Disk     DiskSettings
	Network  NetworkSettings
	Lending  LendingSettings
	Parking  ParkingSettings
	Eviction EvictionSettings
	Limits   LimitsSettings
	Topology TopologySettings
	RDT      RDTSettings
	GPU      GPUSettings

	RunQueueDelay, RequestLatency ProgramSettings
	LatencyTarget                 LatencyTargetSettings
	Trial                         TrialSettings
	Report                        ReportSettings
}

// ProgramSettings is the block of a feature that is a BPF program.
type ProgramSettings struct {
	Enabled bool
}

// LimitsSettings is the limits block.
type LimitsSettings struct {
	// Enabled is whether the limits of LimitsKey are enforced. Those on lent resources always are.
	Enabled bool
}

// DefaultSettings is what an empty configuration means.
func DefaultSettings() Settings {
	return Settings{
		Mode:     ModeEnforce,
		Classes:  defaultClasses(),
		CPU:      defaultCPU(),
		Memory:   defaultMemory(),
		Disk:     defaultDisk(),
		Network:  defaultNetwork(),
		Lending:  defaultLending(),
		Parking:  defaultParking(),
		Eviction: defaultEviction(),
		Limits:   LimitsSettings{Enabled: true},
		RDT:      defaultRDT(),
		GPU:      GPUSettings{Enabled: true},

		RunQueueDelay:  ProgramSettings{Enabled: true},
		RequestLatency: ProgramSettings{Enabled: true},
		LatencyTarget:  LatencyTargetSettings{Enabled: true},
		Trial:          TrialSettings{Enabled: true},
		Report:         ReportSettings{MaxInterval: 6 * time.Minute},
	}
}

// keys is the schema: every key that the top level and a node pool share.
func (s *Settings) keys() []key {
	return []key{
		{"mode", word(&s.Mode, ModeEnforce, ModeObserve, ModeDrain)},
		{"classes", block(s.Classes.keys()...)},
		{"cpu", block(s.CPU.keys()...)},
		{"memory", block(s.Memory.keys()...)},
		{"disk", block(s.Disk.keys()...)},
		{"network", block(s.Network.keys()...)},
		{"runQueueDelay", block(
			key{"enabled", boolean(&s.RunQueueDelay.Enabled)},
		)},
		{"requestLatency", block(
			key{"enabled", boolean(&s.RequestLatency.Enabled)},
		)},
		{"latencyTarget", block(
			key{"enabled", boolean(&s.LatencyTarget.Enabled)},
		)},
		{"trial", block(
			key{"enabled", boolean(&s.Trial.Enabled)},
		)},
		{"report", block(
			key{"maxInterval", duration(&s.Report.MaxInterval, time.Minute, 6*time.Minute)},
		)},
		{"lending", block(s.Lending.keys()...)},
		{"parking", block(s.Parking.keys()...)},
		{"eviction", block(s.Eviction.keys()...)},
		{"limits", block(
			key{"enabled", boolean(&s.Limits.Enabled)},
		)},
		{"topology", block(
			key{"nodeResourceTopology", boolean(&s.Topology.NodeResourceTopology)},
		)},
		{"rdt", block(s.RDT.keys()...)},
		{"gpu", block(
			key{"enabled", boolean(&s.GPU.Enabled)},
			key{"devicePlugin", boolean(&s.GPU.DevicePlugin)},
		)},
	}
}

// ReportSettings is the report block.
type ReportSettings struct {
	// MaxInterval bounds the time between an unchanged node's reports, which grows with the cluster.
	MaxInterval time.Duration
}
