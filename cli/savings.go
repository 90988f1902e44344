package cli

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	"golang.org/x/text/language"
	"golang.org/x/text/message"
	"k8s.io/apimachinery/pkg/util/duration"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/savings"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// topRows is how many namespaces and workloads are shown without -o wide.
const topRows = 10

func savingsCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use:   "savings",
		Short: "Estimate the nodes that lending would free, before any pod is changed",
		Args:  cobra.NoArgs,
	}
	selector := selectorFlag(cmd, "nodes")
	readOptions := savingsFlags(cmd)
	output := formatFlag(cmd, "wide")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		options, err := readOptions()
		if err != nil {
			return err
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		nodes, err := c.Nodes(cmd.Context(), *selector)
		if err != nil {
			return err
		}
		fleet, err := savings.Read(cmd.Context(), c, nodes)
		if err != nil {
			return err
		}
		estimate, err := savings.Of(fleet, options)
		if err != nil {
			return err
		}
		return emit(cmd, output, estimate, func(s *screen) { drawSavings(s, estimate, output.wide()) })
	}
	return cmd
}

func savingsFlags(cmd *cobra.Command) func() (savings.Options, error) {
	var options savings.Options
	f := cmd.Flags()
	f.StringSliceVar(&options.BatchNamespaces, "batch-namespaces", nil,
		"namespaces whose pods are all batch work, beside those that run to completion; * matches any text")
	f.StringVar(&options.PoolLabel, "pool-label", "", "node label that names a pool (default: the cloud's own)")
	prices := f.StringArray("price", nil,
		"a node's cost for an hour, as 0.38, or for one pool as POOL=0.38; repeatable")
	autoscaler := f.String("autoscaler", "",
		"what removes nodes: karpenter, cluster-autoscaler or none (default: the one that runs)")
	return func() (savings.Options, error) {
		options.Autoscaler = savings.Autoscaler(strings.ToLower(strings.TrimSpace(*autoscaler)))
		known := []savings.Autoscaler{"", savings.Karpenter, savings.ClusterAutoscaler, savings.ByHand}
		if !slices.Contains(known, options.Autoscaler) {
			return options, fmt.Errorf("--autoscaler: %.64q is not karpenter, cluster-autoscaler or none", *autoscaler)
		}
		options.Prices = map[string]float64{}
		for _, text := range *prices {
			pool, amount := "", text
			if i := strings.LastIndex(text, "="); i >= 0 {
				pool = strings.TrimSpace(text[:i])
				amount = text[i+1:]
			}
			price, ok := parsePrice(amount)
			if !ok {
				return options, fmt.Errorf("--price: %.64q is not a price above zero, such as 0.38 or POOL=0.38", text)
			}
			options.Prices[pool] = price
		}
		for i, pattern := range options.BatchNamespaces {
			options.BatchNamespaces[i] = strings.TrimSpace(pattern)
		}
		return options, nil
	}
}

func parsePrice(text string) (float64, bool) {
	price, err := strconv.ParseFloat(strings.Trim(text, " $€£¥"), 64)
	return price, err == nil && price > 0 && !math.IsInf(price, 0)
}

func drawSavings(s *screen, e savings.Estimate, wide bool) {
	s.line("%s", savingsHeadline(e))
	for _, held := range e.HeldBack {
		s.line("%s", heldBackText(held))
	}
	s.line("History: %s. Amounts are CPUs, and GiB of memory.", minutesText(e.HistoryMinutes))
	for _, warning := range e.Warnings {
		s.line("Warning: %s.", warning)
	}
	rows := [][]string{{
		"POOL", "NODES", "ALLOCATABLE", "REQUESTED", "USED", "BATCH HOLDS", "LOWEST OFFERS", "BATCH FITS",
		"REMOVABLE", "BY LENDING", "PER MONTH",
	}}
	for _, p := range e.Pools {
		rows = append(rows, []string{
			p.Name, fmt.Sprint(p.Nodes), large(p.Allocatable), large(p.Requested), large(p.Used), large(p.BatchHolds),
			large(p.LowestOffers), large(p.BatchFits),
			fmt.Sprint(p.Removable), fmt.Sprint(p.Freed()), money(p.MoneyPerMonth),
		})
	}
	s.line("")
	s.table(rows)
	s.line("As they are, the nodes could lend %s. LOWEST OFFERS is without the batch work that would borrow,",
		large(e.LendableNow))
	s.line("and without the unused requests that are held back for new pods, or until a day has been measured.")

	rows = [][]string{{"NAMESPACE", "BATCH PODS", "HOLDS", "FITS"}}
	for _, n := range e.Namespaces {
		rows = append(rows, []string{n.Name, fmt.Sprint(n.Pods), large(n.Holds), large(n.Fits)})
	}
	drawTop(s, "Start with these: kubectl label namespace NAME "+api.BorrowKey+"=true", rows, wide)

	rows = [][]string{{"NAMESPACE", "WORKLOAD", "PODS", "REQUESTS", "USES UP TO", "SUGGESTED", "HISTORY"}}
	for _, w := range e.Workloads {
		rows = append(rows, []string{
			w.Namespace, string(w.Name), fmt.Sprint(w.Pods), small(w.Request), small(w.High), small(w.Suggested),
			minutesText(w.Minutes),
		})
	}
	drawTop(s, "The requests that each pod's use calls for. The nodes above do not count on them:", rows, wide)

	s.line("")
	s.line("Assumptions:")
	for _, assumption := range e.Assumptions {
		s.line("  - %s.", assumption)
	}
}

func drawTop(s *screen, title string, rows [][]string, wide bool) {
	if len(rows) == 1 {
		return
	}
	s.line("")
	s.line("%s", title)
	if more := len(rows) - 1 - topRows; more > 0 && !wide {
		s.table(rows[:1+topRows])
		s.line("(%d more are shown with -o wide)", more)
		return
	}
	s.table(rows)
}

func savingsHeadline(e savings.Estimate) string {
	text := fmt.Sprintf("Lending would free %d of %d nodes", e.Freed(), e.Nodes)
	if e.Freed() == 0 {
		text = "Lending would free no node of this fleet, because " + e.Cause
	} else if e.MoneyPerMonth != nil {
		text += ", which cost " + money(e.MoneyPerMonth) + " a month"
	}
	if e.RemovableAnyway > 0 {
		text += fmt.Sprintf(". Tighter packing alone would free another %d", e.RemovableAnyway)
	}
	return text + "."
}

func heldBackText(held savings.HeldBack) string {
	return fmt.Sprintf("Another %d could go, but for %s.", held.Nodes, strings.Join(held.By, " and "))
}

func minutesText(minutes int) string {
	if minutes == 0 {
		return "none"
	}
	return duration.HumanDuration(time.Duration(minutes) * time.Minute)
}

func money(amount *float64) string {
	if amount == nil {
		return "-"
	}
	return message.NewPrinter(language.English).Sprintf("%.0f", *amount)
}

// large writes a pool's amount in CPUs and GiB.
func large(a workload.Amount) string {
	return rough(float64(a.CPU)/1000) + ", " + rough(float64(a.Memory)/(1<<30)) + "Gi"
}

func rough(amount float64) string {
	if amount >= 10 || amount == 0 {
		return fmt.Sprintf("%.0f", amount)
	}
	return fmt.Sprintf("%.1f", amount)
}

// small writes a pod's amount as a manifest would.
func small(a workload.Amount) string { return plan.FormatCPU(a.CPU) + ", " + a.Memory.Mi() }
