package main

import (
	"log"
	"runtime"
	"syscall"
	"unsafe"

	"golang.org/x/sys/unix"
)

// startStorm has pairs of threads on each CPU wake each other through pipes, for ever.
func startStorm(pairs int) error {
	for i := range pairs * runtime.NumCPU() {
		var there, back [2]int
		for _, pipe := range [][]int{there[:], back[:]} {
			if err := unix.Pipe(pipe); err != nil {
				return err
			}
		}
		if _, err := unix.Write(there[1], []byte{0}); err != nil {
			return err
		}
		for _, ends := range [][2]int{{there[0], back[1]}, {back[0], there[1]}} {
			go func() {
				runtime.LockOSThread()
				var set unix.CPUSet
				set.Set(i % runtime.NumCPU())
				if err := unix.SchedSetaffinity(0, &set); err != nil {
					log.Fatal(err)
				}
				pass(uintptr(ends[0]), uintptr(ends[1]), new(byte))
			}()
		}
	}
	return nil
}

//go:nosplit
func pass(from, to uintptr, token *byte) {
	entersyscall()
	for {
		_, _, _ = syscall.RawSyscall(unix.SYS_READ, from, uintptr(unsafe.Pointer(token)), 1)
		_, _, _ = syscall.RawSyscall(unix.SYS_WRITE, to, uintptr(unsafe.Pointer(token)), 1)
	}
}
