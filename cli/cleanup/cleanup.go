// Package cleanup removes Headroom from a cluster's nodes. It works even if no agent is running.
package cleanup

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"slices"
	"sync"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/apimachinery/pkg/util/wait"

	"github.com/headroom-dev/headroom/cli/remote"
)

// Cleanup holds the options and the state of one cleanup run.
type Cleanup struct {
	Cluster *remote.Cluster
	DryRun  bool
	// Image and StateDir override the agent's image and state folder, which otherwise come from the DaemonSet.
	Image, StateDir string
	// Force also evicts the borrowers whose work would be lost.
	Force bool
	// SkipUnreachable lets the run succeed although some nodes are not ready, or could not be cleaned.
	SkipUnreachable bool
	// Tell is called for each change, or in a dry run for each change that would be made.
	Tell func(node, change string)
	// Warn is called for whatever the operator has to deal with.
	Warn func(string)

	// mu serialises the calls of Tell.
	mu sync.Mutex
	// daemonSet is the agents' DaemonSet, or nil if there is none.
	daemonSet *appsv1.DaemonSet
	// skipped is set once a node that is ready has been left as it was.
	skipped bool
}

// SkippedANode reports whether Run could not clean a node that is ready, and only warned of it.
func (c *Cleanup) SkippedANode() bool { return c.skipped }

func (c *Cleanup) tell(node, format string, args ...any) {
	c.mu.Lock()
	defer c.mu.Unlock()
	c.Tell(node, fmt.Sprintf(format, args...))
}

// Run stops the agents, drains the lent capacity, and only then lifts the limits: without them, batch pods
// would run unrestricted. If it fails before the limits are lifted, it starts the agents again. If the drain would
// lose work, it changes nothing.
func (c *Cleanup) Run(ctx context.Context) (err error) {
	c.daemonSet, err = c.Cluster.DaemonSet(ctx)
	if err != nil {
		return err
	}
	if c.daemonSet == nil && c.Image == "" {
		return fmt.Errorf("the namespace %s has no DaemonSet %s, so name the agent's image with --image",
			c.Cluster.Home(ctx), remote.AgentName)
	}
	nodes, err := c.Cluster.Nodes(ctx, "")
	if err != nil && !errors.Is(err, remote.ErrNotInstalled) {
		return err
	}
	var reachable, unreachable []string
	lending := sets.New[string]()
	for _, n := range nodes {
		if len(lentResources(n.Node)) > 0 {
			lending.Insert(n.Name)
		}
		if c.mayHaveHadAnAgent(n) && n.Ready() {
			reachable = append(reachable, n.Name)
		} else if c.mayHaveHadAnAgent(n) {
			unreachable = append(unreachable, n.Name)
		}
	}
	if err := c.refuseLosses(ctx, lending); err != nil {
		return err
	}

	err = c.stopAgents(ctx, reachable)
	if err == nil {
		err = c.patchBorrowingStop(ctx, `"true"`)
	}
	if err == nil {
		err = c.withdraw(ctx, unreachable)
	}
	if err != nil {
		if c.daemonSet != nil && !c.DryRun {
			// The failure may be that ctx has ended, so the rollback gets its own timeout.
			rollbackCtx, cancel := context.WithTimeout(context.WithoutCancel(ctx), 20*time.Second)
			defer cancel()
			err = errors.Join(err, c.patchStopSelector(rollbackCtx, "null"), c.patchBorrowingStop(rollbackCtx, "null"),
				errors.New("no limit was lifted, and the agents start again"))
		}
		return err
	}
	nodesErr := c.restore(ctx, reachable)
	err = errors.Join(c.replaceWaitingBorrowers(ctx), c.removeTopologies(ctx), c.unmark(ctx, unreachable))
	c.warnOfScheduler(ctx)
	var left error
	if len(unreachable) > 0 {
		left = fmt.Errorf("these nodes are not ready, and keep their limits until they reboot, "+
			"and their state folder: %v", unreachable)
	}
	if !c.SkipUnreachable {
		return errors.Join(nodesErr, err, left)
	}
	// The agents have stopped and the lent capacity is gone, so to fail now would leave Headroom half uninstalled.
	if nodesErr != nil {
		c.skipped = true
		c.Warn(fmt.Sprintf("%v. To finish these nodes, mend that and run: headroom cleanup --image=%s",
			nodesErr, c.pod("").Spec.Containers[0].Image))
	}
	if left != nil {
		c.Warn(left.Error())
	}
	return err
}

