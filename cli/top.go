package cli

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
)

// watchInterval is about how often a busy node reports.
const watchInterval = 5 * time.Second

func topCommand(k *kube) *cobra.Command {
	return group("top", "Show what nodes or pods use", watchable(topNodesCommand(k)), watchable(topPodsCommand(k)))
}

// watchable adds --watch to a command. An error ends the first run; in later runs it is only printed.
func watchable(cmd *cobra.Command) *cobra.Command {
	once := cmd.RunE
	watch := cmd.Flags().BoolP("watch", "w", false, "show it again every 5 seconds")
	cmd.RunE = func(cmd *cobra.Command, args []string) error {
		if err := once(cmd, args); err != nil || !*watch {
			return err
		}
		for {
			select {
			case <-cmd.Context().Done():
				return nil
			case <-time.After(watchInterval):
			}
			separator := "\n"
			if cmd.Flag("output").Value.String() == "yaml" {
				separator = "---\n"
			} else if isTerminal(cmd.OutOrStdout()) {
				separator = "\x1b[H\x1b[2J"
			}
			if _, err := fmt.Fprint(cmd.OutOrStdout(), separator); err != nil {
				return err
			}
			if err := once(cmd, args); err != nil && cmd.Context().Err() == nil {
				cmd.PrintErrln("Error:", err)
			}
		}
	}
	return cmd
}

type nodeUse struct {
	Node        string                `json:"node"`
	Status      string                `json:"status"`
	Allocatable api.Resources         `json:"allocatable"`
	Use         api.Use               `json:"use"`
	Window      *api.Window           `json:"window,omitempty"`
	Classes     map[api.Class]api.Use `json:"classes,omitempty"`
	// Lent is the capacity that the node offers to batch pods, and Borrowed is how much of it they request.
	Lent     api.Resources `json:"lent"`
	Borrowed api.Resources `json:"borrowed"`
	// WhyLent is set where Lent is not what the node could lend.
	WhyLent string `json:"whyLent,omitempty"`
}

// useOf returns a node's use. It leaves out a stale report's figures, which would be mistaken for current ones.
func useOf(n remote.Node, span time.Duration) nodeUse {
	u := nodeUse{
		Node:        n.Name,
		Status:      statusOf(n).Status,
		Allocatable: api.Resources{CPU: n.Status.Allocatable.Cpu(), Memory: n.Status.Allocatable.Memory()},
	}
	if n.Report == nil || n.Stale() {
		return u
	}
	u.Use = n.Report.Node.Use
	u.Classes = map[api.Class]api.Use{}
	for class, load := range n.Report.Classes {
		u.Classes[class] = load.Use
	}
	hasSpan := func(w api.Window) bool { return w.Duration.Duration == span }
	if i := slices.IndexFunc(n.Report.Node.Windows, hasSpan); i >= 0 {
		u.Window = &n.Report.Node.Windows[i]
	}
	if l := n.Report.Lending; l != nil {
		u.Lent = api.Resources{CPU: &l.CPU.Offered, Memory: &l.Memory.Offered}
		u.Borrowed = api.Resources{CPU: &l.CPU.Requested, Memory: &l.Memory.Requested}
		u.WhyLent = whyLent(l, n.Report.Config.Mode)
	}
	return u
}

func whyLent(l *api.Lending, mode api.Mode) string {
	could := "it could lend " + cpuAndMemory(api.Resources{CPU: &l.CPU.Lendable, Memory: &l.Memory.Lendable})
	isHeldUp := func(s api.LendingSum) bool { return s.Requested.Cmp(s.Lendable) > 0 }
	switch {
	case l.CPU.Offered.Equal(l.CPU.Lendable) && l.Memory.Offered.Equal(l.Memory.Lendable):
		return ""
	case mode != api.ModeEnforce:
		return could + ", but its mode is " + string(mode)
	case isHeldUp(l.CPU) || isHeldUp(l.Memory):
		return could + ", but its borrowers hold more"
	}
	return could + ", but an offer moves once a minute, by at least 1% of the node, and is withheld in evictions"
}

func windowFlag(cmd *cobra.Command, span time.Duration) func() (time.Duration, error) {
	cmd.Flags().DurationVar(&span, "window", span, "the window of the percentiles and the histogram: 5m, 30m or 24h")
	return func() (time.Duration, error) {
		if span != 5*time.Minute && span != 30*time.Minute && span != 24*time.Hour {
			return 0, fmt.Errorf("--window: %v is not 5m, 30m or 24h", span)
		}
		return span, nil
	}
}

func topNodesCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "nodes [NODE...]", Aliases: []string{"node", "no"}, ValidArgsFunction: k.names("nodes"),
		Short: "Show nodes' use by class, its percentiles and histogram, and what they lend",
	}
	selector := selectorFlag(cmd, "nodes")
	window := windowFlag(cmd, 5*time.Minute)
	output := formatFlag(cmd, "wide")
	cmd.RunE = func(cmd *cobra.Command, names []string) error {
		span, err := window()
		if err != nil {
			return err
		}
		nodes, err := k.nodes(cmd, *selector, names)
		if err != nil {
			return err
		}
		all := make([]nodeUse, len(nodes))
		for i, n := range nodes {
			all[i] = useOf(n, span)
		}
		return emitList(cmd, output, all, func(s *screen) { drawNodes(s, all, output.wide()) })
	}
	return cmd
}

func drawNodes(s *screen, all []nodeUse, wide bool) {
	classes := slices.DeleteFunc(api.Classes(), func(class api.Class) bool {
		hasClass := func(u nodeUse) bool { return u.Classes[class].CPU != nil }
		return !wide && class != api.ClassBatch && !slices.ContainsFunc(all, hasClass)
	})
	head := []string{"NODE", "CPU", "CPU%", "P50", "P95", "P99", "CPU 0-100%"}
	for _, class := range classes {
		head = append(head, strings.ToUpper(string(class)))
	}
	head = append(head, "MEMORY", "MEMORY%", "LENT", "STATUS")
	if wide {
		head = append(head, "BORROWED", "MEMORY-P95", "BATCH-MEMORY", "CPU-WAIT", "BATCH-DISK", "BATCH-NET", "IO-WAIT")
	}
	rows := [][]string{head}
	for _, u := range all {
		cpu := func(q *resource.Quantity) string { return percentOf(q, u.Allocatable.CPU) }
		row := []string{u.Node, millicores(u.Use.CPU), cpu(u.Use.CPU), "-", "-", "-", "-"}
		memoryP95 := "-"
		if w := u.Window; w != nil {
			row = append(row[:3], cpu(&w.CPU.P50), cpu(&w.CPU.P95), cpu(&w.CPU.P99), bars(w.CPU.Histogram))
			memoryP95 = percentOf(&w.Memory.P95, u.Allocatable.Memory)
		}
		for _, class := range classes {
			row = append(row, millicores(u.Classes[class].CPU))
		}
		memoryPercent := percentOf(u.Use.Memory, u.Allocatable.Memory)
		row = append(row, mebibytes(u.Use.Memory), memoryPercent, cpuAndMemory(u.Lent), u.Status)
		if wide {
			batch := u.Classes[api.ClassBatch]
			row = append(row, cpuAndMemory(u.Borrowed), memoryP95, mebibytes(batch.Memory),
				percent(u.Use.CPUPressurePercent), diskRates(batch), networkRates(batch),
				percent(u.Use.IOPressurePercent))
		}
		rows = append(rows, row)
	}
	s.table(rows)
	// A large fleet always has some such node, and one shows the reason.
	if i := slices.IndexFunc(all, func(u nodeUse) bool { return u.WhyLent != "" }); i >= 0 {
		s.line("LENT is what a node offers now. For %s, %s.", all[i].Node, all[i].WhyLent)
	}
}

// bars draws a histogram in one line. An empty bucket is a dot.
func bars(counts []int32) string {
	var line []rune
	for _, count := range counts {
		bar := '·'
		if count > 0 {
			bar = []rune("▁▂▃▄▅▆▇█")[(8*int64(count)-1)/int64(slices.Max(counts))]
		}
		line = append(line, bar)
	}
	return cmp.Or(string(line), "-")
}

func millicores(q *resource.Quantity) string {
	if q == nil {
		return "-"
	}
	return api.Millicores(1000 * q.AsApproximateFloat64()).String()
}

func mebibytes(q *resource.Quantity) string {
	if q == nil {
		return "-"
	}
	return api.Bytes(q.Value()).Mi()
}

func diskRates(u api.Use) string    { return rates(u.DiskRead, u.DiskWritten) }
func networkRates(u api.Use) string { return rates(u.NetworkReceived, u.NetworkTransmitted) }

// rates writes a pair of bytes a second. A report leaves out one that is close to zero.
func rates(first, second *resource.Quantity) string {
	if first == nil && second == nil {
		return "-"
	}
	format := func(q *resource.Quantity) string {
		return fmt.Sprintf("%.1f", cmp.Or(q, new(resource.Quantity)).AsApproximateFloat64()/(1<<20))
	}
	return format(first) + "," + format(second) + "Mi/s"
}

func cpuAndMemory(r api.Resources) string {
	if r.CPU == nil {
		return "-"
	}
	return millicores(r.CPU) + "," + mebibytes(r.Memory)
}

func percentOf(q, whole *resource.Quantity) string {
	if q == nil || whole.IsZero() {
		return "-"
	}
	return api.Percent(100 * q.AsApproximateFloat64() / whole.AsApproximateFloat64()).String()
}

func percent(p *int32) string {
	if p == nil {
		return "-"
	}
	return api.Percent(*p).String()
}
