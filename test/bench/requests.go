package main

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// timedServer is a real server, with its clients and a packet capture at its interface.
type timedServer struct {
	name     string
	protocol protocol
	pod      *cluster.Pod
	callers  callers
	capture  string
}

// requests compares the agent's figures for whole minutes with the clients' counts and with tcpdump.
func (b *bench) requests(ctx context.Context) (results []result, err error) {
	ctx, stop := context.WithCancel(ctx)
	defer func() {
		stop()
		err = errors.Join(err, b.emptyNode(context.WithoutCancel(ctx)))
	}()
	// Network QoS would end the flood of the link.
	if err := errors.Join(b.install(ctx), b.startAgent(ctx, "network: {qos: {enabled: false}}")); err != nil {
		return nil, err
	}
	names := []string{"redis", "nginx", "nginx-tls", "postgres", "go"}
	manifests := []*corev1.Pod{
		b.batchManifest(placement{jobs: []string{"compile"}, batchRequest: 100}, false),
		b.namedServer("redis-pipelined"),
	}
	for _, name := range names {
		manifests = append(manifests, b.namedServer(name))
	}
	pods, err := b.node.Start(ctx, manifests...)
	if err != nil {
		return nil, err
	}
	batch, pipelined := pods[0], pods[1]
	var servers []*timedServer
	for i, name := range names {
		servers = append(servers, &timedServer{name: name, protocol: protocolOf(name), pod: pods[2+i]})
		if err := startTiming(ctx, servers[i]); err != nil {
			return nil, err
		}
	}
	conn, err := protocolOf("redis").connect(pipelined.Status.PodIP)
	if err != nil {
		return nil, err
	}
	go pipeline(ctx, conn)
	_, stopFar, err := cluster.StartFar(ctx, "-spin=0")
	if err != nil {
		return nil, err
	}
	defer stopFar()

	figures := map[string][]string{}
	met := map[string]bool{}
	for i, begin := range []func() error{
		func() error { return nil },
		func() error { return batch.Resume(ctx, 0) },
		func() error { return errors.Join(batch.Pause(ctx), batch.Flood(ctx, "send", cluster.FarAddress)) },
	} {
		if err := begin(); err != nil {
			return nil, err
		}
		// Each condition begins in the last one's final moments, or in the first of its own minute.
		from := time.Now().Add(-5 * time.Second).Truncate(time.Minute).Add(time.Minute)
		if i > 0 {
			from = time.Now().Truncate(time.Minute)
		}
		time.Sleep(time.Until(from.Add(time.Minute + 1200*time.Millisecond)))
		all, err := b.podSeries(ctx)
		for _, s := range servers {
			figure, ok, compareErr := s.compare(all, from)
			progress("%s: %s", s.name, figure)
			err = errors.Join(err, compareErr)
			figures[s.name] = append(figures[s.name], figure)
			met[s.name] = ok && (i == 0 || met[s.name])
		}
		if err != nil {
			return nil, err
		}
	}
	for _, name := range names {
		results = append(results, result{
			"requests", name + ": count, p50, p99; alone, beside compilers, beside a flood of the link", "",
			strings.Join(figures[name], "; "), "within 1%, 20%, 20%", met[name],
		})
	}
	report, err := b.node.Report(ctx)
	if err != nil {
		return nil, err
	}
	use := report.Status.Pods[pipelined.UID].Requests
	isRefused := use != nil && use.PerSecond == nil && strings.Contains(use.Reason, "not measurable")
	return append(results, result{"requests", "pipelined Redis is reported as not measurable", "",
		fmt.Sprint(isRefused), "true", isRefused}), nil
}

func (b *bench) namedServer(name string) *corev1.Pod {
	program, _, _ := strings.Cut(name, "-")
	w := cluster.Workload{Name: name, Class: api.ClassLatency, Request: "200m"}
	w.Args = []string{"-server=" + program, "-scale=1"}
	pod := w.Manifest(b.node)
	cluster.MountPrograms(pod)
	return pod
}

func startTiming(ctx context.Context, s *timedServer) error {
	const connections, pause = 8, 20 * time.Millisecond
	for range connections {
		var conn net.Conn
		if err := cluster.Await(ctx, func() (err error) {
			conn, err = s.protocol.connect(s.pod.Status.PodIP)
			return err
		}); err != nil {
			return err
		}
		go s.callers.call(ctx, s.protocol, conn, pause)
	}
	threads, err := threadsOf(s.pod)
	if err != nil {
		return err
	}
	s.capture = filepath.Join("/run", s.name+".pcap")
	tcpdump := exec.CommandContext(ctx, "nsenter", fmt.Sprintf("--net=/proc/%d/ns/net", threads[0]),
		"tcpdump", "-Z", "root", "-i", "eth0", "-s", "96", "-B", "16384", "-U", "--time-stamp-precision=nano",
		"-w", s.capture, "tcp port "+s.protocol.port)
	if err := tcpdump.Start(); err != nil {
		return err
	}
	go func() { _ = errors.Join(tcpdump.Wait(), os.Remove(s.capture)) }()
	return nil
}

// compare gives the agent's figures for a minute, as ratios.
func (s *timedServer) compare(all series, from time.Time) (figure string, ok bool, err error) {
	to := from.Add(time.Minute)
	count, callErr := s.callers.between(from, to)
	captured, err := s.captured(from, to)
	if err := errors.Join(callErr, err); err != nil {
		return "", false, err
	}
	labels := fmt.Sprintf(`{namespace="default",pod=%q,`, s.name)
	ratio := 60 * all.sum("headroom_pod_requests_per_second"+labels) / float64(count)
	figure = fmt.Sprintf("%.3fx", ratio)
	ok = math.Abs(ratio-1) <= 0.01
	for _, q := range []float64{0.5, p99} {
		want := captured[int(q*float64(len(captured)))]
		ratio := all.sum(fmt.Sprintf(`headroom_pod_request_latency_seconds%squantile="%v"`, labels, q)) / want.Seconds()
		figure += fmt.Sprintf(", %.2fx of %v", ratio, want.Round(time.Microsecond))
		ok = ok && math.Abs(ratio-1) <= 0.2
	}
	return figure, ok, nil
}

// captured returns the times from each request's last packet to its reply's first, in order.
func (s *timedServer) captured(from, to time.Time) (latencies []time.Duration, err error) {
	// The file's last packet may be cut short, which is an error.
	text, _ := exec.Command("tcpdump", "-r", s.capture, "--time-stamp-precision=nano", "-tt", "-n", "-q").Output()
	askedAt := map[string]time.Time{}
	for line := range bytes.Lines(text) {
		var seconds, nanoseconds int64
		var source, destination string
		var length int
		_, err := fmt.Sscanf(string(line), "%d.%d IP %s > %s tcp %d",
			&seconds, &nanoseconds, &source, &destination, &length)
		at := time.Unix(seconds, nanoseconds)
		client := strings.TrimSuffix(destination, ":")
		switch {
		case err != nil || length == 0 || at.Before(from) || at.After(to):
		case !strings.HasPrefix(source, s.pod.Status.PodIP+"."):
			askedAt[source] = at
		case !askedAt[client].IsZero():
			latencies = append(latencies, at.Sub(askedAt[client]))
			delete(askedAt, client)
		}
	}
	if len(latencies) == 0 {
		return nil, fmt.Errorf("%s has no request", s.capture)
	}
	slices.Sort(latencies)
	return latencies, nil
}
