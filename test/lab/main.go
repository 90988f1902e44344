// Command lab runs a program inside a throwaway Kubernetes cluster: a real
// control plane, kubelet, containerd and runc, in private namespaces below the
// caller's own cgroups. docs/contribute/lab.md describes it.
//
// It runs as three processes. The first stays outside and cleans up, the second
// is process 1 of the new namespaces, and the third starts the cluster.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"os/exec"
	"os/signal"
	"syscall"
)

const usage = `usage:
  lab run [-guest] [-scheduler] [-servers] [-logs DIR] COMMAND...   start the lab, run COMMAND in it, remove the lab
  lab exec COMMAND...                                               run COMMAND in the lab that is up`

func main() {
	ctx, stop := signal.NotifyContext(context.Background(),
		syscall.SIGINT, syscall.SIGTERM, syscall.SIGHUP, syscall.SIGPIPE)
	err := dispatch(ctx, os.Args[1:])
	interrupted := ctx.Err() != nil
	stop()

	// An unwrapped ExitError is the exit status of the user's command, which has printed its own error.
	exit, bare := err.(*exec.ExitError) //nolint:errorlint // A wrapped one is the lab's failure.
	switch {
	case err == nil:
	case interrupted:
		os.Exit(130)
	case bare && exit.Exited():
		os.Exit(exit.ExitCode())
	default:
		progress("%v", err)
		os.Exit(1)
	}
}

func dispatch(ctx context.Context, args []string) error {
	if len(args) < 2 {
		return errors.New(usage)
	}
	switch args[0] {
	case "run":
		var s spec
		flags := flag.NewFlagSet("lab run", flag.ExitOnError)
		flags.BoolVar(&s.Guest, "guest", false, "add the emulated cgroup v2 node")
		flags.BoolVar(&s.Scheduler, "scheduler", false, "also build the image of the scheduler and the descheduler")
		flags.BoolVar(&s.Servers, "servers", false,
			"also install the real servers and batch programs that pods can mount")
		logs := flags.String("logs", "", "keep the cluster's logs in this `folder`")
		err := flags.Parse(args[1:])
		if err != nil || flags.NArg() == 0 {
			return errors.New(usage)
		}
		s.Command = flags.Args()
		return run(ctx, s, *logs)
	case "exec":
		return enter(args[1:])
	case stageInit:
		return runInit(args[1])
	case stageCluster:
		return runCluster(ctx, args[1])
	}
	return errors.New(usage)
}

func progress(format string, args ...any) {
	fmt.Fprintf(os.Stderr, "lab: "+format+"\n", args...)
}
