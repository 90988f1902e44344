package main

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/test/cluster"
)

// pair is a service beside batch work.
type pair struct {
	service *cluster.Pod
	// client has the latencies. It is the service itself, a pod among services, or no pod.
	client *cluster.Pod
	// services and batches are the pods that get those classes. batch is the first of the batches.
	services, batches []*cluster.Pod
	batch             *cluster.Pod
	others            []*cluster.Pod
	jobs              []string
	threads           int
	stopClient        func()
}

// load is one batch program in one pod.
type load struct {
	pod *cluster.Pod
	job string
	// number is the job's place in the pod's list.
	number  int
	threads int
}

func (l load) lent() bool { return l.pod.Name == "borrower" }

func (l load) String() string {
	if l.lent() {
		return l.job + " at its limit"
	}
	return l.job
}

func (l load) resume(ctx context.Context) error {
	if l.job == spinners {
		return l.pod.Spin(ctx, l.threads)
	}
	return l.pod.Resume(ctx, l.number)
}

func (l load) pause(ctx context.Context) error {
	if l.job == spinners {
		return l.pod.Spin(ctx, 0)
	}
	return l.pod.Pause(ctx)
}

func (p pair) loads() (all []load) {
	for number, job := range p.jobs {
		for _, pod := range p.batches {
			all = append(all, load{pod, job, number, p.threads})
		}
	}
	return all
}

// resume and pause are for a pair with one load.
func (p pair) resume(ctx context.Context) error { return p.loads()[0].resume(ctx) }
func (p pair) pause(ctx context.Context) error  { return p.loads()[0].pause(ctx) }

// start runs the service with its client, and batch pods that are paused.
func (b *bench) start(ctx context.Context, place placement) (pair, error) {
	manifests := []*corev1.Pod{b.serviceManifest(place)}
	if place.ordinary {
		manifests = append(manifests, b.batchManifest(place, false))
	}
	if place.lent {
		manifests = append(manifests, b.batchManifest(place, true))
	}
	marked := len(manifests)
	if place.shipper {
		args := []string{fmt.Sprint("-ship=", 40_000*b.scale)}
		manifests = append(manifests, cluster.Workload{Name: "shipper", Request: "50m", Args: args}.Manifest(b.node))
	}
	pods, err := b.node.Start(ctx, manifests...)
	if err != nil {
		return pair{}, err
	}
	p := pair{
		service: pods[0], client: pods[0], services: []*cluster.Pod{pods[0]},
		batch: pods[1], batches: pods[1:marked], others: pods[marked:],
		jobs: place.jobs, threads: 4 * b.scale, stopClient: func() {},
	}
	for _, pod := range pods {
		if err := pod.AwaitListening(ctx); err != nil {
			return p, err
		}
	}
	if err := b.startClient(ctx, place, &p); err != nil {
		return p, err
	}
	_, err = p.requestsUntil(ctx, time.Now())
	return p, err
}

func (b *bench) startClient(ctx context.Context, place placement, p *pair) error {
	switch {
	case !place.hasRealServer() || place.client == inService:
		return nil
	case place.client == inCaller:
		callers, err := b.node.Start(ctx, b.callerManifest(place, p.service))
		if err == nil {
			p.client = callers[0]
			p.services = append(p.services, p.client)
		}
		return err
	}
	// The lab's /run is in memory.
	logs, err := os.MkdirTemp("/run", "client")
	if err != nil {
		return err
	}
	args := append(b.clientArgs(place), "-fifo", "-host="+p.service.Status.PodIP, "-logs="+logs)
	p.client, p.stopClient, err = cluster.StartOutside(ctx, args...)
	return err
}

func (p pair) stop(ctx context.Context) error {
	p.stopClient()
	args := []string{"delete", "pod"}
	for _, pod := range slices.Concat(p.services, p.batches, p.others) {
		args = append(args, pod.Name)
	}
	_, err := cluster.Run(ctx, "kubectl", args...)
	return err
}

// requestsUntil waits until the service has answered a request that was due after a moment.
func (p pair) requestsUntil(ctx context.Context, moment time.Time) ([]cluster.Request, error) {
	var requests []cluster.Request
	err := cluster.Await(ctx, func() error {
		served, err := p.client.Requests(ctx)
		requests = append(requests, served...)
		if err == nil && !slices.ContainsFunc(served, func(r cluster.Request) bool { return r.Planned.After(moment) }) {
			return errors.New("the service has not caught up with its requests")
		}
		return err
	})
	return requests, err
}
