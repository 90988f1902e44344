// Package controller runs what can be done neither on a node, nor at admission, nor while a pod is placed.
package controller

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/prometheus/client_golang/prometheus"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/informers"
	"k8s.io/client-go/kubernetes/scheme"
	typedcorev1 "k8s.io/client-go/kubernetes/typed/core/v1"
	"k8s.io/client-go/tools/record"
	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/central/controller/fallback"
	"github.com/headroom-dev/headroom/central/controller/gangstatus"
	"github.com/headroom-dev/headroom/central/controller/ledger"
	"github.com/headroom-dev/headroom/central/controller/lenders"
	"github.com/headroom-dev/headroom/central/controller/lentquota"
	"github.com/headroom-dev/headroom/central/controller/nodelabels"
	"github.com/headroom-dev/headroom/central/controller/poolcosts"
	"github.com/headroom-dev/headroom/central/controller/quotastatus"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/usage"
)

type entry struct {
	name  string
	setUp func(context.Context, work.Cluster) (work.Controller, error)
}

// all lists the controllers. But for the first four, each is named after the scheduler's plugin that it serves.
func all(registry prometheus.Registerer, readings *ledger.Readings) []entry {
	return []entry{
		{"fallback", func(ctx context.Context, c work.Cluster) (work.Controller, error) {
			return fallback.New(ctx, c, registry)
		}},
		{"ledger", func(ctx context.Context, c work.Cluster) (work.Controller, error) {
			return ledger.New(ctx, c, readings)
		}},
		{"lenders", lenders.New},
		{"kueue", lentquota.New},
		{"gang", gangstatus.New},
		{"quota", quotastatus.New},
		{"pools", poolcosts.New},
		{"labels", nodelabels.New},
	}
}

// Check refuses a name that no controller has.
func Check(names []string) error {
	var known []string
	for _, e := range all(nil, nil) {
		known = append(known, e.name)
	}
	for _, name := range names {
		if !slices.Contains(known, name) {
			return fmt.Errorf("%q is not one of %v", name, known)
		}
	}
	return nil
}

// Run runs the named controllers until ctx ends. Only the leader may call it. It fills in the cluster's Informers,
// Events and Count.
func Run(ctx context.Context, c work.Cluster, names []string, series Series) error {
	readings := ledger.NewReadings()
	c.Count = readings.Count
	series.ByNamespace.MustRegister(usage.Series(readings.Own))
	broadcaster := record.NewBroadcaster(record.WithContext(ctx))
	broadcaster.StartRecordingToSink(&typedcorev1.EventSinkImpl{Interface: c.Client.CoreV1().Events("")})
	c.Events = broadcaster.NewRecorder(scheme.Scheme, corev1.EventSource{Component: borrow.ControllerName})
	c.Informers = informers.NewSharedInformerFactoryWithOptions(c.Client, 0, informers.WithTransform(trim))

	var controllers []work.Controller
	for _, e := range all(series.Public, readings) {
		if !slices.Contains(names, e.name) {
			continue
		}
		controller, err := e.setUp(ctx, c)
		if err != nil {
			return fmt.Errorf("setting up the controller %s: %w", e.name, err)
		}
		controllers = append(controllers, controller)
	}
	c.Informers.Start(ctx.Done())
	c.Informers.WaitForCacheSync(ctx.Done())
	klog.InfoS("Running", "controllers", names)
	var running sync.WaitGroup
	for _, controller := range controllers {
		running.Go(func() { controller(ctx) })
	}
	running.Wait()
	return nil
}
