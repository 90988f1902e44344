package doctor

import (
	"context"
	"errors"
	"fmt"
	"path"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/version"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/cli/usage"
	"github.com/headroom-dev/headroom/internal/configtext"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Fleet checks the nodes that match a selector. Before Headroom is installed it can see only what the API shows.
// It calls waiting if it has to wait for agents that are starting.
func Fleet(ctx context.Context, c *remote.Cluster, selector string, waiting func()) ([]Check, error) {
	nodes, err := c.Nodes(ctx, selector)
	noCRDs := errors.Is(err, remote.ErrNotInstalled)
	if err != nil && !noCRDs {
		return nil, err
	}
	set, setErr := c.DaemonSet(ctx)
	checks := []Check{kubernetesCheck(c), fleetRivals(ctx, c)}
	switch {
	case setErr != nil:
		checks = append(checks, Check{Name: "Agents", Result: Limited, Found: setErr.Error()})
	case set == nil && !slices.ContainsFunc(nodes, func(n remote.Node) bool { return n.Report != nil }):
		checks = append(checks, borrowingChecks(ctx, c, nodes)...)
		return append(checks, runtimesCheck(nodes), Check{
			Name:   "Agents",
			Result: Limited,
			Found:  "Headroom is not installed",
			Fix:    "install the chart with config.mode=observe, or run headroom doctor --local on a node",
		}), nil
	case noCRDs:
		return append(checks, Check{
			Name:   "Agents",
			Result: Failed,
			Found:  "the cluster has no Headroom CRDs",
			Fix:    "set the chart's crds.install to true",
		}), nil
	}
	a := agents{set: set, nodes: nodes}
	if err := a.awaitStart(ctx, c, selector, waiting); err != nil {
		return nil, err
	}
	checks = append(checks, a.check(), configCheck(ctx, c, a.nodes))
	checks = slices.Concat(checks, featureChecks(a.nodes), sandboxChecks(ctx, c), schedulerChecks(ctx, c))
	addLostWork(ctx, c, checks)
	return append(checks, borrowingChecks(ctx, c, a.nodes)...), nil
}

// abbreviate lists the first few names, and counts the rest.
func abbreviate(names []string) string {
	const few = 5
	if len(names) > few {
		return fmt.Sprintf("%s and %d more", strings.Join(names[:few], ", "), len(names)-few)
	}
	return strings.Join(names, ", ")
}

func kubernetesCheck(c *remote.Cluster) Check {
	check := Check{
		Name:   "Kubernetes",
		Result: Limited,
		Needs:  "1.34 or later",
		Fix:    "upgrade the cluster; earlier versions are untested",
	}
	info, err := c.Discovery().ServerVersion()
	if err != nil {
		check.Found = err.Error()
		return check
	}
	check.Found = info.GitVersion
	if v, err := version.ParseGeneric(info.GitVersion); err == nil && v.AtLeast(version.MajorMinor(1, 34)) {
		check.Result = OK
		check.Fix = ""
	}
	return check
}

func fleetRivals(ctx context.Context, c *remote.Cluster) Check {
	sets, err := c.AppsV1().DaemonSets("").List(ctx, metav1.ListOptions{})
	if err != nil {
		return Check{Name: "Rivals", Result: Limited, Found: err.Error()}
	}
	var found []string
	for _, set := range sets.Items {
		rivalImage := slices.ContainsFunc(set.Spec.Template.Spec.Containers, func(c corev1.Container) bool {
			return isRival(imageName(c.Image))
		})
		if (rivalImage || isRival(set.Name)) && set.Status.DesiredNumberScheduled > 0 {
			found = append(found, fmt.Sprintf("the DaemonSet %s/%s, on %d nodes",
				set.Namespace, set.Name, set.Status.DesiredNumberScheduled))
		}
	}
	return rivalsCheck(found)
}

// imageName drops the registry, the tag and the digest. The API server accepts any text as an image.
func imageName(image string) string {
	name, _, _ := strings.Cut(path.Base(image), "@")
	name, _, _ = strings.Cut(name, ":")
	return name
}

func runtimesCheck(nodes []remote.Node) Check {
	var old []string
	for _, n := range nodes {
		runtime := n.Status.NodeInfo.ContainerRuntimeVersion
		if strings.HasPrefix(runtime, "containerd://1.") || strings.HasPrefix(runtime, "docker:") {
			old = append(old, n.Name)
		}
	}
	if len(old) > 0 {
		return checkOf(api.FeatureNRI, Limited, "the runtime has it off by default on "+abbreviate(old))
	}
	return checkOf(api.FeatureNRI, OK, "no node has a runtime that is known to lack it")
}

func configCheck(ctx context.Context, cluster *remote.Cluster, nodes []remote.Node) Check {
	c := Check{
		Name:   "Config",
		Result: Failed,
		Needs:  "a valid " + api.ConfigMapName,
		Fix:    "correct it; meanwhile nodes keep their last good one",
	}
	for _, n := range nodes {
		if n.Report != nil && !n.Stale() && n.Report.Config.Error != "" {
			c.Found = n.Report.Config.Error
			return c
		}
	}
	text, err := cluster.Config(ctx)
	if err != nil {
		c.Result = Limited
		c.Found = err.Error()
		c.Fix = ""
		return c
	}
	if _, err := api.ParseConfig([]byte(text)); err != nil {
		c.Found = err.Error()
		return c
	}
	c.Result = OK
	c.Found = "revision " + configtext.Revision([]byte(text))
	c.Fix = ""
	return c
}

// featureChecks returns one check for each state that each feature is in, with the nodes that report that state.
func featureChecks(nodes []remote.Node) (checks []Check) {
	type group struct {
		api.Feature
		nodes []string
	}
	var groups []group
	for _, n := range nodes {
		if n.Report == nil || n.Stale() {
			continue
		}
		for _, f := range n.Report.Features {
			i := slices.IndexFunc(groups, func(g group) bool { return g.Name == f.Name && g.State == f.State })
			if i < 0 {
				// Keep a feature's states together: insert after its last group, or else at the end.
				i = len(groups)
				for j := range groups {
					if groups[j].Name == f.Name {
						i = j + 1
					}
				}
				groups = slices.Insert(groups, i, group{Feature: f})
			}
			groups[i].nodes = append(groups[i].nodes, n.Name)
		}
	}
	for _, g := range groups {
		result := OK
		found := fmt.Sprintf("%s on %s", g.State, abbreviate(g.nodes))
		hasNoGPU := g.Name == api.FeatureGPU && strings.HasSuffix(g.Reason, "has no NVIDIA GPU")
		if g.State == api.StateFailing {
			result = Failed
		} else if g.State == api.StateUnsupported && !hasNoGPU {
			result = Limited
		}
		if g.State != api.StateActive && g.State != api.StateObserving {
			found += ": " + g.Reason
		}
		checks = append(checks, checkOf(g.Name, result, found))
	}
	return checks
}

// addLostWork tells those without swap what it would gain.
func addLostWork(ctx context.Context, c *remote.Cluster, checks []Check) {
	lacksSwap := func(check Check) bool { return check.Name == string(api.FeatureParking) && check.Result == Limited }
	if i := slices.IndexFunc(checks, lacksSwap); i >= 0 {
		ledgers, _ := c.Ledgers(ctx, "")
		if week := usage.Of(ledgers, usage.Last(7, time.Now()), usage.Prices{}).Total; week.Evictions > 0 {
			const format = "; in the last week, evictions (%d) lost %.2f CPU-hours"
			checks[i].Found += fmt.Sprintf(format, week.Evictions, week.LostCPUHours)
		}
	}
}

// schedulerChecks returns a check only if pods are waiting for headroom-scheduler and it is not running.
func schedulerChecks(ctx context.Context, c *remote.Cluster) []Check {
	const name = "headroom-scheduler"
	unscheduled := metav1.ListOptions{FieldSelector: "spec.nodeName=,spec.schedulerName=" + name}
	waiting, err := c.Pods(ctx, "", unscheduled, func(*corev1.Pod) bool { return true })
	if err != nil || len(waiting) == 0 || c.IsRunning(ctx, name) {
		return nil
	}
	return []Check{{
		Name:   "Scheduler",
		Result: Failed,
		Needs:  "a running " + name + ", since pods name it",
		Fix:    "set the chart's scheduler.enabled, or remove their schedulerName",
		Found: fmt.Sprintf("%d pods wait for it, such as %s/%s",
			len(waiting), waiting[0].Namespace, waiting[0].Name),
	}}
}

// sandboxChecks returns a check only if the cluster has a RuntimeClass for a sandboxed runtime.
func sandboxChecks(ctx context.Context, c *remote.Cluster) []Check {
	classes, err := c.NodeV1().RuntimeClasses().List(ctx, metav1.ListOptions{})
	if err != nil {
		return nil
	}
	var names []string
	for _, class := range classes.Items {
		if workload.NamesSandbox(class.Handler) {
			names = append(names, class.Name)
		}
	}
	if len(names) == 0 {
		return nil
	}
	return []Check{{
		Name:   "Sandboxes",
		Result: Limited,
		Needs:  "containers that run in their own cgroups",
		Found:  "pods of these RuntimeClasses get no pins and no bursts: " + abbreviate(names),
		Fix:    "run services that need those under runc or crun",
	}}
}
