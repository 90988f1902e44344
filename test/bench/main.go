// Command bench measures Headroom on the lab, with real pods, and writes the results to docs/reference/figures.md.
// docs/reference/performance.md gives the method. "bench demo" is the short tour, and writes nothing.
package main

import (
	"context"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"text/tabwriter"

	"k8s.io/klog/v2"

	"github.com/headroom-dev/headroom/test/cluster"
)

func main() {
	rounds := flag.Int("rounds", 5,
		"measure so many windows of 10 s for each condition, or three times as many short turns")
	only := flag.String("only", "", onlyUsage)
	flag.Parse()
	// client-go logs each request that is cancelled.
	klog.SetLogger(klog.Logger{})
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

	chosen, err := b.choose(only)
	if err != nil {
		return err
	}
	return runAndRecord(ctx, chosen, filepath.Join(c.Source, figuresFile))
}

// runAndRecord records each case as it ends, so that a failure hours later does not lose it.
func runAndRecord(ctx context.Context, chosen []benchmark, file string) error {
	cpus, err := describeCPUs()
	if err != nil {
		return err
	}
	if _, err := readFigures(file); err != nil {
		return err
	}
	var results []result
	for _, one := range chosen {
		found, err := one.run(ctx)
		if err != nil {
			return err
		}
		for _, r := range found {
			progress("%s: %s is %s", r.name, r.figure, r.measured)
		}
		if err := recordFigures(file, cpus, found); err != nil {
			return err
		}
		results = append(results, found...)
	}
	return printResults(results)
}

func printResults(results []result) error {
	if len(results) == 0 {
		return nil
	}
	rows := [][]string{{"CASE", "FIGURE", "BASELINE", "RESULT", "TARGET", ""}}
	var err error
	for _, r := range results {
		verdict := "met"
		if r.target == "" {
			verdict = ""
		} else if r.missed() {
			verdict = "MISSED"
			err = errors.New("a target was missed")
		}
		rows = append(rows, []string{r.name, r.figure, r.baseline, r.measured, r.target, verdict})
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
