// Package hotspot is a descheduler plugin that moves pods off nodes under
// sustained load. docs/jobs/descheduler.md has its rules.
package hotspot

import (
	"context"
	"fmt"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/labels"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes/scheme"
	coreclient "k8s.io/client-go/kubernetes/typed/core/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	policylisters "k8s.io/client-go/listers/policy/v1"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"
	"sigs.k8s.io/descheduler/pkg/framework/pluginregistry"
	frameworktypes "sigs.k8s.io/descheduler/pkg/framework/types"

	"github.com/headroom-dev/headroom/central/reports"
)

// Name is the plugin's name in a DeschedulerPolicy.
const Name = "HeadroomHotspot"

// Register adds the plugin to the registry. The plugin keeps its journal in the given namespace, and in a dry run only
// reads it.
func Register(registry pluginregistry.Registry, config *rest.Config, namespace string, dryRun bool) error {
	config = rest.CopyConfig(config)
	config.Timeout = time.Minute
	source, err := reports.Metrics(config)
	if err != nil {
		return err
	}
	// In a dry run the handle's client is a fake one, without the journal.
	core, err := coreclient.NewForConfig(config)
	if err != nil {
		return err
	}
	broadcaster := record.NewBroadcaster()
	if !dryRun {
		broadcaster.StartRecordingToSink(&coreclient.EventSinkImpl{Interface: core.Events("")})
	}
	events := broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: "headroom-descheduler"})
	build := func(_ context.Context, given runtime.Object, h frameworktypes.Handle) (frameworktypes.Plugin, error) {
		j := &journal{client: core.ConfigMaps(namespace), dryRun: dryRun}
		return newPlugin(given.(*args), h, core, source.List, j, events), nil
	}
	validate := func(given runtime.Object) error { return given.(*args).validate() }
	pluginregistry.Register(Name, build, &plugin{}, defaultArgs(), validate, nil, registry)
	return nil
}

type plugin struct {
	args    *args
	handle  frameworktypes.Handle
	core    coreclient.CoreV1Interface
	reports func(context.Context) (map[string]*reports.Metric, error)
	journal *journal
	events  record.EventRecorder

	nodes      corelisters.NodeLister
	pods       corelisters.PodLister
	namespaces corelisters.NamespaceLister
	budgets    policylisters.PodDisruptionBudgetLister
}

var _ frameworktypes.BalancePlugin = (*plugin)(nil)

func newPlugin(
	a *args, h frameworktypes.Handle, core coreclient.CoreV1Interface,
	list func(context.Context) (map[string]*reports.Metric, error), j *journal, events record.EventRecorder,
) *plugin {
	informers := h.SharedInformerFactory()
	return &plugin{
		args:       a,
		handle:     h,
		core:       core,
		nodes:      informers.Core().V1().Nodes().Lister(),
		reports:    list,
		journal:    j,
		events:     events,
		pods:       informers.Core().V1().Pods().Lister(),
		namespaces: informers.Core().V1().Namespaces().Lister(),
		budgets:    informers.Policy().V1().PodDisruptionBudgets().Lister(),
	}
}

func (*plugin) Name() string { return Name }

// Balance runs one cycle.
func (p *plugin) Balance(ctx context.Context, nodes []*corev1.Node) *frameworktypes.Status {
	if err := p.balance(ctx, nodes); err != nil {
		return &frameworktypes.Status{Err: fmt.Errorf("%s evicts nothing more in this cycle: %w", Name, err)}
	}
	return nil
}

func (p *plugin) balance(ctx context.Context, nodes []*corev1.Node) error {
	all, err := p.reports(ctx)
	if err != nil {
		return err
	}
	pods, err := p.pods.List(labels.Everything())
	if err != nil {
		return err
	}
	c := &cycle{plugin: p, now: time.Now(), refused: map[types.UID]bool{}}
	c.moves, err = p.journal.read(ctx, c.now)
	if err != nil {
		return err
	}
	c.fleet = newFleet(p.args, nodes, pods, all, c.moves, p.namespaces, c.now)
	if slices.ContainsFunc(c.fleet.nodes, c.fleet.isHot) {
		everyNode, _ := p.nodes.List(labels.Everything())
		c.filters, err = newFilters(ctx, everyNode, pods, p.handle.SharedInformerFactory())
		if err != nil {
			return err
		}
	}
	err = c.run(ctx)
	klog.InfoS("Hotspot cycle ended",
		"nodes", len(nodes), "withFreshReport", len(c.fleet.nodes), "evicted", len(c.made), "dryRun", p.journal.dryRun)
	return err
}

type subject interface {
	runtime.Object
	metav1.Object
}

// announce logs a decision and, except in a dry run, records it as an Event.
func (p *plugin) announce(about subject, kind, reason, message string) {
	klog.InfoS(reason, "object", klog.KObj(about), "why", message, "dryRun", p.journal.dryRun)
	p.events.Event(about, kind, reason, message)
}
