package cli

import (
	"cmp"
	"context"
	"fmt"
	"maps"
	"slices"

	"github.com/spf13/cobra"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/health"
)

type podUse struct {
	api.PodUse
	Node     string          `json:"node"`
	Request  workload.Amount `json:"request"`
	Borrowed workload.Amount `json:"borrowed,omitzero"`
}

func (u podUse) size(sortBy string) (sum float64) {
	var parts [2]*resource.Quantity
	switch sortBy {
	case "cpu":
		parts[0] = u.CPU
	case "memory":
		parts[0] = u.Memory
	case "disk":
		parts = [2]*resource.Quantity{u.DiskRead, u.DiskWritten}
	case "network":
		parts = [2]*resource.Quantity{u.NetworkReceived, u.NetworkTransmitted}
	}
	for _, part := range parts {
		if part != nil {
			sum += part.AsApproximateFloat64()
		}
	}
	return sum
}

func topPodsCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "pods [POD...]", Aliases: []string{"pod", "po"}, ValidArgsFunction: k.names("pods"),
		Short: "Show pods' class, use, throttling, waiting and latency",
	}
	selector := selectorFlag(cmd, "pods")
	output := formatFlag(cmd, "wide")
	everywhere := cmd.Flags().BoolP("all-namespaces", "A", false, "look in every namespace")
	sortBy := cmd.Flags().String("sort-by", "", "cpu, memory, disk or network, the largest first")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		if !slices.Contains([]string{"", "cpu", "memory", "disk", "network"}, *sortBy) {
			return fmt.Errorf("--sort-by: %q is not cpu, memory, disk or network", *sortBy)
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		namespace := k.namespace()
		if *everywhere {
			namespace = ""
		}
		all, err := podUses(cmd, c, namespace, *selector, names)
		if err != nil {
			return err
		}
		slices.SortStableFunc(all, func(a, b podUse) int { return cmp.Compare(b.size(*sortBy), a.size(*sortBy)) })
		return emitList(cmd, output, all, func(s *screen) { drawPods(s, all, *everywhere, output.wide()) })
	}
	return cmd
}

// podUses lists the use of the matching pods. It leaves out those that are in no fresh report.
func podUses(cmd *cobra.Command, c *remote.Cluster, namespace, selector string, names []string) ([]podUse, error) {
	uses, err := reportedUses(cmd.Context(), c)
	isOwner := apierrors.IsForbidden(err) && namespace != ""
	if err != nil && !isOwner {
		return nil, err
	}
	all := []podUse{}
	var uids []types.UID
	nodes := sets.New[string]()
	options := metav1.ListOptions{LabelSelector: selector}
	err = remote.Each(cmd.Context(), c.CoreV1().Pods(namespace).List, options, func(pod *corev1.Pod) {
		if len(names) > 0 && !slices.Contains(names, pod.Name) {
			return
		}
		parsed := new(workload.Pod)
		parsed.ReadResources(pod)
		request := workload.Amount{CPU: parsed.Request, Memory: parsed.MemoryRequest}
		all = append(all, podUse{
			api.PodUse{Namespace: pod.Namespace, Name: pod.Name}, pod.Spec.NodeName, request, parsed.Borrowed,
		})
		uids = append(uids, pod.UID)
		if pod.Status.Phase == corev1.PodRunning {
			nodes.Insert(pod.Spec.NodeName)
		}
	})
	if err == nil && isOwner {
		uses, err = ownersUses(cmd, c, namespace, nodes)
	}
	if err != nil {
		return nil, err
	}
	all = withUses(all, uids, uses)
	for _, name := range names {
		if !slices.ContainsFunc(all, func(u podUse) bool { return u.Name == name }) {
			return nil, fmt.Errorf("no fresh report has a running pod named %q in %s",
				name, cmp.Or(namespace, "any namespace"))
		}
	}
	if len(all) == 0 {
		cmd.PrintErrf("No running pods are reported in %s.\n", cmp.Or(namespace, "any namespace"))
	}
	return all, nil
}

