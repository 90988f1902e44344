package main

import (
	"context"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/client-go/rest"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/cmd/kube-scheduler/app"

	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/central/scheduler/dependency"
	"github.com/headroom-dev/headroom/central/scheduler/gang"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
	"github.com/headroom-dev/headroom/central/scheduler/load"
	"github.com/headroom-dev/headroom/central/scheduler/locality"
	"github.com/headroom-dev/headroom/central/scheduler/placement"
	"github.com/headroom-dev/headroom/central/scheduler/pools"
	"github.com/headroom-dev/headroom/central/scheduler/preempt"
	"github.com/headroom-dev/headroom/central/scheduler/quota"
)

// plugins builds the plugins that the profiles enable. They are built one at a time, in no fixed order.
type plugins struct {
	metrics    func(context.Context, fwk.Handle) (*reports.Store[reports.Metric], error)
	topologies func(context.Context, fwk.Handle) (*reports.Store[reports.Topology], error)
	// The profiles share the nodes, and so also what is planned on them.
	holds    *simulation.Holds
	victims  preempt.Victims
	gangs    *gang.Plugin
	profiles map[string]*profile
}

// profile is what the plugins of one profile share.
type profile struct {
	handle simulation.Framework
	peers  preempt.Peers
}

func newPlugins() *plugins {
	return &plugins{
		metrics:    sharedStore(reports.Metrics),
		topologies: sharedStore(reports.Topologies),
		profiles:   map[string]*profile{},
	}
}

func (all *plugins) options() []app.Option {
	return []app.Option{
		all.register(load.Name, func(ctx context.Context, args runtime.Object, p *profile) (fwk.Plugin, error) {
			open := func() (*reports.Store[reports.Metric], error) { return all.metrics(ctx, p.handle) }
			return load.New(ctx, args, p.handle, open)
		}),
		all.register(placement.Name, func(ctx context.Context, _ runtime.Object, p *profile) (fwk.Plugin, error) {
			store, err := all.topologies(ctx, p.handle)
			if err != nil {
				return nil, err
			}
			return placement.New(ctx, p.handle, store), nil
		}),
		all.register(dependency.Name, func(_ context.Context, _ runtime.Object, p *profile) (fwk.Plugin, error) {
			return dependency.New(p.handle)
		}),
		all.register(gang.Name, func(ctx context.Context, _ runtime.Object, p *profile) (_ fwk.Plugin, err error) {
			if all.gangs == nil {
				all.gangs, err = gang.New(ctx, p.handle, all.holds)
			}
			if err != nil {
				return nil, err
			}
			all.gangs.Serve(p.handle)
			p.peers.Gangs = all.gangs
			return all.gangs, nil
		}),
		all.register(quota.Name, func(ctx context.Context, _ runtime.Object, p *profile) (_ fwk.Plugin, err error) {
			p.peers.Quotas, err = quota.New(ctx, p.handle, all.holds)
			return p.peers.Quotas, err
		}),
		all.register(pools.Name, func(ctx context.Context, _ runtime.Object, p *profile) (fwk.Plugin, error) {
			return pools.New(ctx, p.handle, all.holds)
		}),
		all.register(locality.Name, func(ctx context.Context, args runtime.Object, p *profile) (fwk.Plugin, error) {
			open := func() (*reports.Store[reports.Metric], error) { return all.metrics(ctx, p.handle) }
			return locality.New(ctx, args, p.handle, open)
		}),
		all.register(preempt.Name, func(ctx context.Context, _ runtime.Object, p *profile) (fwk.Plugin, error) {
			return preempt.New(ctx, p.handle, all.holds, &all.victims, &p.peers)
		}),
	}
}

func (all *plugins) register(
	name string, build func(context.Context, runtime.Object, *profile) (fwk.Plugin, error),
) app.Option {
	return app.WithPlugin(name, func(ctx context.Context, args runtime.Object, h fwk.Handle) (fwk.Plugin, error) {
		if all.holds == nil {
			all.holds = simulation.NewHolds(h)
		}
		if all.profiles[h.ProfileName()] == nil {
			all.profiles[h.ProfileName()] = &profile{handle: h.(simulation.Framework)}
		}
		return build(ctx, args, all.profiles[h.ProfileName()])
	})
}

// sharedStore returns a function that opens a store on its first call, and gives every profile that same store.
func sharedStore[D reports.Metric | reports.Topology](
	newSource func(*rest.Config) (*reports.Source[D], error),
) func(context.Context, fwk.Handle) (*reports.Store[D], error) {
	var store *reports.Store[D]
	return func(ctx context.Context, h fwk.Handle) (*reports.Store[D], error) {
		if store == nil {
			source, err := newSource(h.KubeConfig())
			if err != nil {
				return nil, err
			}
			store = source.Watch(ctx)
		}
		return store, nil
	}
}
