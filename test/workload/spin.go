package main

import (
	"log"
	"runtime"
	"sync"
	"sync/atomic"

	"golang.org/x/sys/unix"
)

// spinners is a set of threads that use all the CPU they get.
type spinners struct {
	cpu, most int

	mu    sync.Mutex
	stops []*atomic.Bool
}

func (s *spinners) resize(threads int) {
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
			if s.cpu >= 0 {
				var set unix.CPUSet
				set.Set(s.cpu)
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
	for !stop.Load() {
		burn(5000)
	}
}