// withUses leaves out the pods that have none.
func withUses(listed []podUse, uids []types.UID, uses map[types.UID]api.PodUse) []podUse {
	kept := listed[:0]
	for i, pod := range listed {
		if use, found := uses[uids[i]]; found {
			use.Namespace = pod.Namespace
			use.Name = pod.Name
			pod.PodUse = use
			kept = append(kept, pod)
		}
	}
	return kept
}

func reportedUses(ctx context.Context, c *remote.Cluster) (map[types.UID]api.PodUse, error) {
	reports, err := c.Metrics(ctx, "")
	uses := map[types.UID]api.PodUse{}
	for i := range reports {
		if status := &reports[i].Status; !(remote.Node{Report: status}).Stale() {
			maps.Copy(uses, status.Pods)
		}
	}
	return uses, err
}

// ownersUses is for a caller who may not read the NodeMetrics, which have every namespace's pods.
func ownersUses(
	cmd *cobra.Command, c *remote.Cluster, namespace string, nodes sets.Set[string],
) (map[types.UID]api.PodUse, error) {
	uses := map[types.UID]api.PodUse{}
	for _, reply := range c.AskAsOwner(cmd.Context(), namespace, nodes, 0) {
		if apierrors.IsForbidden(reply.Err) {
			return nil, reply.Err
		} else if reply.Err != nil {
			cmd.PrintErrf("The pods on %s are left out: %s\n", reply.Node, plaintext.Line(reply.Err.Error()))
		}
		maps.Copy(uses, reply.Answer.Pods)
	}
	return uses, nil
}

func drawPods(s *screen, all []podUse, namespaces, wide bool) {
	rows := [][]string{{
		"NAMESPACE", "NAME", "CLASS", "CPU", "MEMORY",
		"THROTTLED", "CPU-WAIT", "NODE",
		"REQUEST", "BORROWED", "MEMORY-WAIT", "DISK-READ,WRITE", "NET-IN,OUT", "IO-WAIT",
	}}
	amount := func(a workload.Amount) string {
		if a == (workload.Amount{}) {
			return "-"
		}
		return a.CPU.String() + "," + a.Memory.Mi()
	}
	for _, u := range all {
		rows = append(rows, []string{
			u.Namespace, u.Name, string(u.Class), millicores(u.CPU), mebibytes(u.Memory),
			percent(u.ThrottledPercent), percent(u.CPUPressurePercent), u.Node,
			amount(u.Request), amount(u.Borrowed), percent(u.MemoryPressurePercent),
			diskRates(u.Use), networkRates(u.Use), percent(u.IOPressurePercent),
		})
	}
	anyRealtime := slices.ContainsFunc(all, func(u podUse) bool { return u.Realtime != nil })
	priorities := [][]string{{"PRIORITY", "NEEDS"}}
	for _, u := range all {
		priorities = append(priorities, priorityCells(u.Realtime))
	}
	anyRequests := slices.ContainsFunc(all, func(u podUse) bool { return u.Requests != nil })
	requests := [][]string{{"REQUESTS/S", "P99"}}
	for _, u := range all {
		requests = append(requests, requestCells(u.Requests))
	}
	for i := range rows {
		if !wide {
			rows[i] = rows[i][:8]
		}
		if anyRealtime {
			rows[i] = append(rows[i], priorities[i]...)
		}
		if anyRequests {
			rows[i] = append(rows[i], requests[i]...)
		}
		if !namespaces {
			rows[i] = rows[i][1:]
		}
	}
	s.table(rows)
	for _, u := range all {
		if u.Requests != nil && u.Requests.Reason != "" {
			s.line("? %s: %s", u.Name, u.Requests.Reason)
		}
	}
}

func requestCells(use *api.RequestUse) []string {
	cells := []string{"-", "-"}
	switch {
	case use == nil:
	case use.Reason != "":
		cells = []string{"?", "?"}
	case use.PerSecond != nil:
		cells[0] = fmt.Sprint(*use.PerSecond)
	}
	if use != nil && use.P99Microseconds != nil {
		cells[1] = health.Microseconds(*use.P99Microseconds).String()
	}
	return cells
}

func priorityCells(use *api.RealtimeUse) []string {
	if use == nil {
		return []string{"-", "-"}
	}
	return []string{percent(&use.PriorityPercent), millicores(use.NeededCPU)}
}
