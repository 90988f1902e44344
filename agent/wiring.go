package agent

import (
	"context"
	"fmt"
	"net"
	"net/http"
	"sync"

	"github.com/headroom-dev/headroom/agent/actions"
	"github.com/headroom-dev/headroom/agent/cluster"
	"github.com/headroom-dev/headroom/agent/config"
	"github.com/headroom-dev/headroom/agent/hardware"
	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/agent/latency"
	"github.com/headroom-dev/headroom/agent/network"
	"github.com/headroom-dev/headroom/agent/nri"
	"github.com/headroom-dev/headroom/agent/recorder"
	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/agent/requests"
	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/agent/telemetry"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/gpu"
	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/threads"
	"github.com/headroom-dev/headroom/internal/traffic"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos/pinning"
	"github.com/headroom-dev/headroom/resctrl"
)

func newAgent(o Options, store *state.Store, client *kube.Client) (*agent, error) {
	a := &agent{
		Options:        o,
		client:         client,
		store:          store,
		meter:          store.Meter(),
		latencies:      latency.NewReader(o.StandIns.Scrapes),
		trials:         requests.NewTrials(client, o.NodeName, o.Log),
		pinSaver:       state.NewPinSaver(store),
		wakeUps:        make(chan struct{}, 1),
		toNodeMetric:   make(chan *report.Report, 1),
		toNodeTopology: make(chan *report.Report, 1),
	}
	a.archive = state.NewArchive(store, a.suffered)
	var err error
	a.config, err = config.NewSource(config.Options{
		Namespace: o.Namespace, File: o.ConfigFile, Node: o.NodeName,
		Store: store, Events: client.Events, Log: o.Log, Wake: a.wake,
	})
	if err != nil {
		return nil, err
	}
	a.telemetry = telemetry.New(a.latest.Load, a.archive.Served)
	a.cluster = cluster.NewView(client, o.NodeName, o.PodUID, o.Log, a.wake)
	a.cluster.Resume(store.Pods())
	a.recorder = recorder.New(recorder.Options{
		Log: o.Log, Events: client.Events, Store: store,
		Count: a.telemetry.Recorded, Revision: a.config.Revision, IsStaying: a.cluster.IsStaying,
	})
	a.advertiser = actions.NewAdvertiser(client, a.cluster, o.Host.KubeletDir, a.recorder.Add)
	a.evictor = actions.NewEvictor(client, a.advertiser, a.recorder.Add)
	a.reclaimer = actions.NewReclaimer(a.recorder.Add)
	a.topology = report.NewTopologyPublisher(client, a.cluster.Node, o.Host)
	a.gpus = &hardware.GPUWorker{Cluster: a.cluster, Settings: a.settings, PodsGPUsRead: a.podsGPUsRead}
	a.allocator = pinning.NewAllocator(store.Pins(), pinning.Sources{
		Pods: a.cluster.Pods, GPUNodes: a.gpus.NodesOf, Changed: a.pinSaver.Submit,
	})
	return a, nil
}

func (a *agent) settings() api.Settings {
	settings, _ := a.config.Current(a.cluster.Node())
	settings.Mode = a.modeInForce(settings.Mode)
	return settings
}

// modeInForce is observe beside a koordlet, which writes the same files for the same labels.
func (a *agent) modeInForce(configured api.Mode) api.Mode {
	if a.cluster.HasKoordlet() {
		return api.ModeObserve
	}
	return configured
}

func (a *agent) podsGPUsRead() {
	a.allocator.GPUsChanged()
	a.wake()
}

// newReconciler returns a reconciler over the backends that the loop writes to. resctrl and the network have
// workers of their own.
func (o Options) newReconciler(layout cgroup.Layout, journal enforce.Journal) (*enforce.Reconciler, *realtime.Backend) {
	if layout.HasXattrs() {
		journal.Xattrs = layout
	}
	var cgroups enforce.Backend = cgroup.NewBackend(layout)
	if wrap := o.StandIns.Cgroups; wrap != nil {
		cgroups = wrap(cgroups)
	}
	priorities := realtime.NewBackend(layout, o.GuardCommand)
	return enforce.New(journal, cgroups, threads.NewBackend(layout, layout.Proc), priorities), priorities
}

