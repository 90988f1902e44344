// Command bench measures colocation on the lab's host node, with real pods.
// "bench demo" is the short tour. docs/performance.md gives the method.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"strings"
	"text/tabwriter"

	"github.com/headroom-dev/headroom/test/cluster"
)

func main() {
	rounds := flag.Int("rounds", 5, "windows measured for each condition")
	only := flag.String("only", "", "run only this case: burstable, guaranteed, besteffort, ceiling or delays")
	flag.Parse()
	if err := run(context.Background(), flag.Arg(0) == "demo", *rounds, *only); err != nil {
		fmt.Fprintln(os.Stderr, "bench:", err)
		os.Exit(1)
	}
}

func run(ctx context.Context, isDemo bool, rounds int, only string) error {
	c, err := cluster.Connect()
	if err != nil {
		return fmt.Errorf("%w: use make bench or make demo", err)
	}
	node, err := c.Node(ctx, "host")
	if err != nil {
		return err
	}
	if node.CPUs < 2 {
		return errors.New("the workloads need at least 2 CPUs")
	}
	b := &bench{cluster: c, node: node, scale: node.CPUs / 2, rounds: max(1, rounds)}
	if isDemo {
		return b.demo(ctx)
	}

	type benchmark struct {
		name string
		run  func(context.Context) ([]result, error)
	}
	var all []benchmark
	for _, c := range b.colocations() {
		all = append(all, benchmark{c.name, func(ctx context.Context) ([]result, error) { return b.colocate(ctx, c) }})
	}
	var results []result
	for _, one := range append(all, benchmark{"ceiling", b.ceiling}, benchmark{"delays", b.delays}) {
		if only == "" || only == one.name {
			found, err := one.run(ctx)
			if err != nil {
				return err
			}
			results = append(results, found...)
		}
	}
	if len(results) == 0 {
		return fmt.Errorf("-only: no case is named %q", only)
	}
	return printResults(results)
}

// result is one figure beside its target.
type result struct {
	name, figure, stock, measured, target string
	met                                   bool
}

func printResults(results []result) error {
	rows := [][]string{{"CASE", "FIGURE", "STOCK", "HEADROOM", "TARGET", ""}}
	var err error
	for _, r := range results {
		verdict := "met"
		if !r.met {
			verdict, err = "MISSED", errors.New("a target was missed")
		}
		rows = append(rows, []string{r.name, r.figure, r.stock, r.measured, r.target, verdict})
	}
	return errors.Join(printTable(rows), err)
}

func printTable(rows [][]string) error {
	fmt.Println()
	w := tabwriter.NewWriter(os.Stdout, 0, 0, 3, ' ', 0)
	for _, row := range rows {
		_, _ = fmt.Fprintln(w, strings.Join(row, "\t"))
	}
	return w.Flush()
}

func progress(format string, args ...any) { fmt.Printf(format+"\n", args...) }
