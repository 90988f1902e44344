// Package agent is the node agent's loop and its wiring. The workers that talk to Kubernetes, the container runtime,
// the disk, the hardware and Prometheus each have a subpackage. None of them imports this one.
package agent

import (
	"context"
	"log/slog"
	"net/http"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"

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
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/internal/mailbox"
	"github.com/headroom-dev/headroom/internal/realtime"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/qos/pinning"
)

// shutdownWait is how long a stopping agent waits for the kernel to finish a write.
const shutdownWait = 2 * time.Second

// Options holds the agent's command-line settings.
type Options struct {
	NodeName string
	// PodUID is the agent's own pod, if it runs in one.
	PodUID types.UID
	API    *rest.Config
	// Namespace is the ConfigMap's. If ConfigFile is set, it is read instead of the ConfigMap.
	Namespace, ConfigFile string
	StateDir              string
	// Listen and RecordsListen are HTTP addresses. An empty one is not served.
	Listen, RecordsListen string
	NRISocket             string
	CgroupMount           string
	// Kubepods is the parent cgroup of all pods. If it is empty, it is discovered.
	Kubepods workload.CgroupPath
	Host     metrics.Host
	// DriverRoot is the node's root folder, in which the GPU driver is looked for.
	DriverRoot string
	// NVMLHelper is the program that loads the GPU driver.
	NVMLHelper string
	// GuardCommand is the program, with its arguments, that runs RunGuard.
	GuardCommand            []string
	CDIDir, DevicePluginDir string
	Log                     *slog.Logger
	StandIns                StandIns
}

// StandIns let a test run the agent with no socket, on a tree of plain files. Each that is nil is the real thing.
type StandIns struct {
	// Serve is given each handler, in place of listening on its address.
	Serve func(address string, handler http.Handler)
	// Scrapes carries the requests for pods' histograms.
	Scrapes http.RoundTripper
	// Cgroups wraps the backend for cgroup files, since a plain file does not merge writes as io.max does.
	Cgroups func(enforce.Backend) enforce.Backend
}

type agent struct {
	Options
	client     *kube.Client
	store      *state.Store
	archive    *state.Archive
	pinSaver   *state.PinSaver
	cluster    *cluster.View
	config     *config.Source
	recorder   *recorder.Recorder
	telemetry  *telemetry.Telemetry
	advertiser *actions.Advertiser
	evictor    *actions.Evictor
	reclaimer  *actions.Reclaimer
	gpus       *hardware.GPUWorker
	topology   *report.TopologyPublisher
	allocator  *pinning.Allocator
	latencies  *latency.Reader
	trials     *requests.Trials
	// meter belongs to the loop.
	meter metrics.Meter

	// These are set once the cgroups have been found.
	cgroups lockedCgroups
	rdt     *hardware.RDTWorker
	network *network.Worker
	nri     *nri.Plugin

	// wakeUps requests a tick before the next full tick is due.
	wakeUps chan struct{}
	// latest is the last full tick's report. The channels carry it to the two publishers.
	latest                       atomic.Pointer[report.Report]
	toNodeMetric, toNodeTopology chan *report.Report
}

// Run runs the agent until ctx ends, and then releases the settings that are only safe while an agent is running.
func Run(ctx context.Context, o Options) error {
	store, err := state.Open(o.StateDir, o.Host.Proc, o.Log)
	if err != nil {
		return err
	}
	defer store.Close()
	client, err := kube.NewClient(o.API, o.NodeName)
	if err != nil {
		return err
	}
	defer client.Close()
	a, err := newAgent(o, store, client)
	if err != nil {
		return err
	}

	// The workers are stopped after the loop, so that its final changes are recorded.
	background := newWorkers(context.WithoutCancel(ctx))
	defer background.stop()
	if err := a.serveHTTP(background); err != nil {
		return err
	}
	a.startWorkers(background)

	defer a.cgroups.unlock()
	if err := a.awaitNode(ctx); err != nil || ctx.Err() != nil {
		return err
	}
	return a.run(ctx, background)
}

// RunGuard is the guard of the realtime pods. An agent starts it as a process of its own.
func RunGuard(ctx context.Context) error { return realtime.RunGuard(ctx) }

// run starts the loop. The pods, the configuration and the cgroups must already be known.
func (a *agent) run(ctx context.Context, background *workers) error {
	sampler, err := metrics.NewSampler(a.Host, a.cgroups.layout)
	if err != nil {
		return err
	}
	defer sampler.Close()
	sampler.Configure(a.settings())
	saved := a.store.Limits()
	if a.store.Pins().Any() || saved.CPUs != "" {
		sampler.AssumeNoCPUManager()
	}
	a.startNodeWorkers(background)

	plugin := newWorkers(ctx)
	plugin.start(a.nri.Run)
	engine := qos.New(qos.Start{Saved: saved, Peaks: a.store.Peaks(), Allocator: a.allocator})
	lastDecision := a.loop(ctx, sampler, engine)
	plugin.stop()
	if lastDecision != nil {
		final := lastDecision.Shutdown(time.Now())
		a.network.Submit(final, new(metrics.Snapshot))
		a.recorder.Add(a.cgroups.reconciler.ApplyFinal(final, shutdownWait)...)
	}
	return nil
}

func (a *agent) wake() { mailbox.TrySend(a.wakeUps, struct{}{}) }
