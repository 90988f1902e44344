package main

import (
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"runtime"
	"syscall"
	"time"
)

// startForking starts two chains of processes for each CPU. In each, a process starts the next and exits,
// so a list of the pod's threads is out of date at once.
func startForking(seconds int) error {
	// This is the container's first process, so it gets the orphans. The kernel now reaps them.
	signal.Ignore(syscall.SIGCHLD)
	for range 2 * runtime.NumCPU() {
		if err := startCopy(time.Now().Add(time.Duration(seconds) * time.Second)); err != nil {
			return err
		}
	}
	return nil
}

func forkUntil(end time.Time) {
	if time.Now().Before(end) {
		_ = startCopy(end)
	}
}

func startCopy(end time.Time) error {
	return exec.Command(os.Args[0], fmt.Sprint("-fork-until=", end.Unix())).Start()
}
