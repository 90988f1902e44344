package decisions

import (
	"cmp"
	"fmt"
	"path"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// Describe says what a write did, with values as an operator would write them.
func Describe(r plan.Record) string { return describeAs(r, "") }

// describeAs is Describe with an auxiliary, such as "would be ", before the verb.
func describeAs(r plan.Record, auxiliary string) string {
	c := r.Change
	what := c.What + ofTarget(r)
	switch {
	// A record stored without a Change has only the file's raw values.
	case c.What == "":
		return fmt.Sprintf("%s %schanged from %q to %q", FileOf(r), auxiliary, r.Old, r.New)
	case c.From == "" && c.To == "":
		return fmt.Sprintf("%s %sremoved", what, auxiliary)
	case c.From == "":
		return fmt.Sprintf("%s %sset to %s", what, auxiliary, c.To)
	case c.To == "":
		onTarget := strings.Replace(ofTarget(r), " of ", " on ", 1)
		return fmt.Sprintf("%s of %s%s %sremoved", c.What, c.From, onTarget, auxiliary)
	case c.From == c.To:
		return fmt.Sprintf("%s %sset to %s", what, auxiliary, c.To)
	}
	return fmt.Sprintf("%s %s%s from %s to %s", what, auxiliary, c.Verb, c.From, c.To)
}

func describeFailure(r plan.Record) string {
	switch {
	case r.File == "":
		return "failed"
	case r.Old == "" && r.New == "" || r.Change.What == "":
		return "could not use " + FileOf(r)
	}
	return describeAs(r, "could not be ")
}

// Current names a setting with the value that a record has left in it, as in "CPU limit: 500m".
func Current(r plan.Record) string {
	if r.Change.What == "" {
		return fmt.Sprintf("%s: %s", FileOf(r), r.New)
	}
	return fmt.Sprintf("%s%s: %s", r.Change.What, ofTarget(r), cmp.Or(r.Change.To, "none"))
}

// Capitalize returns text with its first letter in upper case.
func Capitalize(text string) string {
	first, size := utf8.DecodeRuneInString(text)
	if size == 0 {
		return ""
	}
	return string(unicode.ToUpper(first)) + text[size:]
}

func formatBytes(number string) string {
	amount, _ := strconv.ParseInt(number, 10, 64)
	return plan.FormatBytes(api.Bytes(amount))
}

// FileOf names the record's file, with its container.
func FileOf(r plan.Record) string {
	if r.File == "" {
		return ""
	}
	return r.File + ofTarget(r)
}

// ofTarget names the record's container. It is empty for the pod's own cgroup.
func ofTarget(r plan.Record) string {
	// A pod's cgroup has "pod" in its name. A container's ID is hexadecimal, so it cannot.
	isContainer := r.Cgroup != "" && !strings.Contains(path.Base(string(r.Cgroup)), "pod")
	if r.Owner.UID != "" && r.Owner.Container == "" && isContainer {
		return " of the sandbox or a new container"
	}
	return ofContainer(r.Owner)
}
