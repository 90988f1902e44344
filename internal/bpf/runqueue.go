package bpf

import (
	"errors"
	"fmt"
	"time"
	"unsafe"

	"github.com/cilium/ebpf"

	"github.com/headroom-dev/headroom/internal/cgroup"
)

// The slots, as in programs/runqueue.c.
const (
	daemonsSlot = iota
	idleSlot
	ownLimitSlot
	firstPodSlot
	slots = len(runQueueDelays{}.LateBehind)
)

// Delays is how a pod's threads have waited on a run queue. Its times are sums over the threads.
type Delays struct {
	Waits Histogram
	// The others divide what the waits took beyond 50 µs each, by what kept the CPU from the pod. They are zero for
	// batch work. Idle is time in which the CPU had yet to wake up, and Pods includes the pod itself.
	Daemons, Idle, OwnLimit time.Duration
	Pods                    map[cgroup.Path]time.Duration
}

// RunQueue follows pods' waits for a CPU.
type RunQueue struct {
	layout       cgroup.Layout
	objects      runQueueObjects
	open, hooks  closers
	delays, cpus *ebpf.Memory
	generation   uint32

	pods map[cgroup.Path]*member
	// paths is by slot. Slots are handed out in turn, so that a pod is not blamed for the one before it.
	paths    [slots]cgroup.Path
	lastSlot int
	lastCPUs []runQueueCpu
}

type member struct {
	id     uint64
	value  runQueueMember
	before runQueueDelays
	// total is the kernel's counter as last read, and waited sums it without wrapping.
	total  uint32
	waited time.Duration
}

// LoadRunQueue starts the programs. They count for no pod until Follow is called.
func LoadRunQueue(layout cgroup.Layout) (*RunQueue, error) {
	q := &RunQueue{layout: layout, pods: map[cgroup.Path]*member{}}
	if err := q.load(); err != nil {
		q.Close()
		return nil, explain(err)
	}
	return q, nil
}

func (q *RunQueue) load() error {
	spec, specErr := loadRunQueue()
	cpus, err := ebpf.PossibleCPU()
	if err := errors.Join(specErr, err); err != nil {
		return err
	}
	spec.Maps["cpus"].MaxEntries = uint32(cpus)
	q.lastCPUs = make([]runQueueCpu, cpus)
	if err := spec.LoadAndAssign(&q.objects, nil); err != nil {
		return err
	}
	q.open = closers{&q.objects}
	var delaysErr, cpusErr error
	q.delays, delaysErr = q.objects.Delays.Memory()
	q.cpus, cpusErr = q.objects.Cpus.Memory()
	return errors.Join(delaysErr, cpusErr, q.Resume())
}

// Close ends the programs.
func (q *RunQueue) Close() {
	q.Pause()
	q.open.close()
}

// Pause takes the programs off the scheduler. Calling them is most of their cost, so they cannot sample by themselves.
func (q *RunQueue) Pause() { q.hooks.close() }

// Resume ends a pause.
func (q *RunQueue) Resume() error {
	q.Pause()
	return errors.Join(q.nextGeneration(), q.hooks.trace(q.objects.OnSwitch, q.objects.OnMigrate))
}

// Follow starts to count a pod's waits, or changes whether it is protected. It does nothing if neither is needed.
func (q *RunQueue) Follow(pod cgroup.Path, protected bool) error {
	m := q.pods[pod]
	if m != nil && m.value.IsProtected == protected {
		return nil
	}
	if m == nil {
		var err error
		m, err = q.add(pod)
		if err != nil {
			return err
		}
	}
	m.value.IsProtected = protected
	if err := errors.Join(q.objects.Members.Put(m.id, m.value), q.nextGeneration()); err != nil {
		q.Forget(pod)
		return err
	}
	return nil
}

