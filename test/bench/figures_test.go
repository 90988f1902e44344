package main

import (
	"os"
	"path/filepath"
	"testing"
)

const (
	sampleIntro = "# Figures\n\nAn introduction.\n\n" + tableHeader
	diskRows    = "| `disk` (2 AMD)† | Rise | 9 s | 1 s | <= 2 s, met |\n| | Share | | 70% | |\n"
	readRow     = "| `disk-read` (2 AMD)† | Rise | 7 s | 3 s | <= 2 s, **missed** |\n"
)

func pageWith(t *testing.T, text string) string {
	t.Helper()
	file := filepath.Join(t.TempDir(), "figures.md")
	if err := os.WriteFile(file, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return file
}

func expectPage(t *testing.T, file, want string) {
	t.Helper()
	if got, err := os.ReadFile(file); err != nil || string(got) != want {
		t.Errorf("got %v and\n%s\nwant\n%s", err, got, want)
	}
}

func TestARunRewritesOnlyItsOwnCases(t *testing.T) {
	for name, c := range map[string]struct {
		results []result
		want    string
	}{
		"a skipped case changes nothing": {nil, diskRows + readRow},
		"all of a case's rows and its mark go, and it keeps its place": {
			[]result{{"disk", "Rise", "8 s", "4 s", "<= 2 s", false}},
			"| `disk` (8 Intel) | Rise | 8 s | 4 s | <= 2 s, **missed** |\n" + readRow,
		},
		"a new case comes last, and each case's rows stay together": {
			[]result{
				{"nri", "p99", "", "1 ms", "<= 5 ms", true},
				{"disk-read", "Rise", "", "1 s", "<= 2 s", true},
				{"nri", "p50", "", "0.1 ms", "", false},
			},
			diskRows + "| `disk-read` (8 Intel) | Rise | | 1 s | <= 2 s, met |\n" +
				"| `nri` (8 Intel) | p99 | | 1 ms | <= 5 ms, met |\n| | p50 | | 0.1 ms | |\n",
		},
	} {
		t.Run(name, func(t *testing.T) {
			file := pageWith(t, sampleIntro+diskRows+readRow)
			// The second time reads what the first wrote.
			for range 2 {
				if err := recordFigures(file, "8 Intel", c.results); err != nil {
					t.Fatal(err)
				}
				expectPage(t, file, sampleIntro+c.want)
			}
		})
	}
}

func TestAPageThatCannotBeReadIsLeftAlone(t *testing.T) {
	for _, page := range []string{
		"# Figures\n" + diskRows,
		sampleIntro + "| | A row of no case | | 1 | |\n",
		sampleIntro + diskRows + "A note below the table.\n",
	} {
		file := pageWith(t, page)
		if err := recordFigures(file, "8 Intel", []result{{name: "disk"}}); err == nil {
			t.Errorf("no error for\n%s", page)
		}
		expectPage(t, file, page)
	}
}

// A row under another name would never be replaced.
func TestEachCaseInTheManualCanBeRun(t *testing.T) {
	f, err := readFigures(filepath.Join("../..", figuresFile))
	if err != nil || len(f.cases) == 0 {
		t.Fatalf("got %d cases, %v", len(f.cases), err)
	}
	for i, c := range f.cases {
		if _, err := new(bench).choose(c.name); err != nil {
			t.Error(err)
		}
		if indexOfCase(f.cases, c.name) != i {
			t.Errorf("%s is listed twice", c.name)
		}
	}
}
