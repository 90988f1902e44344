package main

import (
	"cmp"
	"context"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// volumeRate is the bytes a second to which QEMU throttles the guest's second disk.
const volumeRate = 50 << 20

// diskCase is a service and a batch pod on the guest's throttled disk.
type diskCase struct {
	name, kind string
	// service holds the workload's arguments. It is empty where batch work is alone.
	service []string
	bound   time.Duration
}

func diskCases() []diskCase {
	syncs := []string{"-sync=" + cluster.VolumeFolder, "-rate=40"}
	syncsApart := []string{"-sync=" + cluster.MappedFolder, "-rate=40"}
	postgres := []string{
		"-server=postgres", "-client=postgres", "-data=" + cluster.VolumeFolder, "-scale=1", "-rate=15", "-jobs=2",
	}
	return []diskCase{
		{"disk-direct", "direct", syncs, 20 * time.Millisecond},
		{"disk-buffered", "buffered", syncs, 100 * time.Millisecond},
		{"disk-buffered-apart", "buffered", syncsApart, 100 * time.Millisecond},
		{"disk-read", "read", syncs, 20 * time.Millisecond},
		{"disk-postgres", "buffered", postgres, 100 * time.Millisecond},
		{name: "disk-alone", kind: "direct"},
	}
}

func (b *bench) disk(ctx context.Context, c diskCase) (results []result, err error) {
	guest, err := b.cluster.Node(ctx, "guest")
	if err != nil {
		return nil, fmt.Errorf("%s needs the lab's guest: %w", c.name, err)
	}
	if err := cmp.Or(b.admitAgent(ctx, guest), b.install(ctx)); err != nil {
		return nil, err
	}
	idle := cluster.Workload{Name: "flood", Class: api.ClassBatch, Args: []string{"-spin=0"}}
	manifests := []*corev1.Pod{cluster.MountVolume(idle.Manifest(guest))}
	if c.service != nil {
		spec := cluster.Workload{Name: "service", Class: api.ClassLatency, Request: "500m", Args: c.service}
		service := spec.Manifest(guest)
		cluster.MountPrograms(cluster.MountVolume(service))
		manifests = append(manifests, service)
	}
	pods, err := guest.Start(ctx, manifests...)
	if err != nil {
		return nil, err
	}
	defer func() {
		for _, pod := range pods {
			err = cmp.Or(err, pod.Delete(ctx))
		}
	}()
	for _, pod := range pods {
		// PostgreSQL takes minutes to set itself up on an emulated CPU.
		listening := func() error { return pod.AwaitListening(ctx) }
		if err := cluster.AwaitWithin(ctx, 10*time.Minute, listening); err != nil {
			return nil, err
		}
	}
	batch := pods[0]
	if err := batch.WriteInput(ctx, cluster.VolumeFolder); err != nil {
		return nil, err
	}
	flood := floodCase{
		name: c.name, node: guest, batch: batch, kind: c.kind, target: cluster.VolumeFolder, moved: batch.DiskBytes,
		capacity: volumeRate, leastShare: 0.95, bound: c.bound,
	}
	if c.service != nil {
		flood.service = pods[1]
		flood.leastShare = 0.5
	}
	if c.kind == "buffered" {
		flood.byHand = []int{25, 38}
	}
	return b.flood(ctx, flood)
}
