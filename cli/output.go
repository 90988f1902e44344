package cli

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"slices"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/spf13/cobra"
	"golang.org/x/term"
	"k8s.io/apimachinery/pkg/util/duration"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/internal/plaintext"
)

// format is the value of the -o flag. An empty name selects the command's own text output.
type format struct {
	name    string
	allowed []string
}

func formatFlag(cmd *cobra.Command, allowed ...string) *format {
	f := &format{allowed: append(allowed, "json", "yaml")}
	cmd.Flags().VarP(f, "output", "o", f.choices())
	_ = cmd.RegisterFlagCompletionFunc("output", cobra.FixedCompletions(f.allowed, cobra.ShellCompDirectiveNoFileComp))
	return f
}

func (f *format) choices() string {
	return strings.Join(f.allowed[:len(f.allowed)-1], ", ") + " or " + f.allowed[len(f.allowed)-1]
}

func (f *format) String() string { return f.name }
func (*format) Type() string     { return "format" }

func (f *format) Set(name string) error {
	if !slices.Contains(f.allowed, name) {
		return fmt.Errorf("%q is not %s", name, f.choices())
	}
	f.name = name
	return nil
}

func (f *format) wide() bool { return f.name == "wide" }

// emit prints a value as JSON or YAML if -o asks for that, and otherwise prints what draw produces.
func emit[T any](cmd *cobra.Command, f *format, value T, draw func(*screen)) (err error) {
	var text []byte
	switch f.name {
	case "json":
		text, err = json.MarshalIndent(value, "", "  ")
		text = append(text, '\n')
	case "yaml":
		text, err = yaml.Marshal(value)
	default:
		colour := isTerminal(cmd.OutOrStdout()) && os.Getenv("NO_COLOR") == "" && os.Getenv("TERM") != "dumb"
		s := &screen{colour: colour}
		draw(s)
		text = []byte(s.String())
	}
	if err == nil {
		_, err = cmd.OutOrStdout().Write(text)
	}
	return err
}

// emitList is emit for a list that grows with the cluster. It converts a few items at a time to YAML, whose library
// needs many times the text's size in memory.
func emitList[T any](cmd *cobra.Command, f *format, items []T, draw func(*screen)) error {
	const atOnce = 100
	if f.name != "yaml" || len(items) == 0 {
		return emit(cmd, f, items, draw)
	}
	for part := range slices.Chunk(items, atOnce) {
		if err := emit(cmd, f, part, draw); err != nil {
			return err
		}
	}
	return nil
}

func isTerminal(w io.Writer) bool {
	file, ok := w.(*os.File)
	return ok && term.IsTerminal(int(file.Fd()))
}

// screen builds human-readable output, with control characters escaped.
type screen struct {
	strings.Builder
	colour bool
}

func (s *screen) line(format string, args ...any) {
	s.WriteString(plaintext.Line(fmt.Sprintf(format, args...)) + "\n")
}

func (s *screen) table(rows [][]string) {
	widths := make([]int, len(rows[0]))
	for _, row := range rows {
		for i := range row {
			row[i] = plaintext.Line(row[i])
			widths[i] = max(widths[i], utf8.RuneCountInString(row[i]))
		}
	}
	for _, row := range rows {
		var line string
		for i, cell := range row {
			line += s.paint(cell) + strings.Repeat(" ", widths[i]+3-utf8.RuneCountInString(cell))
		}
		s.WriteString(strings.TrimRight(line, " ") + "\n")
	}
}

func (s *screen) paint(cell string) string {
	// ANSI colour codes.
	const red, green, yellow = 31, 32, 33
	colour := 0
	switch {
	case !s.colour:
	case cell == "failed" || cell == stale || cell == noReport || cell == noAgent ||
		strings.Contains(cell, "Failing") || strings.Contains(cell, "BadConfig"):
		colour = red
	case cell == "ok" || cell == "Active" || cell == "Enforcing":
		colour = green
	case cell == "limited" || cell == "Unsupported" || cell == "Observing" || cell == "Draining":
		colour = yellow
	}
	if colour == 0 {
		return cell
	}
	return fmt.Sprintf("\x1b[%dm%s\x1b[0m", colour, cell)
}

func ago(t time.Time) string {
	if t.IsZero() {
		return "-"
	}
	return duration.HumanDuration(time.Since(t))
}