func (a *agent) serveHTTP(background *workers) error {
	listen := func(ctx context.Context, address string) (net.Listener, error) {
		return new(net.ListenConfig).Listen(ctx, "tcp", address)
	}
	series := a.telemetry.Handler(a.client.MayReadPodMetrics, a.Log)
	if err := a.serve(background, listen, a.Listen, series); err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	records := http.NewServeMux()
	records.Handle("/", decisions.Handler(a.StateDir))
	records.Handle(health.Route, health.Handler(a.archive.Minutes))
	if err := a.serve(background, telemetry.ListenOnLoopback, a.RecordsListen, records); err != nil {
		return fmt.Errorf("--records-listen: %w", err)
	}
	return nil
}

func (a *agent) serve(
	background *workers, listen func(context.Context, string) (net.Listener, error),
	address string, handler http.Handler,
) error {
	if address == "" {
		return nil
	}
	if a.StandIns.Serve != nil {
		a.StandIns.Serve(address, handler)
		return nil
	}
	listener, err := listen(background.ctx, address)
	if err == nil {
		background.start(func(ctx context.Context) { telemetry.Serve(ctx, listener, handler, a.Log) })
	}
	return err
}

func (a *agent) startWorkers(background *workers) {
	// This comes first, since whatever crashed the last agent may be in what the workers read.
	a.releaseAtOnce()
	background.start(a.cluster.Run)
	background.start(kube.Confiner{Client: a.client, Namespace: a.Namespace, Log: a.Log}.Run)
	background.start(func(ctx context.Context) { a.config.Run(ctx, a.client, a.cluster.IsBehind) })
	background.start(a.recorder.Run)
	background.start(a.evictor.Run)
	background.start(a.advertiser.Run)
	background.start(a.pinSaver.Run)
	background.start(a.archive.Run)
	publisher := report.MetricPublisher{
		Client: a.client, Namespace: a.Namespace, Node: a.cluster.Node, History: a.archive,
		Published: a.telemetry.Published, Log: a.Log,
	}
	background.start(func(ctx context.Context) { publisher.Run(ctx, a.toNodeMetric) })
}

// startNodeWorkers starts the workers that must not run until this agent holds the cgroup lock.
func (a *agent) startNodeWorkers(background *workers) {
	layout := a.cgroups.layout
	a.nri = &nri.Plugin{
		Socket: a.NRISocket, Cluster: a.cluster, Layout: layout, Reconciler: a.cgroups.reconciler,
		Pins: a.allocator.OnContainerStart, Record: a.recorder.Add,
		Replied: a.telemetry.NRIReplied, Wake: a.wake, Log: a.Log,
	}
	a.rdt = hardware.NewRDTWorker(resctrl.Dir(a.Host.Sys), layout.Threads, a.recorder.Add)
	background.start(a.rdt.Run)
	a.network = network.NewWorker(layout, traffic.OrLinux(a.Host.Network), a.recorder.Add)
	background.start(a.network.Run)
	background.start(a.trials.Run)
	answers := requests.Sources{History: a.archive.Minutes, Pods: a.podUses}
	background.start(requests.NewHistories(a.client, a.NodeName, answers, a.Log).Run)
	background.start(func(ctx context.Context) { a.topology.Run(ctx, a.toNodeTopology) })

	host := gpu.Host{
		Sys:        a.Host.Sys,
		KubeletDir: a.Host.KubeletDir,
		CDIDir:     a.CDIDir,
		DriverRoot: a.DriverRoot,
		Helper:     a.NVMLHelper,
	}
	plugin := gpu.NewPlugin(host, a.DevicePluginDir, a.recorder.Add)
	background.start(func(ctx context.Context) { a.gpus.Run(ctx, gpu.NewMonitor(host), plugin) })

	// Shutdown does not wait for the reclaimer, since its write can block in the kernel.
	go a.reclaimer.Run(background.ctx, layout)
}

// workers are goroutines that end together.
type workers struct {
	ctx     context.Context
	cancel  context.CancelFunc
	running sync.WaitGroup
}

func newWorkers(ctx context.Context) *workers {
	w := new(workers)
	w.ctx, w.cancel = context.WithCancel(ctx)
	return w
}

func (w *workers) start(run func(context.Context)) { w.running.Go(func() { run(w.ctx) }) }

// stop cancels the workers and waits for them to end.
func (w *workers) stop() {
	w.cancel()
	w.running.Wait()
}
