package cli

import (
	"cmp"
	"fmt"
	"time"

	"github.com/spf13/cobra"

	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/internal/decisions"
)

func explainCommand(k *kube) *cobra.Command {
	cmd := &cobra.Command{
		Use: "explain pod|job [NAMESPACE/]NAME", ValidArgsFunction: k.podWords,
		Short: "Say whether batch work slowed a pod, and what was done to it, when and why",
		Long: "Say whether batch work slowed a pod, and what was done to it, when and why. The pod may be gone.\n" +
			"For a pod that waits for lent capacity, or for a Job, say what it waits for.",
	}
	var question explain.Question
	output := formatFlag(cmd, "wide")
	at := cmd.Flags().String("at", "",
		"ask about a time, as 14:05 or 2026-03-05T03:00:00Z, or so long ago, as 2h; later records are left out")
	since := cmd.Flags().String("since", "", "show the pod's history from such a time on (default: the last hour)")
	cmd.Flags().StringVar(&question.Node, "node", "", "ask only this node's agent")
	cmd.RunE = func(cmd *cobra.Command, args []string) (err error) {
		if len(args) == 2 && (args[0] == "job" || args[0] == "jobs") {
			return explainJob(cmd, k, args[1], output)
		}
		question.Namespace, question.Name, err = k.pod(args)
		if err != nil {
			return err
		}
		question.Since, question.Until, err = parseSpan(*since, *at, time.Now())
		if err != nil {
			return err
		}
		c, err := k.connect()
		if err != nil {
			return err
		}
		account, err := explain.Pod(cmd.Context(), c, question)
		if err != nil {
			return err
		}
		return emit(cmd, output, account, func(s *screen) { drawAccount(s, account, output.wide()) })
	}
	return cmd
}

func explainJob(cmd *cobra.Command, k *kube, name string, output *format) error {
	namespace, name, err := k.pod([]string{name})
	if err != nil {
		return err
	}
	c, err := k.connect()
	if err != nil {
		return err
	}
	account, err := explain.Job(cmd.Context(), c, namespace, name)
	if err != nil {
		return err
	}
	return emit(cmd, output, account, func(s *screen) {
		s.line("Job:      %s/%s (%s)", account.Namespace, account.Name, account.State)
		if account.Fallback != "" {
			s.line("Fallback: %s", account.Fallback)
		}
		for _, eviction := range account.Evictions {
			s.line("Eviction: %s", eviction)
		}
		if len(account.Waiting) == 0 {
			s.line("It waits for nothing.")
		}
		drawWaiting(s, account.Waiting)
	})
}

func drawWaiting(s *screen, causes []string) {
	if len(causes) > 0 {
		s.line("")
		s.line("Why it waits:")
	}
	for _, cause := range causes {
		s.line("  %s", cause)
	}
}

// recentRecords is how many records are shown without -o wide.
const recentRecords = 20

func drawAccount(s *screen, a explain.Account, wide bool) {
	s.line("Pod:      %s/%s (%s), node %s, class %s",
		a.Namespace, a.Name, a.State, nodeOf(a), cmp.Or(a.Class, "unknown"))
	if a.Fared != nil {
		s.line("Slowed:   %s", a.Fared.Summary)
	}
	if a.Fared != nil && a.Fared.Latency != "" {
		s.line("Latency:  %s", a.Fared.Latency)
	}
	s.line("Verdict:  %s", a.Summary)
	if a.Admission != "" {
		s.line("Borrow:   %s", a.Admission)
	}
	if a.Priority != "" {
		s.line("Priority: %s", a.Priority)
	}
	if a.TailLatency != "" {
		s.line("Node:     TailLatency is %s", a.TailLatency)
	}
	for _, feature := range a.Steering {
		s.line("Node:     %s", feature)
	}
	drawWaiting(s, a.Waiting)
	drawSlowdown(s, a.Fared, wide)
	section := func(title string, count int) {
		if count > 0 {
			s.line("")
			s.line("%s:", title)
		}
	}
	section("In force", len(a.InForce))
	for _, e := range a.InForce {
		s.line("  %s, by %s: %s", decisions.Current(e.Record), e.Policy, decisions.Why(e.Record))
	}
	section("Headroom's records", len(a.Records))
	if earlier := len(a.Records) - recentRecords; earlier > 0 && !wide {
		s.line("  (%d earlier ones are shown with -o wide)", earlier)
		a.Records = a.Records[earlier:]
	}
	for _, e := range a.Records {
		s.line("  %s  %s", e.Time.UTC().Format(time.RFC3339), describeEntry(e))
		s.line("      because %s [config %s]", decisions.Why(e.Record), cmp.Or(e.Config, "unknown"))
	}
	section("Other causes", len(a.Others))
	for _, c := range a.Others {
		s.line("  %s  %s: %s", c.Time.UTC().Format(time.RFC3339), c.Actor, c.What)
	}
	section("Could not read", len(a.Gaps))
	for _, gap := range a.Gaps {
		s.line("  %s", gap)
	}
}

func nodeOf(a explain.Account) string {
	if a.Verdict == explain.Waiting {
		return "none"
	}
	return cmp.Or(a.Node, "unknown")
}

func describeEntry(e decisions.Entry) string {
	text := fmt.Sprint(e.Policy, ": ", decisions.ViewOf(e.Record).Did)
	if e.Times > 1 {
		text += fmt.Sprintf(" (the last of %d)", e.Times)
	}
	return text
}
