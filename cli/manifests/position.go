package manifests

import (
	"slices"

	kyaml "sigs.k8s.io/kustomize/kyaml/yaml"
)

// Position is where a field is written in its file.
type Position struct {
	// Line is that of its key, and 0 if it is not known.
	Line int
	// Block is its value if that is a literal block, whose lines are then the file's own.
	Block string
}

// Position finds a field of one of the object's top-level mappings.
func (o *Object) Position(mapping, field string) Position {
	tree, err := o.document.tree()
	if err != nil {
		return Position{}
	}
	parent, err := kyaml.NewRNode(tree).Pipe(kyaml.Lookup(append(slices.Clone(o.path), mapping)...))
	if err != nil || parent.Field(field) == nil {
		return Position{}
	}
	found := parent.Field(field)
	position := Position{Line: o.document.linesAbove() + found.Key.YNode().Line}
	if value := found.Value.YNode(); value.Style == kyaml.LiteralStyle {
		position.Block = value.Value
	}
	return position
}