func (q *RunQueue) add(pod cgroup.Path) (*member, error) {
	if len(q.pods) == slots-firstPodSlot {
		return nil, fmt.Errorf("the node has over %d pods, which is the most", len(q.pods))
	}
	id, err := cgroupID(q.layout.CPUFolder(pod))
	if err != nil {
		return nil, err
	}
	for q.lastSlot < firstPodSlot || q.paths[q.lastSlot] != "" {
		q.lastSlot = (q.lastSlot + 1) % slots
	}
	m := &member{id: id, value: runQueueMember{Slot: uint16(q.lastSlot)}}
	readElement(q.delays, q.lastSlot, &m.before)
	m.total = m.before.Total
	q.paths[q.lastSlot] = pod
	q.pods[pod] = m
	return m, nil
}

// Forget frees a pod's slot.
func (q *RunQueue) Forget(pod cgroup.Path) {
	if m := q.pods[pod]; m != nil {
		_ = errors.Join(q.objects.Members.Delete(m.id), q.nextGeneration())
		q.paths[m.value.Slot] = ""
		delete(q.pods, pod)
	}
}

func (q *RunQueue) nextGeneration() error {
	q.generation++
	return q.objects.Generation.Set(q.generation)
}

// Waited sums all the waits of a pod's threads since Follow. It makes no system call.
func (q *RunQueue) Waited(pod cgroup.Path) time.Duration {
	m := q.pods[pod]
	if m == nil {
		return 0
	}
	var total uint32
	read(q.delays, int(m.value.Slot)*stride[runQueueDelays](), &total)
	m.waited += time.Duration(total-m.total) * tick
	m.total = total
	return m.waited
}

// Take returns a pod's delays since the last call, or nil if it has had none.
func (q *RunQueue) Take(pod cgroup.Path) *Delays {
	q.Waited(pod)
	m := q.pods[pod]
	if m == nil || m.total == m.before.Total {
		return nil
	}
	before := m.before
	readElement(q.delays, int(m.value.Slot), &m.before)
	now := &m.before
	behind := func(slot int) time.Duration {
		return time.Duration(now.LateBehind[slot]-before.LateBehind[slot]) * tick
	}
	d := &Delays{
		Waits:   (*Histogram)(&now.Buckets).since((*Histogram)(&before.Buckets)),
		Daemons: behind(daemonsSlot), Idle: behind(idleSlot), OwnLimit: behind(ownLimitSlot),
		Pods: map[cgroup.Path]time.Duration{},
	}
	for slot := firstPodSlot; slot < slots; slot++ {
		if late := behind(slot); late > 0 && q.paths[slot] != "" {
			d.Pods[q.paths[slot]] = late
		}
	}
	return d
}

// CPU is what one CPU has done.
type CPU struct {
	Switches uint32
	// Protected is how long protected pods have run on it.
	Protected time.Duration
}

// TakeCPUs covers the time since the last call, which was span ago.
func (q *RunQueue) TakeCPUs(span time.Duration) []CPU {
	all := make([]CPU, len(q.lastCPUs))
	for i := range q.lastCPUs {
		before, now := q.lastCPUs[i], &q.lastCPUs[i]
		readElement(q.cpus, i, now)
		all[i].Switches = now.Switches - before.Switches
		all[i].Protected = min(span, time.Duration(now.ProtectedTicks-before.ProtectedTicks)*tick)
		// A run is counted only when it ends.
		if now.Turns == before.Turns && now.Runs[int(now.Turns)%len(now.Runs)].Holder.IsProtected {
			all[i].Protected = span
		}
	}
	return all
}

// stride is the distance between an array's elements, which the kernel aligns to 8 bytes.
func stride[T runQueueDelays | runQueueCpu]() int { return (int(unsafe.Sizeof(*new(T))) + 7) &^ 7 }

func readElement[T runQueueDelays | runQueueCpu](array *ebpf.Memory, index int, into *T) {
	read(array, index*stride[T](), into)
}

// read copies bytes as they are. encoding/binary would cost more than all the rest of a pod's sample.
func read[T uint32 | runQueueDelays | runQueueCpu](array *ebpf.Memory, offset int, into *T) {
	_, _ = array.ReadAt(unsafe.Slice((*byte)(unsafe.Pointer(into)), unsafe.Sizeof(*into)), int64(offset))
}
