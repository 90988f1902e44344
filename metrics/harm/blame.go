package harm

import "github.com/headroom-dev/headroom/api"

const (
	// SuspectShare is the part of a resource's use from which batch work may be why it is full.
	SuspectShare = 0.2
	// steadyWeight is how much a neighbour's steady use counts towards blame, beside its rise.
	steadyWeight = 0.1
)

// blameByUse infers the cause from what else was busy, where the kernel does not say whom a pod waited for.
// An experiment overrules that.
func (e *examination) blameByUse(signal *Signal, excess Level) {
	signal.Cause = e.causeByUse(signal, excess)
	switch finding := e.findings[signal.Victim()]; {
	case finding == NoHelp && signal.Cause == Batch:
		signal.Cause = Itself
	case finding == Helped && signal.Cause == Itself:
		signal.Cause = Batch
	}
	e.suspectByUse(signal)
}

// suspectByUse scores the neighbours of the kind that a signal's cause names.
func (e *examination) suspectByUse(signal *Signal) {
	const leastScore = 0.01
	for i := range e.Pods {
		neighbour := &e.Pods[i]
		if neighbour == e.pod || e.kindOf(neighbour) != signal.Cause {
			continue
		}
		use := signal.Resource.use(e.Snapshot, neighbour)
		rise := max(0, use-e.detector.pods[neighbour.Owner.UID].calmUse[signal.Resource])
		// Without the ratio, a neighbour that does slight harm for long would hide one that stalls the pod.
		if score := rise + steadyWeight*use; score >= leastScore {
			signal.Suspects = append(signal.Suspects, Suspect{neighbour, signal.Ratio * score})
		}
	}
}

func (e *examination) causeByUse(signal *Signal, excess Level) Cause {
	const nearLimit, saturated = 90, 0.8
	r, pod := signal.Resource, e.pod
	own := r.use(e.Snapshot, pod)
	batch, services := r.rivals(e.Snapshot, pod)
	var daemons float64
	if r.Kind == CPU {
		daemons = max(0, ofCPU(e.Snapshot, float64(e.Node.CPU.Value))-batch-services-own)
	}
	others := services + daemons
	switch {
	case r.Kind == Memory && pod.MemoryLimit > 0 &&
		pod.MemoryStat.Used >= api.Percent(nearLimit).OfBytes(pod.MemoryLimit):
		return OwnLimit
	case r.Kind == Disk && len(pod.Overrides.Limits.Disks) > 0 && batch < 1:
		return OwnLimit
	case signal.Symptom == CPUWait && e.stealExplains(excess):
		return Hypervisor
	case r.Kind == CPU && others+own >= saturated*wholeCPU:
		// The node would be full without batch work.
	case batch >= 1 && batch >= SuspectShare*(batch+others+own):
		return Batch
	}
	switch {
	case others < max(1, own/2):
		return Itself
	case daemons > services:
		return Daemons
	}
	return OtherServices
}
