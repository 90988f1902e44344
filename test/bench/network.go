package main

import (
	"cmp"
	"context"
	"os"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// linkCase is Redis, with a client on the far host, beside iperf3.
type linkCase struct {
	name, kind string
	// megabits is the link's rate. If halved is set, it starts at twice that.
	megabits          int
	halved, noService bool
	window            time.Duration
}

func linkCases() []linkCase {
	return []linkCase{
		{name: "network-out", kind: "iperf-send", megabits: 200},
		{name: "network-in", kind: "iperf-receive", megabits: 200},
		{name: "network-out-50", kind: "iperf-send", megabits: 50},
		{name: "network-in-50", kind: "iperf-receive", megabits: 50},
		{name: "network-out-halved", kind: "iperf-send", megabits: 100, halved: true},
		{name: "network-in-halved", kind: "iperf-receive", megabits: 100, halved: true},
		{name: "network-alone", kind: "iperf-send", megabits: 200, noService: true},
	}
}

// longLinkCase outlasts a budget's hold, so it includes the agent's search for more room.
func longLinkCase() linkCase {
	return linkCase{name: "network-long", kind: "iperf-send", megabits: 200, window: 6 * time.Minute}
}

func (b *bench) network(ctx context.Context, c linkCase) (results []result, err error) {
	manifest := cluster.Workload{Name: "iperf", Class: api.ClassBatch, Args: []string{"-spin=0"}}.Manifest(b.node)
	cluster.MountPrograms(manifest)
	if err := cmp.Or(b.install(ctx), b.startAgent(ctx, "mode: observe")); err != nil {
		return nil, err
	}
	pods, err := b.node.Start(ctx, manifest)
	if err != nil {
		return nil, err
	}
	batch := pods[0]
	defer func() { err = cmp.Or(err, batch.Delete(ctx), b.stopAgent(ctx)) }()
	stopServer, err := startIperfServer()
	if err != nil {
		return nil, err
	}
	defer stopServer()

	setRate := func(megabits int) func() error {
		return func() error { return cluster.SetLinkRate(ctx, megabits) }
	}
	flood := floodCase{
		name: c.name, node: b.node, batch: batch, kind: c.kind, target: cluster.FarAddress, moved: batch.Moved,
		capacity: float64(c.megabits) * 1e6 / 8, leastShare: 0.7, bound: 4 * time.Millisecond,
		before: setRate(c.megabits), window: c.window,
	}
	if c.halved {
		flood.before = setRate(2 * c.megabits)
		flood.midRun = setRate(c.megabits)
	}
	if err := cmp.Or(flood.before(), batch.AwaitListening(ctx)); err != nil {
		return nil, err
	}
	if c.noService {
		flood.leastShare = 0.95
		flood.moved = farReceived
		return b.flood(ctx, flood)
	}
	return b.floodBesideRedis(ctx, flood)
}

func (b *bench) floodBesideRedis(ctx context.Context, flood floodCase) (results []result, err error) {
	manifest := cluster.Workload{
		Name: "redis", Class: api.ClassLatency, Request: "500m", Args: []string{"-server=redis"},
	}.Manifest(b.node)
	cluster.MountPrograms(manifest)
	pods, err := b.node.Start(ctx, manifest)
	if err != nil {
		return nil, err
	}
	defer func() { err = cmp.Or(err, pods[0].Delete(ctx)) }()
	client, stopClient, err := cluster.StartFar(ctx, "-client=redis", "-host="+pods[0].Status.PodIP, "-rate=400")
	if err != nil {
		return nil, err
	}
	defer stopClient()
	flood.service = client
	return b.flood(ctx, flood)
}

// startIperfServer runs Debian's iperf3 with the C library that it came with.
func startIperfServer() (stop func(), err error) {
	root := os.Getenv("HEADROOM_SERVERS")
	const libraries = "/lib/x86_64-linux-gnu"
	return cluster.RunFar(root+libraries+"/ld-linux-x86-64.so.2", "--library-path",
		root+libraries+":"+root+"/usr"+libraries, root+"/usr/bin/iperf3", "--server", "--logfile=/dev/null")
}

// farReceived is exact, where iperf3's count moves only once a second.
func farReceived(ctx context.Context) (float64, error) {
	text, err := cluster.Run(ctx, "ip", "netns", "exec", "far", "cat", "/sys/class/net/eth0/statistics/rx_bytes")
	if err != nil {
		return 0, err
	}
	return strconv.ParseFloat(strings.TrimSpace(text), 64)
}
