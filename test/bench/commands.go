package main

import (
	"bytes"
	"cmp"
	"context"
	"fmt"
	"net/http/httptest"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"time"

	"github.com/prometheus/procfs"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/fleet"
)

const fewPods, manyPods = 20_000, 200_000

type commandCost struct {
	took time.Duration
	peak api.Bytes
}

// commands times each command that reads the whole cluster, against a stand-in for its API server.
func commands(ctx context.Context) (results []result, err error) {
	lines := []string{
		"top pods -A", "top pods -A --sort-by=cpu -o=json", "top pods -A -o=yaml", "top nodes", "status", "savings",
		"report", "doctor", "usage", "explain pod team-0/waiting",
	}
	few, err := timeCommands(ctx, fewPods, lines)
	if err != nil {
		return nil, err
	}
	many, err := timeCommands(ctx, manyPods, lines)
	for i, large := range many {
		ratio := large.took.Seconds() / few[i].took.Seconds()
		results = append(results, result{
			"commands", lines[i] + ", at 20,000 pods and at 200,000",
			fmt.Sprintf("%.2f s, %s", few[i].took.Seconds(), few[i].peak.Mi()),
			fmt.Sprintf("%.1f s, %s, %.1fx", large.took.Seconds(), large.peak.Mi(), ratio),
			"<= 1Gi and 12x", large.peak <= 1<<30 && ratio <= 12,
		})
	}
	return results, err
}

func timeCommands(ctx context.Context, pods int, lines []string) (costs []commandCost, err error) {
	pages, err := fleet.Canned(pods)
	if err != nil {
		return nil, err
	}
	server := httptest.NewServer(pages)
	defer server.Close()
	kubeconfig := filepath.Join(os.Getenv("HEADROOM_LAB"), "canned.kubeconfig")
	const format = "{apiVersion: v1, kind: Config, current-context: c, contexts: [{name: c, context: {cluster: c}}], " +
		"clusters: [{name: c, cluster: {server: %q}}]}"
	if err := os.WriteFile(kubeconfig, fmt.Appendf(nil, format, server.URL), 0o600); err != nil {
		return nil, err
	}
	for _, line := range lines {
		cost, err := timeCommand(ctx, append(strings.Fields(line), "--kubeconfig="+kubeconfig))
		if err != nil {
			return nil, fmt.Errorf("%s: %w", line, err)
		}
		progress("commands: %s at %d pods: %v, %s", line, pods, cost.took, cost.peak.Mi())
		costs = append(costs, cost)
	}
	return costs, nil
}

// timeCommand gives the median time of three runs, and their highest peak.
func timeCommand(ctx context.Context, args []string) (cost commandCost, err error) {
	var times []time.Duration
	for range 3 {
		cmd := exec.CommandContext(ctx, "headroom", args...)
		var stderr bytes.Buffer
		cmd.Stderr = &stderr
		run, err := runMeasured(cmd)
		if err != nil {
			return cost, fmt.Errorf("%w: %.500s", err, stderr.String())
		}
		times = append(times, run.took)
		cost.peak = max(cost.peak, run.peak)
	}
	cost.took = medianOf(times)
	return cost, nil
}

// runMeasured polls for the peak, since the figure that wait gives includes that of the process which forked it.
func runMeasured(cmd *exec.Cmd) (cost commandCost, err error) {
	began := time.Now()
	if err := cmd.Start(); err != nil {
		return cost, err
	}
	process, err := procfs.NewProc(cmd.Process.Pid)
	ended := make(chan error)
	go func() { ended <- cmd.Wait() }()
	for tick := time.Tick(2 * time.Millisecond); ; {
		select {
		case waitErr := <-ended:
			cost.took = time.Since(began)
			return cost, cmp.Or(waitErr, err)
		case <-tick:
			status, _ := process.NewStatus()
			cost.peak = max(cost.peak, api.Bytes(status.VmHWM))
		}
	}
}
