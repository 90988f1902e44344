package cli

import (
	"bytes"
	"cmp"
	"context"
	_ "embed"
	"errors"
	"fmt"
	"html/template"
	"os"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	"k8s.io/apimachinery/pkg/util/duration"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/workload"
)

//go:embed report.html
var reportTemplate string

// These keep the page under 2 MB, however large the fleet. Nodes in trouble come first.
const (
	listedNodes, detailedNodes = 2000, 20
	listedPools                = 100
	// reportRecords is how many decision records each detailed node shows.
	reportRecords = 15
)

type page struct {
	Made     time.Time
	Window   string
	Warnings []string
	// Usage, Savings and Health are nil if they are unknown.
	Usage    *pageUsage
	Savings  *savings.Estimate
	Health   *pageHealth
	Services []pageService
	// Targets counts the workloads with a latency target, and TargetsMet those that met it in 95% of their minutes.
	Targets, TargetsMet int
	Incidents           []pageIncident
	// Namespace is set on the page of a namespace's owner, which has no savings and no nodes.
	Namespace string

	Total           int
	Nodes, Detailed []pageNode
	// The sums are over the nodes with a fresh report.
	Reporting                        int
	Allocatable, Use, Lent, Borrowed api.Resources
	Histogram                        []int32
}

type pageNode struct {
	nodeUse
	State    nodeStatus
	Hardware string
	NUMA     []pageNUMA
	Pins     []api.Pin
	Records  remote.Records
}

func reportCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use:               "report [NODE...]",
		Short:             "Write one HTML page on what was saved, services' latency, lost work and the nodes",
		ValidArgsFunction: k.names("nodes"),
	}
	selector := selectorFlag(cmd, "nodes")
	window := windowFlag(cmd, 24*time.Hour)
	readOptions := savingsFlags(cmd)
	file := cmd.Flags().StringP("output", "o", "",
		"the file to write (default: the standard output, or on a terminal, headroom-report.html)")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		span, windowErr := window()
		options, optionsErr := readOptions()
		if err := errors.Join(windowErr, optionsErr); err != nil {
			return err
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		isForNodes := len(names) > 0 || *selector != ""
		isForTeam := k.overrides.Context.Namespace != "" && !isForNodes
		var p *page
		if !isForTeam {
			p, err = gather(cmd.Context(), c, *selector, names, span, options)
		}
		if isForTeam || apierrors.IsForbidden(err) && !isForNodes {
			p, err = gatherForOwner(cmd.Context(), c, k.namespace())
		}
		if err != nil {
			return err
		}
		if ledgers, err := c.Ledgers(cmd.Context(), p.Namespace); err == nil {
			p.addUsage(ledgers, options.Prices[""])
		} else {
			p.Warnings = append(p.Warnings, "What was borrowed and lost is unknown: "+err.Error())
		}
		var html bytes.Buffer
		if err := p.render(&html); err != nil {
			return err
		}
		if *file == "-" || *file == "" && !isTerminal(cmd.OutOrStdout()) {
			_, err := html.WriteTo(cmd.OutOrStdout())
			return err
		}
		name := cmp.Or(*file, "headroom-report.html")
		if err := os.WriteFile(name, html.Bytes(), 0o600); err != nil {
			return err
		}
		cmd.PrintErrln("Wrote", name)
		return nil
	}
	return cmd
}

// gather collects the page's data. What cannot be read, as when the caller lacks permission, becomes a warning.
func gather(
	ctx context.Context, c *remote.Cluster, selector string, only []string, span time.Duration, options savings.Options,
) (*page, error) {
	nodes, err := c.Nodes(ctx, selector, only...)
	if err != nil {
		return nil, err
	}
	topologies, err := c.Topologies(ctx)
	if err != nil {
		return nil, err
	}
	fleet, readErr := savings.Read(ctx, c, nodes)
	p := newPage(fleet, topologies, span, time.Now())
	if readErr == nil {
		readErr = p.addSavings(fleet, options)
	}
	if readErr != nil {
		p.Warnings = append(p.Warnings, "The savings are unknown: "+readErr.Error())
	}

	var names []string
	for _, n := range p.Detailed {
		names = append(names, n.Node)
	}
	if len(names) == 0 {
		return p, nil
	}
	records, err := c.Records(ctx, reportRecords, names...)
	for i := range p.Detailed {
		p.Detailed[i].Records.Err = err
		if err == nil {
			p.Detailed[i].Records = records[i]
			slices.Reverse(records[i].Answer.Entries)
		}
	}
	return p, nil
}

