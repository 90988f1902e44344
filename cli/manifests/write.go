package manifests

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"slices"

	kubectlyaml "go.yaml.in/yaml/v2"
	"k8s.io/apimachinery/pkg/util/json"
	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
)

// maxEditedKeys is the widest mapping whose text is edited. kyaml's time grows with the square of that.
const maxEditedKeys = 1000

// Write returns some documents as one stream of YAML. One with no edits keeps its text. The notes name those that lose
// their comments.
func Write(documents []*Document) (text []byte, notes []string, err error) {
	var out bytes.Buffer
	for _, d := range documents {
		// This is a null in a stream of JSON.
		if d.isJSON && d.shape.empty {
			continue
		}
		out.WriteString(d.separator)
		if d.separator == "" && out.Len() > 0 {
			out.WriteString(dashes + "\n")
		}
		edited := slices.ContainsFunc(d.Objects, func(o *Object) bool { return len(o.edits) > 0 })
		// An older kubectl takes a stream that starts with a brace for JSON throughout, so JSON becomes YAML.
		if !edited && !d.shape.flow {
			out.WriteString(d.text)
			continue
		}
		text, err := d.fromTree()
		if err != nil || !d.readsBack(text) {
			if !d.isJSON {
				notes = append(notes, d.where()+": it is printed as kubectl reads it, without its comments and order")
			}
			text, err = d.fromContent()
		}
		if err != nil {
			return nil, nil, fmt.Errorf("%s: %w", d.where(), err)
		}
		out.Write(text)
	}
	return out.Bytes(), notes, nil
}

// fromTree keeps the comments and the order of keys. kubectl may read the result as something else.
func (d *Document) fromTree() ([]byte, error) {
	if d.shape.widest > maxEditedKeys {
		return nil, errors.New("it has too many keys to edit")
	}
	tree, err := d.tree()
	if err != nil {
		return nil, err
	}
	root := kyaml.NewRNode(tree)
	restyle(root.YNode(), d.shape.flow)
	// With "requests: *limits", an edit to the requests would otherwise change the limits too.
	if d.shape.shares {
		if err := root.DeAnchor(); err != nil {
			return nil, err
		}
	}
	for _, o := range d.Objects {
		object, err := descend(root, o.path)
		for i := 0; err == nil && i < len(o.edits); i++ {
			err = o.edits[i].applyToTree(object)
		}
		if err != nil {
			return nil, err
		}
	}
	indent := kyaml.SequenceIndentStyle(kyaml.DeriveSeqIndentStyle(d.text))
	return kyaml.MarshalWithOptions(root.Document(), &kyaml.EncoderOptions{SeqIndent: indent})
}

func restyle(node *kyaml.Node, toBlock bool) {
	// The library adds line breaks when it writes some folded texts, which changes them.
	if node.Style&kyaml.FoldedStyle != 0 {
		node.Style = node.Style&^kyaml.FoldedStyle | kyaml.LiteralStyle
	}
	// kubectl ignores the tag of a mapping or a list, and kyaml takes one with !!null for missing.
	if len(node.Content) > 0 {
		node.Tag = ""
		node.Style &^= kyaml.TaggedStyle
	}
	if toBlock {
		node.Style &^= kyaml.FlowStyle
	}
	for _, child := range node.Content {
		restyle(child, toBlock)
	}
}

// fromContent sorts the keys, as kubectl get does.
func (d *Document) fromContent() ([]byte, error) {
	text, err := kubectlyaml.Marshal(d.content.UnstructuredContent())
	if err == nil && !d.readsBack(text) {
		err = errors.New("it cannot be written as YAML that kubectl reads the same, as happens with a key named <<")
	}
	return text, err
}

// readsBack reports whether kubectl would read a text as the document's content, and nothing more.
func (d *Document) readsBack(text []byte) bool {
	stream := newValues(text)
	value, err := stream.next()
	if _, end := stream.next(); err != nil || !errors.Is(end, io.EOF) {
		return false
	}
	content, err := decodeContent(value)
	if err != nil {
		return false
	}
	// In JSON, as the API server gets them, 1.0 and 1 are the same.
	got, gotErr := json.Marshal(content.UnstructuredContent())
	want, wantErr := json.Marshal(d.content.UnstructuredContent())
	return gotErr == nil && wantErr == nil && bytes.Equal(got, want)
}
