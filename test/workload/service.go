package main

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"slices"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

// cycle is how often the arrivals repeat. Every window of this length then
// holds the same arrivals, and windows differ only in how they were served.
const cycle = 10 * time.Second

// worker is one thread of an open-loop service with Poisson arrivals.
type worker struct {
	// arrivals are offsets into the cycle, in nanoseconds.
	arrivals []int64
	cost     int64
	// first holds the latency of each arrival in the first cycle, from its planned time.
	first []atomic.Int64
	log   *requestLog
	// newStart, unless it is zero, is when the cycle is to count from.
	newStart atomic.Int64
}

func startService(threads, rate int, cost time.Duration, bursty bool) []*worker {
	workers := make([]*worker, threads)
	start := clock(unix.CLOCK_MONOTONIC)
	for i := range workers {
		arrivals := poissonArrivals(rand.New(rand.NewPCG(1, uint64(i))), rate, bursty)
		workers[i] = &worker{
			arrivals: arrivals, cost: int64(cost), log: newRequestLog(rate),
			first: make([]atomic.Int64, len(arrivals)),
		}
		go func() {
			runtime.LockOSThread()
			workers[i].serve(start)
		}()
	}
	return workers
}

// poissonArrivals returns one cycle's arrival times. Given their number, Poisson arrivals are spread uniformly
// over the time in which they can occur.
func poissonArrivals(random *rand.Rand, rate int, bursty bool) []int64 {
	on := int64(cycle)
	period := int64(cycle)
	if bursty {
		on = int64(100 * time.Millisecond)
		period = int64(500 * time.Millisecond)
	}
	open := int64(cycle) / period * on
	arrivals := make([]int64, int64(rate)*open/int64(time.Second))
	for i := range arrivals {
		at := random.Int64N(open)
		arrivals[i] = at/on*period + at%on
	}
	slices.Sort(arrivals)
	return arrivals
}

//go:nosplit
func (w *worker) serve(start int64) {
	entersyscall()
	for i := 0; ; i++ {
		if moved := w.newStart.Swap(0); moved != 0 {
			start = moved
			i = 0
			for now := clock(unix.CLOCK_MONOTONIC); i < len(w.arrivals) && start+w.arrivals[i] < now; {
				i++
			}
		}
		if i == len(w.arrivals) {
			start += int64(cycle)
			i = 0
		}
		if every := w.log.every.Load(); every > 1 && int64(i)%every != 0 {
			continue
		}
		planned := start + w.arrivals[i]
		sleepUntil(planned)
		for done := clock(unix.CLOCK_THREAD_CPUTIME_ID) + w.cost; clock(unix.CLOCK_THREAD_CPUTIME_ID) < done; {
			burn()
		}
		latency := clock(unix.CLOCK_MONOTONIC) - planned
		w.first[i].CompareAndSwap(0, latency)
		w.log.add(planned, latency)
	}
}

// seek makes the service go on from a point in its cycle.
func seek(workers []*worker, offset time.Duration) {
	start := clock(unix.CLOCK_MONOTONIC) - int64(offset%cycle)
	for _, w := range workers {
		w.newStart.Store(start)
	}
}

func firstCycleLatencies(workers []*worker) (all []int64) {
	for _, w := range workers {
		for i := range w.first {
			all = append(all, w.first[i].Load())
		}
	}
	return all
}

func p99(all []int64) (time.Duration, error) {
	slices.Sort(all)
	if len(all) == 0 || all[0] == 0 {
		return 0, errors.New("no whole cycle has been served")
	}
	return time.Duration(all[(len(all)*99+99)/100-1]), nil
}

//go:nosplit
func clock(id uintptr) int64 {
	var t unix.Timespec
	_, _, _ = syscall.RawSyscall(unix.SYS_CLOCK_GETTIME, id, uintptr(unsafe.Pointer(&t)), 0)
	return t.Sec*1e9 + t.Nsec
}

//go:nosplit
func sleepUntil(ns int64) {
	t := unix.Timespec{Sec: ns / 1e9, Nsec: ns % 1e9}
	for {
		_, _, errno := syscall.RawSyscall6(unix.SYS_CLOCK_NANOSLEEP, unix.CLOCK_MONOTONIC, unix.TIMER_ABSTIME,
			uintptr(unsafe.Pointer(&t)), 0, 0, 0)
		if errno != unix.EINTR {
			return
		}
	}
}

// burn spends a few microseconds in user space.
//
//go:nosplit
func burn() {
	x := uint64(1)
	for range 5000 {
		x = x*6364136223846793005 + 1
	}
	runtime.KeepAlive(x)
}
