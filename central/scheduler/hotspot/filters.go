package hotspot

import (
	"context"
	"errors"
	"slices"

	"k8s.io/apimachinery/pkg/util/sets"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	utilfeature "k8s.io/apiserver/pkg/util/feature"
	"k8s.io/client-go/informers"
	volumehelpers "k8s.io/component-helpers/storage/volume"
	fwk "k8s.io/kube-scheduler/framework"
	"k8s.io/kubernetes/pkg/scheduler/apis/config"
	schedulercache "k8s.io/kubernetes/pkg/scheduler/backend/cache"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/defaultbinder"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/feature"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/interpodaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeaffinity"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeports"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/noderesources"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/nodeunschedulable"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/podtopologyspread"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/queuesort"
	"k8s.io/kubernetes/pkg/scheduler/framework/plugins/tainttoleration"
	frameworkruntime "k8s.io/kubernetes/pkg/scheduler/framework/runtime"
	schedulermetrics "k8s.io/kubernetes/pkg/scheduler/metrics"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/central/scheduler/internal/simulation"
)

// filters is kube-scheduler's own filters, on a snapshot of the cluster.
type filters struct {
	handle simulation.Framework
	nodes  []fwk.NodeInfo
}

// newFilters takes all the nodes, since a constraint also counts the pods on those that the descheduler leaves alone.
func newFilters(
	ctx context.Context, nodes []*corev1.Node, pods []*corev1.Pod, factory informers.SharedInformerFactory,
) (*filters, error) {
	schedulermetrics.Register()
	features := feature.NewSchedulerFeaturesFromGates(utilfeature.DefaultFeatureGate)
	// Devices are not known here, so a node has only the resources that it lists.
	features.EnableDRAExtendedResource = false
	registry := frameworkruntime.Registry{
		// A profile must have these two.
		queuesort.Name:     queuesort.New,
		defaultbinder.Name: defaultbinder.New,

		nodeunschedulable.Name: frameworkruntime.FactoryAdapter(features, nodeunschedulable.New),
		tainttoleration.Name:   frameworkruntime.FactoryAdapter(features, tainttoleration.New),
		nodeaffinity.Name:      frameworkruntime.FactoryAdapter(features, nodeaffinity.New),
		nodeports.Name:         frameworkruntime.FactoryAdapter(features, nodeports.New),
		noderesources.Name:     frameworkruntime.FactoryAdapter(features, noderesources.NewFit),
		podtopologyspread.Name: frameworkruntime.FactoryAdapter(features, podtopologyspread.New),
		interpodaffinity.Name:  frameworkruntime.FactoryAdapter(features, interpodaffinity.New),
	}
	scoring := &config.ScoringStrategy{Type: config.LeastAllocated}
	profile := &config.KubeSchedulerProfile{Plugins: new(config.Plugins), PluginConfig: []config.PluginConfig{
		{Name: nodeaffinity.Name, Args: new(config.NodeAffinityArgs)},
		{Name: noderesources.Name, Args: &config.NodeResourcesFitArgs{ScoringStrategy: scoring}},
		{Name: podtopologyspread.Name, Args: &config.PodTopologySpreadArgs{DefaultingType: config.ListDefaulting}},
		{Name: interpodaffinity.Name, Args: new(config.InterPodAffinityArgs)},
	}}
	for name := range registry {
		profile.Plugins.MultiPoint.Enabled = append(profile.Plugins.MultiPoint.Enabled, config.Plugin{Name: name})
	}

	known := sets.New[string]()
	for _, node := range nodes {
		known.Insert(node.Name)
	}
	holdsNoRoom := func(pod *corev1.Pod) bool { return !known.Has(pod.Spec.NodeName) || jobs.Ended(pod) }
	snapshot := schedulercache.NewSnapshot(slices.DeleteFunc(slices.Clone(pods), holdsNoRoom), nodes)
	handle, err := frameworkruntime.NewFramework(ctx, registry, profile,
		frameworkruntime.WithSnapshotSharedLister(snapshot), frameworkruntime.WithInformerFactory(factory))
	infos, listErr := snapshot.NodeInfos().List()
	return &filters{handle, infos}, errors.Join(err, listErr)
}

// fits returns a function that reports whether a pod's replacement may go to a node, once the pod has gone and the
// other moves are made.
func (c *cycle) fits(ctx context.Context, pod *corev1.Pod, plan []candidate) func(*node) bool {
	sim := simulation.New(c.filters.handle, c.filters.nodes)
	for _, m := range slices.Concat(c.made, plan) {
		sim.Remove(m.pod)
		sim.Add(m.pod, m.to.Name)
	}
	sim.Remove(pod)
	replacement := *pod
	replacement.Spec.NodeName = ""
	passes := sim.Fits(ctx, simulation.Prepare(ctx, c.filters.handle, &replacement))
	volumes, err := c.volumesOf(ctx, pod)
	return func(to *node) bool {
		isOutOfReach := func(v *corev1.PersistentVolume) bool {
			return volumehelpers.CheckNodeAffinity(v, to.Labels) != nil
		}
		return err == nil && passes(to.Name) && !slices.ContainsFunc(volumes, isOutOfReach)
	}
}

// volumesOf asks the API server, since few pods with volumes are ever considered.
func (p *plugin) volumesOf(ctx context.Context, pod *corev1.Pod) (volumes []*corev1.PersistentVolume, err error) {
	for _, v := range pod.Spec.Volumes {
		if v.PersistentVolumeClaim == nil {
			continue
		}
		name := v.PersistentVolumeClaim.ClaimName
		claim, err := p.core.PersistentVolumeClaims(pod.Namespace).Get(ctx, name, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		volume, err := p.core.PersistentVolumes().Get(ctx, claim.Spec.VolumeName, metav1.GetOptions{})
		if err != nil {
			return nil, err
		}
		volumes = append(volumes, volume)
	}
	return volumes, nil
}
