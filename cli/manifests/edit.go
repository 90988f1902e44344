package manifests

import (
	"fmt"
	"strconv"

	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
)

// edit changes one field of an object. It is made twice: to the content, and to the tree of the text.
type edit struct {
	// parents leads to the mapping that has the field. A number in it is an index in a list.
	parents []string
	field   string
	// value is nil to remove the field.
	value *string
}

// Set gives a field a text as its value, and adds the mappings above it that are missing. A number in the path is an
// index in a list.
func (o *Object) Set(path []string, value string) error { return o.edit(path, &value) }

// Remove deletes a field, if it is there.
func (o *Object) Remove(path []string) error { return o.edit(path, nil) }

func (o *Object) edit(path []string, value *string) error {
	e := edit{parents: path[:len(path)-1], field: path[len(path)-1], value: value}
	o.edits = append(o.edits, e)
	return e.applyToContent(o.Content)
}

func index(step string, length int) (i int, found bool) {
	i, err := strconv.Atoi(step)
	return i, err == nil && i >= 0 && i < length
}

func (e edit) applyToContent(content any) error {
	for _, step := range e.parents {
		switch parent := content.(type) {
		case map[string]any:
			if parent[step] == nil {
				parent[step] = map[string]any{}
			}
			content = parent[step]
		case []any:
			content = nil
			if i, found := index(step, len(parent)); found {
				content = parent[i]
			}
		}
	}
	fields, isMapping := content.(map[string]any)
	switch {
	case !isMapping:
		return fmt.Errorf("%sexpected keys with values", prefix(e.parents))
	case e.value == nil:
		delete(fields, e.field)
	default:
		fields[e.field] = *e.value
	}
	return nil
}

func (e edit) applyToTree(object *kyaml.RNode) error {
	parent, err := descend(object, e.parents)
	if err != nil {
		return err
	}
	if e.value == nil {
		return parent.PipeE(kyaml.Clear(e.field))
	}
	field, err := parent.Pipe(kyaml.FieldMatcher{Name: e.field, Create: kyaml.NewStringRNode(*e.value)})
	if err != nil {
		return err
	}
	// The node stays, for its comments.
	field.YNode().Style = 0
	field.YNode().SetString(*e.value)
	return nil
}

// descend is kyaml.LookupCreate, but that stops at a null, and copies each list that it passes.
func descend(node *kyaml.RNode, path []string) (_ *kyaml.RNode, err error) {
	for _, step := range path {
		if i, found := index(step, len(node.Content())); found && node.YNode().Kind == kyaml.SequenceNode {
			node = kyaml.NewRNode(node.Content()[i])
		} else {
			node, err = node.Pipe(kyaml.FieldMatcher{Name: step, Create: kyaml.NewMapRNode(nil)})
		}
		if err != nil {
			return nil, err
		}
		// A null or {} that is about to get keys takes the style of its surroundings.
		if n := node.YNode(); len(n.Content) == 0 {
			n.Kind = kyaml.MappingNode
			n.Tag = ""
			n.Value = ""
			n.Style = 0
		}
	}
	return node, nil
}
