package cli

import (
	"context"
	"encoding/csv"
	"errors"
	"fmt"
	"io"
	"strconv"
	"strings"
	"time"

	"github.com/spf13/cobra"
	apierrors "k8s.io/apimachinery/pkg/api/errors"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/cli/usage"
	"github.com/headroom-dev/headroom/internal/plaintext"
)

func usageCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "usage", Short: "Show what each namespace has borrowed, waited for and lost", Args: cobra.NoArgs,
	}
	f := cmd.Flags()
	since := f.String("since", "7d", "the first day, in UTC: so long ago, as 7d, or a date, as 2026-03-01")
	until := f.String("until", "0d", "the last day, in the same way")
	cpuPrice := f.String("cpu-price", "", "the price of one CPU for an hour, as 0.03")
	memoryPrice := f.String("memory-price", "", "the price of one GiB for an hour, as 0.004")
	output := formatFlag(cmd, "csv")
	cmd.RunE = func(cmd *cobra.Command, _ []string) error {
		span, spanErr := parseDays(*since, *until, time.Now())
		cpu, cpuErr := parseOptionalPrice("cpu-price", *cpuPrice)
		memory, memoryErr := parseOptionalPrice("memory-price", *memoryPrice)
		if err := errors.Join(spanErr, cpuErr, memoryErr); err != nil {
			return err
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		ledgers, err := k.ledgers(cmd.Context(), c)
		if err != nil {
			return err
		}
		statement := usage.Of(ledgers, span, usage.Prices{CPU: cpu, Memory: memory})
		if output.name == "csv" {
			return writeUsageCSV(cmd.OutOrStdout(), statement)
		}
		return emit(cmd, output, statement, func(s *screen) { drawUsage(s, statement) })
	}
	return cmd
}

// ledgers has every namespace's, unless -n names one or the caller may read only that of its context.
func (k *kube) ledgers(ctx context.Context, c *remote.Cluster) (map[string]api.UsageStatus, error) {
	ledgers, err := c.Ledgers(ctx, k.overrides.Context.Namespace)
	if apierrors.IsForbidden(err) && k.overrides.Context.Namespace == "" {
		return c.Ledgers(ctx, k.namespace())
	}
	return ledgers, err
}

func parseDays(since, until string, now time.Time) (span usage.Span, err error) {
	from, fromErr := parseDay("since", since, now)
	to, toErr := parseDay("until", until, now)
	kept := usage.Last(api.UsageDays, now)
	switch err := errors.Join(fromErr, toErr); {
	case err != nil:
		return span, err
	case from < kept.From:
		return span, fmt.Errorf("--since: only %d days are kept, from %s on", api.UsageDays, kept.From)
	case from > min(to, kept.To):
		return span, fmt.Errorf("--since: %s is after %s", from, min(to, kept.To))
	}
	return usage.Span{From: from, To: min(to, kept.To)}, nil
}

func parseDay(flag, text string, now time.Time) (string, error) {
	text = strings.ToLower(strings.TrimSpace(text))
	if _, err := time.Parse(time.DateOnly, text); err == nil {
		return text, nil
	}
	before, err := time.ParseDuration(text)
	if days, isDays := strings.CutSuffix(text, "d"); isDays {
		before, err = time.ParseDuration(days + "h")
		before = 24 * min(before.Abs(), 1000*time.Hour)
	}
	if err != nil {
		return "", fmt.Errorf("--%s: %.64q is not a date, such as 2026-03-01, nor a duration, such as 7d", flag, text)
	}
	return now.Add(-before.Abs()).UTC().Format(time.DateOnly), nil
}

func parseOptionalPrice(flag, text string) (float64, error) {
	if text == "" {
		return 0, nil
	}
	price, ok := parsePrice(text)
	if !ok {
		return 0, fmt.Errorf("--%s: %.64q is not a price above zero, such as 0.03", flag, text)
	}
	return price, nil
}

func usageRows(s usage.Statement, number func(float64) string) [][]string {
	rows := [][]string{{
		"NAMESPACE", "CPU-HOURS", "GIB-HOURS", "WAITED-HOURS",
		"EVICTIONS", "LOST-CPU-HOURS", "PARKED-HOURS", "FALLBACKS",
	}}
	if s.Total.Money != nil {
		rows[0] = append(rows[0], "MONEY")
	}
	for _, n := range s.Namespaces {
		row := []string{
			n.Name, number(n.CPUHours), number(n.GiBHours), number(n.WaitedHours), fmt.Sprint(n.Evictions),
			number(n.LostCPUHours), number(n.ParkedHours), fmt.Sprint(n.Fallbacks),
		}
		if n.Money != nil {
			row = append(row, number(*n.Money))
		}
		rows = append(rows, row)
	}
	return rows
}

func drawUsage(s *screen, statement usage.Statement) {
	if len(statement.Namespaces) == 0 {
		s.line("Nothing was borrowed or lost from %s to %s, in UTC.", statement.From, statement.To)
		return
	}
	s.line("From %s to %s, in UTC.", statement.From, statement.To)
	if len(statement.Namespaces) > 1 {
		statement.Namespaces = append(statement.Namespaces, usage.Namespace{Name: "(all)", Figures: statement.Total})
	}
	s.table(usageRows(statement, hours))
}

// hours never rounds something to nothing.
func hours(amount float64) string {
	switch {
	case amount == 0:
		return "0"
	case amount < 0.01:
		return "<0.01"
	}
	return fmt.Sprintf("%.2f", amount)
}

func writeUsageCSV(w io.Writer, s usage.Statement) error {
	rows := usageRows(s, func(amount float64) string { return strconv.FormatFloat(amount, 'f', 6, 64) })
	for i, row := range rows {
		row[0] = plaintext.Line(row[0])
		// A spreadsheet would run it as a formula.
		if strings.IndexAny(strings.TrimSpace(row[0]), "=+-@") == 0 {
			row[0] = "'" + row[0]
		}
		rows[i] = append(row, s.From, s.To)
	}
	copy(rows[0][len(rows[0])-2:], []string{"FROM", "TO"})
	return csv.NewWriter(w).WriteAll(rows)
}
