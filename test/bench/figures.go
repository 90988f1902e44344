package main

import (
	"errors"
	"fmt"
	"os"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
)

const (
	// figuresFile is in the checkout, and ends with the table.
	figuresFile = "docs/reference/figures.md"
	tableHeader = "| Case (CPUs) | Figure | Baseline | Result | Target |\n|---|---|---|---|---|\n"
)

// result is one figure beside its target. name is the case, as -only takes it.
type result struct {
	name, figure, baseline, measured, target string
	met                                      bool
}

func (r result) missed() bool { return r.target != "" && !r.met }

// figures is the page of current figures. It is rewritten case by case, since a run may measure only some.
type figures struct {
	intro string
	cases []caseRows
}

// caseRows is a case's lines of the table. Only the first names the case.
type caseRows struct{ name, lines string }

func readFigures(file string) (figures, error) {
	page, err := os.ReadFile(file)
	if err != nil {
		return figures{}, err
	}
	intro, table, found := strings.Cut(string(page), tableHeader)
	if !found {
		return figures{}, fmt.Errorf("%s lacks the table's header", file)
	}
	f := figures{intro: intro}
	for line := range strings.Lines(table) {
		row := strings.TrimSpace(line) + "\n"
		rest, namesCase := strings.CutPrefix(row, "| `")
		switch {
		case namesCase:
			name, _, _ := strings.Cut(rest, "`")
			f.cases = append(f.cases, caseRows{name, row})
		case strings.HasPrefix(row, "| |") && len(f.cases) > 0:
			f.cases[len(f.cases)-1].lines += row
		default:
			return figures{}, fmt.Errorf("%s: %q is not a row of a case", file, line)
		}
	}
	return f, nil
}

// recordFigures replaces the rows of the cases that the results name, and adds new cases at the end.
func recordFigures(file, cpus string, results []result) error {
	f, err := readFigures(file)
	if err != nil {
		return err
	}
	for _, fresh := range rowsOf(cpus, results) {
		if i := indexOfCase(f.cases, fresh.name); i >= 0 {
			f.cases[i] = fresh
		} else {
			f.cases = append(f.cases, fresh)
		}
	}
	page := f.intro + tableHeader
	for _, c := range f.cases {
		page += c.lines
	}
	// The lab runs as root. Writing in place, unlike a rename, leaves the file with its owner.
	return os.WriteFile(file, []byte(page), 0o644)
}

func indexOfCase(cases []caseRows, name string) int {
	return slices.IndexFunc(cases, func(c caseRows) bool { return c.name == name })
}

func rowsOf(cpus string, results []result) (cases []caseRows) {
	for _, r := range results {
		if i := indexOfCase(cases, r.name); i >= 0 {
			cases[i].lines += r.row("")
		} else {
			cases = append(cases, caseRows{r.name, r.row(fmt.Sprintf("`%s` (%s)", r.name, cpus))})
		}
	}
	return cases
}

func (r result) row(label string) string {
	target := r.target
	if r.missed() {
		target += ", **missed**"
	} else if target != "" {
		target += ", met"
	}
	line := "|"
	for _, cell := range []string{label, r.figure, r.baseline, r.measured, target} {
		if cell != "" {
			line += " " + cell
		}
		line += " |"
	}
	return line + "\n"
}

// describeCPUs tells one machine's figures from another's, as in "2 AMD".
func describeCPUs() (string, error) {
	proc, err := procfs.NewDefaultFS()
	if err != nil {
		return "", err
	}
	cpus, err := proc.CPUInfo()
	if err != nil || len(cpus) == 0 {
		return "", errors.Join(err, errors.New("/proc/cpuinfo lists no CPU"))
	}
	vendor := strings.NewReplacer("Authentic", "", "Genuine", "").Replace(cpus[0].VendorID)
	return strings.TrimSpace(fmt.Sprintf("%d %s", len(cpus), vendor)), nil
}
