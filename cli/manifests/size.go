package manifests

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"
)

// The limits of one file. docs/reference/cli.md states them.
const (
	// MaxBytes leaves room for the output of a large chart, with its CRDs.
	MaxBytes = 16 << 20
	// maxWrittenOut bounds the text once it is indented, and each alias is replaced by what it stands for.
	maxWrittenOut = 32 << 20
	// maxValues counts keys too. It is more than 16 MiB of ordinary manifests have.
	maxValues = 3_000_000
	// maxDepth leaves room for the schemas in CRDs, which spend two levels on each of their own.
	maxDepth = 200
)

// size is how much of the limits a file has used.
type size struct{ values, writtenOut int }

// shape is what measuring a document has shown of its text.
type shape struct {
	empty bool
	// flow is whether it starts with a brace, as JSON does.
	flow bool
	// shares is whether it has an alias or a merge key.
	shares bool
	// widest is the most keys in one mapping.
	widest int
}

func (s *size) measure(text source) (shape, error) {
	m := &measurement{size: s, open: map[*yaml.Node]bool{}}
	if text.isJSON {
		var value any
		if err := json.Unmarshal([]byte(text.text), &value); err != nil {
			return shape{}, err
		}
		m.shape = shape{empty: value == nil, flow: true}
		err := m.addJSON(value, 1)
		return m.shape, err
	}
	if mostValues(text.text) > maxValues {
		return shape{}, fmt.Errorf("it has too many values: the most is %d million, counted by these characters: %s",
			maxValues/1_000_000, valueMarks)
	}
	root, err := text.tree()
	if root == nil {
		return shape{empty: true}, err
	}
	top := root.Content[0]
	if top.Kind == yaml.ScalarNode && top.Tag == "!!null" {
		return shape{empty: true}, nil
	}
	mayGiveKind := func(node *yaml.Node) bool { return node.Value == "kind" || node.Tag == "!!merge" }
	if top.Kind != yaml.MappingNode || !slices.ContainsFunc(top.Content, mayGiveKind) {
		return shape{}, errNoKind
	}
	m.shape.flow = top.Style&yaml.FlowStyle != 0
	err = m.addYAML(top, 1)
	return m.shape, err
}

// valueMarks has the characters that can start a value in YAML.
const valueMarks = ",:-?[{"

// mostValues estimates before the parser runs, which takes seconds and gigabytes for 16 MiB of "1,1,1".
func mostValues(text string) (count int) {
	for _, mark := range valueMarks {
		count += strings.Count(text, string(mark))
	}
	return count
}

// measurement walks one document, and stops at the first limit.
type measurement struct {
	*size
	shape shape
	// open has the anchors that the walk is inside.
	open map[*yaml.Node]bool
}

func (m *measurement) add(text string, depth int) error {
	m.values++
	// A key and its value share a line, which is indented by two spaces for each level.
	m.writtenOut += len(text) + depth*(1+2*strings.Count(text, "\n"))
	switch {
	case depth > maxDepth:
		return fmt.Errorf("it nests too deeply: the most is %d levels", maxDepth)
	case m.values > maxValues:
		return fmt.Errorf("the file has too many values, with its aliases written out: the most is %d million",
			maxValues/1_000_000)
	case m.writtenOut > maxWrittenOut:
		return fmt.Errorf("the file is too large, with its aliases written out: the most is %d MiB", maxWrittenOut>>20)
	}
	return nil
}

func (m *measurement) addYAML(node *yaml.Node, depth int) error {
	m.shape.shares = m.shape.shares || node.Kind == yaml.AliasNode || node.Tag == "!!merge"
	if node.Kind == yaml.AliasNode {
		node = node.Alias
	}
	if node.Anchor != "" {
		if m.open[node] {
			return fmt.Errorf("the anchor %.64q contains itself", node.Anchor)
		}
		m.open[node] = true
		defer delete(m.open, node)
	}
	if node.Kind == yaml.MappingNode {
		m.shape.widest = max(m.shape.widest, len(node.Content)/2)
	}
	// Each copy of an anchor has its comments and its tag.
	m.writtenOut += len(node.HeadComment) + len(node.LineComment) + len(node.FootComment)
	if node.Style&yaml.TaggedStyle != 0 {
		m.writtenOut += len(node.Tag)
	}
	err := m.add(node.Value, depth)
	for i := 0; err == nil && i < len(node.Content); i++ {
		err = m.addYAML(node.Content[i], depth+1)
	}
	return err
}

func (m *measurement) addJSON(value any, depth int) error {
	text, _ := value.(string)
	err := m.add(text, depth)
	switch value := value.(type) {
	case []any:
		for i := 0; err == nil && i < len(value); i++ {
			err = m.addJSON(value[i], depth+1)
		}
	case map[string]any:
		m.shape.widest = max(m.shape.widest, len(value))
		for key, child := range value {
			if err == nil {
				err = m.addJSON(key, depth+1)
			}
			if err == nil {
				err = m.addJSON(child, depth+1)
			}
		}
	}
	return err
}
