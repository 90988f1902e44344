package main

import (
	"errors"
	"math/rand/v2"
	"runtime"
	"sync/atomic"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const (
	requestsPerSecond = 500
	longestLag        = 5 * time.Millisecond
	// serviceSocket is the service's end, as its first extra file.
	serviceSocket = 3
)

// call is a system call that Go's scheduler does not hear of, so that no other thread wakes for it.
func call(number uintptr, fd int, data *byte) error {
	for {
		_, _, errno := syscall.RawSyscall(number, uintptr(fd), uintptr(unsafe.Pointer(data)), 1)
		if errno == 0 {
			return nil
		}
		if errno != unix.EINTR {
			return errno
		}
	}
}

// echo is the service. A request takes it about 200 µs of CPU time.
func echo() error {
	runtime.LockOSThread()
	var request byte
	for {
		err := call(unix.SYS_READ, serviceSocket, &request)
		work(200 * time.Microsecond)
		if err := errors.Join(err, call(unix.SYS_WRITE, serviceSocket, &request)); err != nil {
			return err
		}
	}
}

func work(amount time.Duration) {
	used := func() time.Duration {
		var t unix.Timespec
		_, _, _ = syscall.RawSyscall(
			unix.SYS_CLOCK_GETTIME, unix.CLOCK_THREAD_CPUTIME_ID, uintptr(unsafe.Pointer(&t)), 0)
		return time.Duration(t.Nano())
	}
	for end := used() + amount; used() < end; {
		burn(200)
	}
}

func burn(steps int) {
	var sum atomic.Int64
	for range steps {
		sum.Add(1)
	}
}

func spin() {
	for {
		burn(1 << 30)
	}
}

// keepHouse is a daemon that runs for 2 ms, fifteen times a second.
func keepHouse() {
	runtime.LockOSThread()
	for {
		time.Sleep(rand.N(2 * time.Second / 15))
		work(2 * time.Millisecond)
	}
}

// ask is the open-loop client. Each latency counts from the planned arrival.
// Nothing in this machine can delay the client, so if it sends late, the whole machine has stalled.
func (n *node) ask(span time.Duration, seed uint64) (latencies []time.Duration, stalled bool, err error) {
	random := rand.New(rand.NewPCG(seed, 0))
	gap := func() time.Duration {
		return time.Duration(random.ExpFloat64() * float64(time.Second) / requestsPerSecond)
	}
	var planned []time.Duration
	for at := gap(); at < span; at += gap() {
		planned = append(planned, at)
	}
	latencies = make([]time.Duration, 0, len(planned))
	replies := unix.PollFd{Fd: int32(n.socket), Events: unix.POLLIN}
	var data byte
	start := time.Now()
	for sent := 0; len(latencies) < len(planned) && err == nil; {
		wait := time.Second
		if sent < len(planned) {
			wait = planned[sent] - time.Since(start)
		}
		if wait <= 0 {
			stalled = stalled || wait < -longestLag
			err = call(unix.SYS_WRITE, n.socket, &data)
			sent++
			continue
		}
		timeout := unix.NsecToTimespec(int64(wait))
		ready, _, errno := syscall.RawSyscall6(
			unix.SYS_PPOLL, uintptr(unsafe.Pointer(&replies)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
		if errno == 0 && ready > 0 {
			err = call(unix.SYS_READ, n.socket, &data)
			latencies = append(latencies, time.Since(start)-planned[len(latencies)])
		}
	}
	return latencies, stalled, err
}
