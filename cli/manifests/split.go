package manifests

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

const dashes = "---"

// source is the text of a document, which kubectl's decoder does not give.
type source struct {
	// line is where it starts in its file, with its separator.
	line int
	// separator is its line of three dashes, if it has one, and text is the rest.
	separator, text string
	// isJSON is whether kubectl reads it with its JSON parser.
	isJSON bool
}

// split cuts a file where kubectl does: after each JSON value that it starts with, and then at each separator.
func split(text []byte) iter.Seq2[source, error] {
	return func(yield func(source, error) bool) {
		line, end := 1, 0
		if kubeyaml.IsJSONBuffer(text[:min(len(text), lookahead)]) {
			decoder := json.NewDecoder(bytes.NewReader(text))
			for value := (json.RawMessage{}); decoder.Decode(&value) == nil; {
				start := int(decoder.InputOffset()) - len(value)
				line += bytes.Count(text[end:start], []byte("\n"))
				if !yield(source{line: line, text: string(value), isJSON: true}, nil) {
					return
				}
				line += bytes.Count(value, []byte("\n"))
				end = start + len(value)
			}
		}
		if end == 0 || len(bytes.TrimSpace(text[end:])) > 0 {
			splitYAML(text[end:], line)(yield)
		}
	}
}

// splitYAML takes text that starts at a line of its file.
func splitYAML(text []byte, line int) iter.Seq2[source, error] {
	return func(yield func(source, error) bool) {
		reader := kubeyaml.NewYAMLReader(bufio.NewReader(bytes.NewReader(text)))
		// The reader drops the separator that ends a document, and it may have a comment. So rest follows along.
		rest := text
		for separator := ""; ; {
			document, err := reader.Read()
			if errors.Is(err, io.EOF) {
				return
			}
			s := source{line: line, separator: separator, text: string(document)}
			if err != nil {
				yield(s, fmt.Errorf("%w: %.200s; put --- on a line of its own", ErrNoObject, err.Error()))
				return
			}
			line += strings.Count(s.separator+s.text, "\n")
			for range strings.Count(s.text, "\n") {
				_, rest, _ = bytes.Cut(rest, []byte("\n"))
			}
			var next []byte
			next, rest, _ = bytes.Cut(rest, []byte("\n"))
			separator = tidySeparator(string(next))
			if !yield(s.withOneSeparator(), nil) {
				return
			}
		}
	}
}

// withOneSeparator takes the separator out of the text, where the reader leaves one that ends no document.
func (s source) withOneSeparator() source {
	first, rest, _ := strings.Cut(s.text, "\n")
	if strings.HasPrefix(first, dashes) {
		s.line += strings.Count(s.separator, "\n")
		s.separator = tidySeparator(first)
		s.text = rest
	}
	return s
}

func tidySeparator(line string) string {
	comment := strings.TrimSpace(strings.TrimPrefix(line, dashes))
	return strings.TrimSpace(dashes+" "+comment) + "\n"
}

// linesAbove is how many lines of the file come before the text.
func (s source) linesAbove() int { return s.line - 1 + strings.Count(s.separator, "\n") }

// tree parses the text with its comments. It is nil if there is nothing else.
func (s source) tree() (*yaml.Node, error) {
	root, err := parseTree(s.text)
	if err == nil {
		return root, nil
	}
	// Blank lines above it make the error give the file's own line numbers.
	if _, inFile := parseTree(strings.Repeat("\n", s.linesAbove()) + s.text); inFile != nil {
		err = inFile
	}
	return nil, fmt.Errorf("%w: %w%s", ErrNoObject, err, s.hint())
}

// hint points at a usual cause of a syntax error. The parser often names another line, and never the cause.
func (s source) hint() string {
	for _, suspect := range []struct{ pattern, name string }{
		{`\{\{`, "{{: if this is a Helm template, use the output of helm template"},
		{"(?m)^```", "a Markdown fence"},
		{`(?m)^\s*//`, "a comment with //"},
		{`\x{a0}`, "a non-breaking space"},
		{`(?m)^ *\t`, "a tab"},
	} {
		if at := regexp.MustCompile(suspect.pattern).FindStringIndex(s.text); at != nil {
			line := s.linesAbove() + 1 + strings.Count(s.text[:at[1]], "\n")
			return fmt.Sprintf(" (line %d has %s)", line, suspect.name)
		}
	}
	return ""
}

func parseTree(text string) (*yaml.Node, error) {
	decoder := yaml.NewDecoder(strings.NewReader(text))
	root := new(yaml.Node)
	if err := decoder.Decode(root); errors.Is(err, io.EOF) {
		return nil, nil
	} else if err != nil {
		return nil, err
	}
	// kubectl would drop the rest without a word.
	if err := decoder.Decode(new(yaml.Node)); !errors.Is(err, io.EOF) {
		return nil, errors.New("more follows the first object; put --- on a line of its own between objects")
	}
	return root, nil
}
