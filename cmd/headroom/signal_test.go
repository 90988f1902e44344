package main

import (
	"bytes"
	"context"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"
	"time"
)

// argumentsKey makes the test's program run as the command.
const argumentsKey = "HEADROOM_TEST_ARGUMENTS"

func TestASignalEndsACommandThatWaitsForInput(t *testing.T) {
	if arguments, isChild := os.LookupEnv(argumentsKey); isChild {
		os.Args = strings.Fields("headroom " + arguments)
		main()
		return
	}
	for _, arguments := range []string{
		"convert", "config validate -", "config import -", "config show -f /dev/stdin",
		"status --kubeconfig /dev/stdin",
	} {
		for _, signal := range []syscall.Signal{syscall.SIGINT, syscall.SIGTERM} {
			t.Run(arguments+", "+signal.String(), func(t *testing.T) { interrupt(t, arguments, signal) })
		}
	}
}

func interrupt(t *testing.T, arguments string, signal os.Signal) {
	ctx, cancel := context.WithTimeout(t.Context(), 20*time.Second)
	defer cancel()
	child := exec.CommandContext(ctx, os.Args[0], "-test.run=^TestASignalEndsACommandThatWaitsForInput$")
	child.Env = append(os.Environ(), argumentsKey+"="+arguments)
	var output bytes.Buffer
	child.Stdout = &output
	child.Stderr = &output
	input, err := child.StdinPipe()
	if err != nil {
		t.Fatal(err)
	}
	if err := child.Start(); err != nil {
		t.Fatal(err)
	}
	// This is more than a pipe holds, so the command is reading when the write returns.
	if _, err := input.Write(bytes.Repeat([]byte("\n"), 1<<20+1)); err != nil {
		t.Error(err)
	}
	if err := child.Process.Signal(signal); err != nil {
		t.Error(err)
	}
	if err := child.Wait(); err == nil || output.String() != "Error: interrupted\n" {
		t.Errorf("it ended with %v and %q", err, output.String())
	}
}
