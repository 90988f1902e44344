package api

import "time"

// Method says how batch work is held to a budget.
type Method string

// The methods. docs/operate/cpu.md compares them.
const (
	MethodAuto   Method = "auto"
	MethodCPUSet Method = "cpuset"
	MethodQuota  Method = "quota"
)

// CPUSettings is the cpu block.
type CPUSettings struct {
	QoS      CPUQoSSettings
	Suppress CPUSuppressSettings
	Burst    CPUBurstSettings
	Pinning  CPUPinningSettings
	Tail     CPUTailSettings
	Realtime CPURealtimeSettings
}

// CPURealtimeSettings is the cpu.realtime block.
type CPURealtimeSettings struct {
	Enabled bool
}

// CPUQoSSettings is the cpu.qos block.
type CPUQoSSettings struct {
	Enabled bool
	// ShortSlices lets the threads of latency and pinned pods preempt others as they wake.
	ShortSlices bool
}

// CPUTailSettings is the cpu.tail block.
type CPUTailSettings struct {
	Enabled bool
	// LatePercent is how much of its time a protected pod may spend in late wake-ups before the first step is tried.
	LatePercent Percent
	// IdleThreads allows SCHED_IDLE, and SeparateCPUs idle cores, for a pod that wakes late.
	IdleThreads, SeparateCPUs bool
}

// CPUSuppressSettings is the cpu.suppress block.
type CPUSuppressSettings struct {
	Enabled bool
	Method  Method
	// ThresholdPercent is the ceiling on the node's CPU use; 100 is none.
	ThresholdPercent Percent
	// WaitPercent is how much of its time a protected pod may spend waiting for
	// a CPU because of batch work; 100 turns those cuts off.
	WaitPercent Percent
	// MinPercent is the share of the node that batch work is always allowed.
	MinPercent Percent
	// WholeCores keeps batch work off the protected load's hyperthreads.
	WholeCores bool
}

// CPUBurstSettings is the cpu.burst block.
type CPUBurstSettings struct {
	Enabled bool
	// CeilingPercent is the highest quota, as a share of the limit.
	CeilingPercent Percent
	// Credit is the most burst credit that a container can save up, and StartCredit what a new one starts with.
	// Each stands for the CPU time that the container's limit allows in that duration.
	Credit, StartCredit time.Duration
	// BusyPercent is the node's CPU use, not counting batch work, at which bursts stop.
	BusyPercent Percent
	// KernelBurst also lets the kernel carry unused quota into the next period.
	KernelBurst bool
	// OptIn restricts bursts to the pods whose own annotation enables them.
	OptIn bool
}

func defaultCPU() CPUSettings {
	return CPUSettings{
		QoS:  CPUQoSSettings{Enabled: true, ShortSlices: true},
		Tail: CPUTailSettings{Enabled: true, LatePercent: 0.5, IdleThreads: true, SeparateCPUs: true},
		Suppress: CPUSuppressSettings{
			Enabled: true, Method: MethodAuto, ThresholdPercent: 100, WaitPercent: 20, MinPercent: 5, WholeCores: true,
		},
		Burst: CPUBurstSettings{
			Enabled:        true,
			CeilingPercent: 300,
			Credit:         30 * time.Second,
			StartCredit:    30 * time.Second,
			BusyPercent:    80,
		},
		Pinning:  CPUPinningSettings{Enabled: true, Threads: ThreadsPack},
		Realtime: CPURealtimeSettings{Enabled: true},
	}
}

func (s *CPUSettings) keys() []key {
	return []key{
		{"qos", block(
			key{"enabled", boolean(&s.QoS.Enabled)},
			key{"shortSlices", boolean(&s.QoS.ShortSlices)},
		)},
		{"realtime", block(
			key{"enabled", boolean(&s.Realtime.Enabled)},
		)},
		{"tail", block(
			key{"enabled", boolean(&s.Tail.Enabled)},
			key{"latePercent", percentIn(&s.Tail.LatePercent, 0.1, 20)},
			key{"idleThreads", boolean(&s.Tail.IdleThreads)},
			key{"separateCPUs", boolean(&s.Tail.SeparateCPUs)},
		)},
		{"suppress", block(
			key{"enabled", boolean(&s.Suppress.Enabled)},
			key{"method", word(&s.Suppress.Method, MethodAuto, MethodCPUSet, MethodQuota)},
			key{"thresholdPercent", percent(&s.Suppress.ThresholdPercent)},
			key{"waitPercent", percent(&s.Suppress.WaitPercent)},
			key{"minPercent", percent(&s.Suppress.MinPercent)},
			key{"wholeCores", boolean(&s.Suppress.WholeCores)},
		)},
		{"burst", block(append(s.Burst.podKeys(),
			key{"busyPercent", percent(&s.Burst.BusyPercent)},
			key{"optIn", boolean(&s.Burst.OptIn)},
		)...)},
		{"pinning", block(append(s.Pinning.podKeys(),
			key{"reservedCPUs", cpuList(&s.Pinning.ReservedCPUs)},
		)...)},
	}
}

// podKeys lists the keys that a pod's annotation can also set.
func (s *CPUBurstSettings) podKeys() []key {
	return []key{
		{"enabled", boolean(&s.Enabled)},
		{"ceilingPercent", percentIn(&s.CeilingPercent, 100, 1000)},
		{"credit", duration(&s.Credit, time.Second, time.Hour)},
		{"startCredit", duration(&s.StartCredit, 0, time.Hour)},
		{"kernelBurst", boolean(&s.KernelBurst)},
	}
}