// mayHaveHadAnAgent is false for nodes that the operator has kept the agent off, so they get no privileged pod.
func (c *Cleanup) mayHaveHadAnAgent(n remote.Node) bool {
	wanted := c.daemonSet == nil || n.WantsAgent(c.daemonSet)
	return n.Labels[corev1.LabelOSStable] == "linux" && (n.Report != nil || wanted)
}

// patchStopSelector sets remote.StopAgentsLabel in the DaemonSet's node selector to a JSON value. null removes it.
func (c *Cleanup) patchStopSelector(ctx context.Context, value string) error {
	const format = `{"spec":{"template":{"spec":{"nodeSelector":{%q:%s}}}}}`
	patch := fmt.Appendf(nil, format, remote.StopAgentsLabel, value)
	daemonSets := c.Cluster.AppsV1().DaemonSets(c.daemonSet.Namespace)
	_, err := daemonSets.Patch(ctx, c.daemonSet.Name, types.MergePatchType, patch, metav1.PatchOptions{})
	return err
}

func (c *Cleanup) stopAgents(ctx context.Context, reachable []string) error {
	if c.daemonSet == nil {
		return nil
	}
	if c.daemonSet.Spec.Template.Spec.NodeSelector[remote.StopAgentsLabel] == "" {
		c.tell("", "stop the agents")
	}
	if c.DryRun {
		return nil
	}
	if err := c.patchStopSelector(ctx, `"true"`); err != nil {
		return fmt.Errorf("stopping the agents: %w", err)
	}
	return await(ctx, func() error {
		agents, err := c.Cluster.Agents(ctx, "")
		onReachableNode := func(pod corev1.Pod) bool { return slices.Contains(reachable, pod.Spec.NodeName) }
		if i := slices.IndexFunc(agents, onReachableNode); i >= 0 {
			return fmt.Errorf("the agent on %s has not stopped", agents[i].Spec.NodeName)
		}
		return err
	})
}

// await repeats a check every second until it passes. On a timeout, the error includes the check's last failure.
func await(ctx context.Context, check func() error) (last error) {
	if err := wait.PollUntilContextCancel(ctx, time.Second, true, func(context.Context) (bool, error) {
		problem := check()
		if ctx.Err() == nil || last == nil {
			last = problem
		}
		return problem == nil, nil
	}); err != nil {
		return fmt.Errorf("%w: %w", err, last)
	}
	return nil
}

// removeTopologies deletes our NodeResourceTopology objects. It keeps the CRD, and other exporters' objects.
func (c *Cleanup) removeTopologies(ctx context.Context) error {
	const (
		path = "/apis/topology.node.k8s.io/v1alpha2/noderesourcetopologies"
		ours = "app.kubernetes.io/managed-by=" + remote.AgentName
	)
	client := c.Cluster.CoreV1().RESTClient()
	request := client.Get().AbsPath(path).Param("labelSelector", ours).SetHeader("Accept", "application/json")
	data, err := request.DoRaw(ctx)
	if apierrors.IsNotFound(err) {
		return nil
	}
	var list metav1.PartialObjectMetadataList
	if err == nil {
		err = json.Unmarshal(data, &list)
	}
	for _, object := range list.Items {
		c.tell(object.Name, "delete its NodeResourceTopology")
		if !c.DryRun {
			// It goes with its Node, which may be deleted at any moment.
			if failure := client.Delete().AbsPath(path, object.Name).Do(ctx).Error(); !apierrors.IsNotFound(failure) {
				err = errors.Join(err, failure)
			}
		}
	}
	return err
}

func (c *Cleanup) warnOfScheduler(ctx context.Context) {
	options := metav1.ListOptions{FieldSelector: "spec.schedulerName=headroom-scheduler"}
	owners := map[string]bool{}
	// It is only a warning.
	_ = remote.Each(ctx, c.Cluster.CoreV1().Pods("").List, options, func(pod *corev1.Pod) {
		if owner := metav1.GetControllerOf(pod); owner != nil {
			owners[fmt.Sprintf("%s %s/%s", owner.Kind, pod.GetNamespace(), owner.Name)] = true
		}
	})
	for _, owner := range slices.Sorted(maps.Keys(owners)) {
		c.Warn("the " + owner + " names headroom-scheduler, and without it gets no new pod placed")
	}
}
