package cli

import (
	"cmp"
	"fmt"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
)

// These statuses are shown for a node whose report is too old or missing, or whose agent has stopped since.
const stale, noReport, noAgent = "Stale", "NoReport", "NoAgent"

type nodeStatus struct {
	Node     string           `json:"node"`
	Status   string           `json:"status"`
	Updated  time.Time        `json:"updated,omitzero"`
	Config   api.ConfigStatus `json:"config,omitzero"`
	Features []api.Feature    `json:"features,omitempty"`
}

func statusOf(n remote.Node) nodeStatus {
	if n.Report == nil {
		return nodeStatus{Node: n.Name, Status: noReport}
	}
	s := nodeStatus{n.Name, n.Report.Summary.Status, n.Report.UpdateTime.Time, n.Report.Config, n.Report.Features}
	if n.Stale() {
		s.Status = stale
	}
	return s
}

// states summarises the features: it counts those that are Active or Observing, and names the rest.
func (s nodeStatus) states() string {
	var parts []string
	order := []api.FeatureState{
		api.StateFailing, api.StateActive, api.StateObserving, api.StateOff, api.StateUnsupported,
	}
	for _, state := range order {
		var names []string
		for _, f := range s.Features {
			if f.State == state {
				names = append(names, string(f.Name))
			}
		}
		if len(names) > 0 && (state == api.StateActive || state == api.StateObserving) {
			parts = append(parts, fmt.Sprint(len(names), " ", state))
		} else if len(names) > 0 {
			parts = append(parts, fmt.Sprint(state, ": ", strings.Join(names, ",")))
		}
	}
	return cmp.Or(strings.Join(parts, "; "), "-")
}

func statusCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "status [NODE...]",
		Short: "Show each feature's state and the configuration's revision, by node",
		Long: "Show each feature's state and the configuration's revision, by node.\n" +
			"With names, or with -o wide, each feature gets a line with its reason.",
		ValidArgsFunction: k.names("nodes"),
	}
	selector := selectorFlag(cmd, "nodes")
	output := formatFlag(cmd, "wide")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		nodes, err := k.nodes(cmd, *selector, names)
		if err != nil {
			return err
		}
		all := make([]nodeStatus, len(nodes))
		lacksAgent := k.lacksAgent(cmd)
		for i, n := range nodes {
			all[i] = statusOf(n)
			if n.Report != nil && !n.Stale() && lacksAgent(n) {
				all[i].Status = noAgent
			}
		}
		return emitList(cmd, output, all, func(s *screen) { drawStatus(s, all, output.wide() || len(names) > 0) })
	}
	return cmd
}

// lacksAgent returns a test for a node that should have a ready agent and has none. It never holds if that cannot
// be read, or if the agents run without the chart.
func (k *kube) lacksAgent(cmd *cobra.Command) func(remote.Node) bool {
	never := func(remote.Node) bool { return false }
	c, err := k.connect()
	if err != nil {
		return never
	}
	set, setErr := c.DaemonSet(cmd.Context())
	agents, err := c.Agents(cmd.Context(), "")
	if set == nil || setErr != nil || err != nil {
		return never
	}
	ready := remote.ReadyByNode(agents)
	return func(n remote.Node) bool { return n.WantsAgent(set) && !ready[n.Name] }
}

func drawStatus(s *screen, all []nodeStatus, detailed bool) {
	rows := [][]string{{"NODE", "STATUS", "POOL", "CONFIG", "UPDATED", "FEATURES"}}
	features := [][]string{{"NODE", "FEATURE", "STATE", "REASON"}}
	var refusal string
	for _, n := range all {
		pool := cmp.Or(n.Config.Pool, "-")
		revision := cmp.Or(n.Config.Revision, "-")
		rows = append(rows, []string{n.Node, n.Status, pool, revision, ago(n.Updated), n.states()})
		for _, f := range n.Features {
			features = append(features, []string{n.Node, string(f.Name), string(f.State), f.Reason})
		}
		refusal = cmp.Or(refusal, n.Config.Error)
	}
	s.table(rows)
	if detailed {
		s.line("")
		s.table(features)
	}
	if refusal != "" {
		s.line("")
		s.line("The latest configuration is refused: %s", refusal)
	}
}

func selectorFlag(cmd *cobra.Command, what string) *string {
	return cmd.Flags().StringP("selector", "l", "", "label selector for the "+what)
}

func (k *kube) nodes(cmd *cobra.Command, selector string, names []string) ([]remote.Node, error) {
	c, err := k.connect()
	if err != nil {
		return nil, err
	}
	nodes, err := c.Nodes(cmd.Context(), selector, names...)
	if err == nil && len(nodes) == 0 {
		cmd.PrintErrln("No nodes found.")
	}
	return nodes, err
}
