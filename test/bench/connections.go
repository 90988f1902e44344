package main

import (
	"context"
	"errors"
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// connections replaces some pods of a full node with Redis, and compares the agent's memory before and after they get
// 100,000 connections with a request on each.
func (b *bench) connections(ctx context.Context) ([]result, error) {
	// Redis takes 10,000 clients.
	const servers, each = 11, 9100
	names, err := b.cluster.Kubectl(ctx, "get", "pods", "--output=name")
	if err != nil {
		return nil, err
	}
	replicas := strings.Fields(names)[1:]
	if _, err := b.cluster.Kubectl(ctx, append([]string{"delete"}, replicas[:servers]...)...); err != nil {
		return nil, err
	}
	manifests := make([]*corev1.Pod, servers)
	for i := range manifests {
		manifests[i] = b.namedServer(fmt.Sprint("redis-", i))
		manifests[i].Spec.Containers[0].Resources = corev1.ResourceRequirements{}
	}
	pods, err := b.node.Start(ctx, manifests...)
	if err != nil {
		return nil, err
	}
	before, beforeErr := agentMemory()
	for _, pod := range pods {
		// A process may have too few files for all the connections.
		stop, err := cluster.Hold(ctx, net.JoinHostPort(pod.Status.PodIP, "6379"), each)
		if err != nil {
			return nil, err
		}
		defer stop()
	}
	after, afterErr := agentMemory()
	all, err := b.podSeries(ctx)
	if timed := all.sum("headroom_pod_requests_per_second"); timed == 0 {
		err = errors.Join(err, errors.New("no request was timed"))
	}
	return []result{{
		"footprint", "RSS and BPF maps, 250 pods, with 100,000 connections", before.Mi(), after.Mi(), "<= 1.1x",
		float64(after) <= 1.1*float64(before),
	}}, errors.Join(beforeErr, afterErr, err)
}

// agentMemory adds what the kernel holds for the agent's BPF maps to its peak RSS over some seconds.
func agentMemory() (api.Bytes, error) {
	c, costErr := processCost("headroom-agent", 15*time.Second)
	agent, err := process("headroom-agent")
	files, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fdinfo/*", agent.PID))
	for _, file := range files {
		info, _ := os.ReadFile(file)
		var locked api.Bytes
		if _, rest, isBPF := strings.Cut(string(info), "memlock:"); isBPF {
			_, _ = fmt.Sscan(rest, &locked)
		}
		c.rss += locked
	}
	return c.rss, errors.Join(costErr, err)
}
