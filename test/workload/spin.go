package main

import (
	"log"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"golang.org/x/sys/unix"
)

const anyCPU = -1

// spinners is a set of threads that use all the CPU they get.
type spinners struct {
	mu    sync.Mutex
	stops []*atomic.Bool
}

// resize binds the threads that it adds to cpu.
func (s *spinners) resize(threads, cpu int) {
	s.mu.Lock()
	defer s.mu.Unlock()
	for len(s.stops) > threads {
		s.stops[0].Store(true)
		s.stops = s.stops[1:]
	}
	for len(s.stops) < threads {
		stop := new(atomic.Bool)
		s.stops = append(s.stops, stop)
		go func() {
			runtime.LockOSThread()
			if cpu != anyCPU {
				var set unix.CPUSet
				set.Set(cpu)
				if err := unix.SchedSetaffinity(0, &set); err != nil {
					log.Fatal(err)
				}
			}
			spinUntil(stop)
		}()
	}
}

//go:nosplit
func spinUntil(stop *atomic.Bool) {
	entersyscall()
	for !stop.Load() {
		burn()
	}
	exitsyscall()
}

// pulse spins on every CPU for a moment.
func pulse(span time.Duration) {
	end := clock(unix.CLOCK_MONOTONIC) + int64(span)
	var threads sync.WaitGroup
	for range runtime.NumCPU() {
		threads.Go(func() {
			for clock(unix.CLOCK_MONOTONIC) < end {
				burn()
			}
		})
	}
	threads.Wait()
}
