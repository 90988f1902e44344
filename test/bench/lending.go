package main

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/utils/cpuset"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/topology"
)

const (
	// A node is 16 machines of 10 CPUs each, on 40% of their summed size.
	traceMachines, machineCPUs, traceCPUs = 16, 10, 64
	// Samples are 5 minutes apart. Lending is judged from the 24th on, each time for the next hour.
	traceStep, traceWarmUp, traceHour = 5 * time.Minute, 24, 12
)

// lending replays public traces through the agent's own policies.
func lending(context.Context) (results []result, err error) {
	data := os.Getenv("HEADROOM_TEST_DATA")
	if data == "" {
		progress("SKIPPED: lending, since HEADROOM_TEST_DATA is not set")
		return nil, nil
	}
	days := []struct{ file, role string }{
		{"planetlab-20110303.csv", "tuning day"},
		{"planetlab-20110306.csv", "held-out day"},
	}
	for _, day := range days {
		nodes, err := readTrace(filepath.Join(data, "traces", day.file))
		if err != nil {
			return nil, err
		}
		for _, rule := range []api.LendingRule{api.LendByUsage, api.LendByPeak} {
			share, violations := replay(nodes, rule)
			r := result{
				name:     "lending",
				figure:   fmt.Sprintf("lent / oracle, at violations: %s, %s", rule, day.role),
				measured: fmt.Sprintf("%.3f at %.2f%%", share, violations),
			}
			if rule == api.LendByPeak {
				r.target = ">= 0.72 at <= 1%"
				r.met = share >= 0.72 && violations <= 1
			}
			results = append(results, r)
		}
	}
	return results, nil
}

// readRows returns each machine's percentages.
func readRows(path string) (rows [][]api.Percent, err error) {
	f, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	records, err := csv.NewReader(f).ReadAll()
	if err := errors.Join(err, f.Close()); err != nil {
		return nil, err
	}
	for _, record := range records {
		row := make([]api.Percent, len(record))
		for i, cell := range record {
			percent, err := strconv.ParseFloat(cell, 64)
			if err != nil {
				return nil, err
			}
			row[i] = api.Percent(percent)
		}
		rows = append(rows, row)
	}
	return rows, nil
}

// readTrace returns each node's load.
func readTrace(path string) (nodes [][]api.Millicores, err error) {
	rows, err := readRows(path)
	for ; len(rows) >= traceMachines; rows = rows[traceMachines:] {
		load := make([]api.Millicores, len(rows[0]))
		for _, row := range rows[:traceMachines] {
			for i, percent := range row {
				load[i] += percent.Of(1000 * machineCPUs)
			}
		}
		nodes = append(nodes, load)
	}
	return nodes, err
}

// replay returns what was offered as a share of the oracle's, and the percentage of violations.
func replay(nodes [][]api.Millicores, rule api.LendingRule) (share, violations float64) {
	settings := api.DefaultSettings()
	settings.Lending.CPU.Rule = rule
	cpus, _ := cpuset.Parse(fmt.Sprintf("0-%d", traceCPUs-1))
	node := metrics.Snapshot{
		Full:           true,
		Topology:       topology.Topology{CPUs: cpus},
		MemoryCapacity: metrics.Some[api.Bytes](1 << 30),
		MemoryScopes:   []metrics.MemoryScope{{Size: 1 << 30}},
	}
	capacity := node.Topology.Capacity()
	var lent, oracle api.Millicores
	var violated, decisions float64
	for _, load := range nodes {
		engine := qos.New(qos.Start{})
		var decision *qos.Decision
		for i := 0; i+traceHour <= len(load); i++ {
			// The offer is read before the policies see any of the hour that it is for.
			if i >= traceWarmUp {
				offered := decision.Offer.Amount.CPU
				peak := slices.Max(load[i : i+traceHour])
				lent += offered
				oracle += max(0, capacity-peak)
				decisions++
				if offered > 0 && offered+peak > capacity {
					violated++
				}
			}
			for at := time.Duration(0); at < traceStep; at += 15 * time.Second {
				s := node
				s.Time = time.Unix(0, 0).Add(time.Duration(i)*traceStep + at)
				s.Node.CPU = metrics.Some(load[i])
				decision = engine.Decide(&s, settings)
			}
		}
	}
	return float64(lent / oracle), 100 * violated / decisions
}

// newNode times an agent with no history, from its DaemonSet being let onto the node to its first offer.
func (b *bench) newNode(ctx context.Context) ([]result, error) {
	if err := b.install(ctx); err != nil {
		return nil, err
	}
	if err := os.Remove("/var/lib/headroom/peaks.json"); err != nil && !errors.Is(err, fs.ErrNotExist) {
		return nil, err
	}
	start := time.Now()
	err := inTurn(func() error { return b.startAgent(ctx, "") }, func() error {
		return cluster.Await(ctx, func() error {
			node, err := cluster.Get[corev1.Node](ctx, b.cluster, "/api/v1/nodes/host")
			lendsNone := func(name corev1.ResourceName) bool { return node.Status.Allocatable.Name(name, "").IsZero() }
			if err == nil && (lendsNone(api.BatchCPU) || lendsNone(api.BatchMemory)) {
				err = errors.New("the node lends nothing")
			}
			return err
		})
	})
	if err != nil {
		return nil, err
	}
	took := time.Since(start).Round(time.Second)
	results := []result{{"newnode", "start to first offer", "", took.String(), "<= 2m", took <= 2*time.Minute}}
	return results, b.stopAgent(ctx)
}