func newPage(fleet *savings.Fleet, topologies []api.NodeTopology, span time.Duration, now time.Time) *page {
	p := &page{
		Made:      now.UTC(),
		Window:    strings.NewReplacer("h0m0s", "h", "m0s", "m").Replace(span.String()),
		Total:     len(fleet.Nodes),
		Health:    healthOf(fleet.Histories, now.UTC()),
		Incidents: incidentsOf(fleet.Histories),
		Histogram: make([]int32, 10),
	}
	p.addServices(fleet.Histories)
	for _, n := range fleet.Nodes {
		p.add(pageNode{nodeUse: useOf(n, span), State: statusOf(n)})
	}
	p.Warnings = fleetWarnings(p.Nodes)
	if fleet.HistoryErr != nil {
		p.Warnings = append(p.Warnings, fmt.Sprintf("The services' health leaves out %d nodes, whose history "+
			"cannot be read: %v", len(fleet.Nodes)-len(fleet.Histories), fleet.HistoryErr))
	}

	slices.SortStableFunc(p.Nodes, func(a, b pageNode) int { return len(troubles(b.State)) - len(troubles(a.State)) })
	p.Nodes = p.Nodes[:min(len(p.Nodes), listedNodes)]
	p.Detailed = p.Nodes[:min(len(p.Nodes), detailedNodes)]
	for i := range p.Detailed {
		node := &p.Detailed[i]
		if t := slices.IndexFunc(topologies, func(t api.NodeTopology) bool { return t.Name == node.Node }); t >= 0 {
			node.Hardware = topologies[t].Status.Summary
			node.NUMA = numaLayout(topologies[t].Status)
			node.Pins = topologies[t].Status.Pins
		}
	}
	return p
}

func (p *page) addSavings(fleet *savings.Fleet, options savings.Options) error {
	// The page has its own warning for this.
	fleet.HistoryErr = nil
	estimate, err := savings.Of(fleet, options)
	if err != nil {
		return err
	}
	estimate.Pools = estimate.Pools[:min(len(estimate.Pools), listedPools)]
	estimate.Namespaces = estimate.Namespaces[:min(len(estimate.Namespaces), topRows)]
	estimate.Workloads = estimate.Workloads[:min(len(estimate.Workloads), topRows)]
	p.Savings = &estimate
	p.Warnings = append(p.Warnings, estimate.Warnings...)
	return nil
}

func (p *page) add(n pageNode) {
	p.Nodes = append(p.Nodes, n)
	if n.Use.CPU == nil {
		return
	}
	sum := func(total *api.Resources, more api.Resources) {
		total.CPU = cmp.Or(total.CPU, new(resource.Quantity))
		total.Memory = cmp.Or(total.Memory, new(resource.Quantity))
		total.CPU.Add(ptr.Deref(more.CPU, resource.Quantity{}))
		total.Memory.Add(ptr.Deref(more.Memory, resource.Quantity{}))
	}
	p.Reporting++
	sum(&p.Allocatable, n.Allocatable)
	sum(&p.Use, n.Use.Resources)
	sum(&p.Lent, n.Lent)
	sum(&p.Borrowed, n.Borrowed)
	for i := 0; n.Window != nil && i < min(len(n.Window.CPU.Histogram), len(p.Histogram)); i++ {
		p.Histogram[i] += n.Window.CPU.Histogram[i]
	}
}

// render writes the page as HTML. html/template escapes markup, but lets invisible characters through.
func (p *page) render(into *bytes.Buffer) error {
	t, err := template.New("report").Funcs(template.FuncMap{
		"cpu": millicores, "memory": mebibytes, "both": cpuAndMemory, "percent": percentOf, "bars": pageBars,
		"did": describeEntry, "why": decisions.Why, "subject": decisions.Subject, "classes": api.Classes,
		"large": large, "small": small, "money": money, "minutes": minutesText, "headline": savingsHeadline,
		"suffered": explain.Suffered, "blamed": explain.Blamed, "responded": explain.Responded,
		"share": func(part, whole workload.Amount) api.Percent {
			return api.Percent(100 * part.CPU / max(1, whole.CPU))
		},
		"cpus":  func(a workload.Amount) string { return rough(float64(a.CPU)/1000) + " CPUs" },
		"rough": rough, "hours": hours, "heldBack": heldBackText,
		"grouped": func(amount float64) string {
			if amount < 10 {
				return hours(amount)
			}
			return money(&amount)
		},
		"seconds":      func(n int64) string { return duration.HumanDuration(time.Duration(n) * time.Second) },
		"milliseconds": func(n int64) string { return duration.HumanDuration(time.Duration(n) * time.Millisecond) },
		"minute":       func(t time.Time) string { return t.UTC().Format("Jan 2 15:04") },
		"time":         func(t time.Time) string { return t.UTC().Format(time.DateTime) },
	}).Parse(reportTemplate)
	if err != nil {
		return err
	}
	var html strings.Builder
	err = t.Execute(&html, p)
	for line := range strings.Lines(html.String()) {
		into.WriteString(plaintext.Line(strings.TrimSuffix(line, "\n")) + "\n")
	}
	return err
}
