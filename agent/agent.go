// Package agent is the node agent: one loop, and its edges to Kubernetes, the
// container runtime, the disk and Prometheus.
package agent

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net"
	"sync"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/cgroup"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/resctrl"
)

// Options is how the agent was started.
type Options struct {
	NodeName string
	// PodUID is the agent's own pod, if it runs in one.
	PodUID types.UID
	API    *rest.Config
	// Namespace holds the ConfigMap, which ConfigFile replaces if it is set.
	Namespace, ConfigFile string
	StateDir              string
	// RecordsListen is empty if the records are not served.
	Listen, RecordsListen string
	NRISocket             string
	CgroupMount           string
	// Kubepods overrides the search for the parent of all pods.
	Kubepods cgroup.Path
	Host     metrics.Host
	// DriverRoot is the node's root folder, in which the GPU driver is looked for, and NVMLHelper the program that loads it.
	DriverRoot, NVMLHelper  string
	CDIDir, DevicePluginDir string
	Log                     *slog.Logger
}

type agent struct {
	Options
	store     *store
	cluster   *cluster
	config    *configSource
	records   *recorder
	nri       *nriPlugin
	telemetry *telemetry
	actor     *actor
	lender    *lender
	pinner    *pinner
	rdt       rdtWorker
	gpus      gpuWorker
	topology  *topologyPublisher
	// wake asks for a pass ahead of the next full one.
	wake chan struct{}
	// latest is the last full pass's report; the channels carry each one.
	latest                     atomic.Pointer[report]
	archive, publish, describe chan *report
}

// Run serves until ctx ends, and then applies the policies' parting plan.
func Run(ctx context.Context, o Options) error {
	a := &agent{Options: o, wake: make(chan struct{}, 1), archive: make(chan *report, 60), publish: make(chan *report, 1), describe: make(chan *report, 1)}
	var err error
	if a.store, err = openStore(o.StateDir, o.Host.Proc, o.Log); err != nil {
		return err
	}
	defer a.store.close()
	kube, err := newKube(o.API, o.NodeName)
	if err != nil {
		return err
	}
	defer kube.close()
	if a.config, err = newConfigSource(o, a.store, kube.events, a.poke); err != nil {
		return err
	}
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", o.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	var recordsListener net.Listener
	if o.RecordsListen != "" {
		if recordsListener, err = listenOnLoopback(ctx, o.RecordsListen); err != nil {
			return errors.Join(fmt.Errorf("--records-listen: %w", err), listener.Close())
		}
	}
	a.telemetry = newTelemetry(&a.latest)
	a.cluster = newCluster(kube, o, a.poke)
	a.records = newRecorder(o.Log, kube.events, a.store, a.telemetry, a.config.currentRevision)
	a.pinner = &pinner{pods: a.cluster.pods, near: a.gpus.near, save: a.store.savePins, pins: fromStored(a.store.loadPins())}
	a.topology = &topologyPublisher{object: ownObject{kube: kube, kind: "NodeTopology", resource: "nodetopologies"}, cluster: a.cluster, host: o.Host}
	a.nri = &nriPlugin{socket: o.NRISocket, log: o.Log, started: a.cluster.started, pods: a.cluster.pods, pins: a.pinner.forStart, records: a.records, wake: a.poke}
	a.actor = newActor(kube, a.records)
	a.lender = newLender(kube, a.cluster, a.records)
	archive := newArchive(a.store)
	publisher := &publisher{
		object: ownObject{kube: kube, kind: "NodeMetric", resource: "nodemetrics"}, cluster: a.cluster, archive: archive,
		io: metrics.NewIOSampler(o.Host), published: a.telemetry.published, log: o.Log,
	}

	// The edges outlive the loop, to record what it does last.
	outer := ctx
	ctx, stop := context.WithCancel(context.WithoutCancel(outer))
	var edges sync.WaitGroup
	defer edges.Wait()
	defer stop()
	edges.Go(func() { serve(ctx, listener, a.telemetry.handler(), o.Log) })
	if recordsListener != nil {
		edges.Go(func() { serve(ctx, recordsListener, decisions.Handler(o.StateDir), o.Log) })
	}
	edges.Go(func() { a.cluster.run(ctx) })
	edges.Go(func() { a.config.run(ctx, kube, a.cluster.behind) })
	edges.Go(func() { a.records.run(ctx) })
	edges.Go(func() { a.actor.evict(ctx) })
	edges.Go(func() { a.lender.run(ctx) })
	edges.Go(func() { archive.run(ctx, a.archive) })
	edges.Go(func() { publisher.run(ctx, a.publish) })

	var node charge
	if err = a.awaitNode(outer, &node); node.lock != nil {
		defer func() { _ = node.lock.Close() }()
	}
	if outer.Err() != nil {
		return nil
	} else if err != nil {
		return err
	}
	layout, writer := node.layout, node.writer
	sampler, err := metrics.NewSampler(o.Host, layout)
	if err != nil {
		return err
	}
	a.nri.layout, a.nri.writer = layout, writer
	a.startHardware(ctx, layout, &edges)
	// It is not waited for: the kernel can keep it.
	go a.actor.reclaim(ctx, layout)
	var plugin sync.WaitGroup
	plugin.Go(func() { a.nri.run(outer) })
	a.loop(outer, sampler, writer)
	plugin.Wait()
	if last := a.nri.decision.Load(); last != nil {
		records, _ := writer.Apply(last.Parting(time.Now()))
		a.records.add(records)
	}
	return nil
}

func (a *agent) poke() { offer(a.wake, struct{}{}) }

// offer sends without waiting, and reports whether there was room.
func offer[T struct{} | *report | cgroup.Record | []qos.Reclaim | qos.Eviction | qos.Outcome | *resctrl.Plan](to chan<- T, value T) bool {
	select {
	case to <- value:
		return true
	default:
		return false
	}
}
