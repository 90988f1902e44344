package api

import (
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// These bound the nodes and the text that are read, since YAML aliases can expand a small document enormously.
const (
	maxVisits       = 100_000
	maxVisitedBytes = 16 << 20
)

// value is a YAML node that knows its key path. The library's own strict
// decoder names neither the path of a bad value nor the key that was meant.
type value struct {
	*yaml.Node
	path string
	*documentState
}

// documentState is shared by all the values of one document.
type documentState struct {
	visits, visitedBytes int
	// lines maps the key path of each scalar to its line number.
	lines map[string]int
	// show, if set, makes every reader report its current value to it instead of parsing one.
	show func(path, value, takes string, quoted bool)
}

// reader parses a YAML value into the variable that it was made for.
type reader func(value) error

type key struct {
	name string
	read reader
}

// at returns the child with the given name or index, following an alias.
func (v value) at(name string, node *yaml.Node) value {
	v.visits++
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	v.visitedBytes += len(v.path) + len(name) + len(node.Value)
	if v.path != "" && !strings.HasPrefix(name, "[") {
		name = "." + name
	}
	return value{node, v.path + name, v.documentState}
}

func (v value) errorf(format string, args ...any) error {
	where := fmt.Sprintf("line %d: ", v.Line)
	if v.path != "" {
		where += fmt.Sprintf("%.200s: ", v.path)
	}
	return fmt.Errorf("%s%w", where, fmt.Errorf(format, args...))
}

// children returns the content of a mapping or a list. Null holds nothing, so
// a block whose keys are all commented out is fine.
func (v value) children(kind yaml.Kind, want string) ([]*yaml.Node, error) {
	if v.Kind != kind && !isNull(v.Node) {
		return nil, v.errorf("expected %s", want)
	}
	return v.Content, nil
}

// readWith reads the value, unless the document has outgrown its bounds.
func (v value) readWith(read reader) error {
	switch {
	case v.visits > maxVisits:
		return v.errorf("the configuration expands to more than %d values", maxVisits)
	case v.visitedBytes > maxVisitedBytes:
		return v.errorf("the configuration expands to more than %d MiB", maxVisitedBytes>>20)
	}
	return read(v)
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// entries reads a mapping with arbitrary keys, and rejects duplicates.
func entries(read func(name string, v value) error) reader {
	return func(v value) error {
		content, err := v.children(yaml.MappingNode, "keys with values")
		seen := map[string]bool{}
		for i := 0; err == nil && i+1 < len(content); i += 2 {
			name := content[i].Value
			if seen[name] {
				return v.at(name, content[i]).errorf("the key is given twice")
			}
			seen[name] = true
			// Report errors at the key's line: a nested block's content starts a line later.
			child := *content[i+1]
			child.Line = content[i].Line
			err = v.at(name, &child).readWith(func(v value) error { return read(name, v) })
		}
		return err
	}
}

// block reads a mapping with a fixed set of keys.
func block(keys ...key) reader {
	read := entries(func(name string, v value) error {
		if i := slices.IndexFunc(keys, func(k key) bool { return k.name == name }); i >= 0 {
			return keys[i].read(v)
		}
		names := make([]string, len(keys))
		for i, k := range keys {
			names[i] = k.name
		}
		return v.errorf("unknown key%s; the keys here are %s", suggest(name, names), strings.Join(names, ", "))
	})
	return func(v value) error {
		if v.show == nil {
			return read(v)
		}
		for _, k := range keys {
			_ = k.read(v.at(k.name, v.Node))
		}
		return nil
	}
}

func list(read reader) reader {
	return func(v value) error {
		content, err := v.children(yaml.SequenceNode, "a list")
		for i := 0; err == nil && i < len(content); i++ {
			err = v.at(fmt.Sprintf("[%d]", i), content[i]).readWith(read)
		}
		return err
	}
}
