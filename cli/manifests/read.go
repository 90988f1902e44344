// Package manifests reads files of Kubernetes objects as kubectl does, and writes them back with edits.
//
// Two YAML libraries are at work, and they disagree on merge keys, repeated keys and more. Every value comes from
// kubectl's. The other, which kustomize uses, knows only the text: its size, its comments and its order.
package manifests

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"io"
	"slices"
	"strconv"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/json"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// ErrNoObject is in the error for a document that is not YAML, or has no kind.
var ErrNoObject = errors.New("this is not a Kubernetes object")

var errNoKind = fmt.Errorf("%w, since it has no kind", ErrNoObject)

// Document is one YAML document or JSON value of a file.
type Document struct {
	// Objects has a list's items in place of the list. It is empty if there are only comments.
	Objects []*Object

	source
	file    string
	shape   shape
	content runtime.Unstructured
}

// Object is one Kubernetes object in a document.
type Object struct {
	metav1.PartialObjectMetadata
	// Content is what kubectl would send to the API server.
	Content map[string]any

	document *Document
	// path leads to it from the top of its document.
	path  []string
	edits []edit
}

func (o *Object) String() string {
	return fmt.Sprintf("%.64s %.253s", o.Kind, cmp.Or(o.Name, o.GenerateName))
}

// Where names the file and the line of the object's document.
func (o *Object) Where() string { return o.document.where() }

func (d *Document) where() string { return fmt.Sprintf("%s, the document at line %d", d.file, d.line) }

// Objects returns the objects of some documents, in order.
func Objects(documents []*Document) (objects []*Object) {
	for _, d := range documents {
		objects = append(objects, d.Objects...)
	}
	return objects
}

// Read parses a file. With an error, it returns the documents before the one at fault.
func Read(name string, text []byte) (documents []*Document, err error) {
	// As in kubectl: Windows programs save with a byte order mark, and PowerShell's > in UTF-16.
	text, _, err = transform.Bytes(unicode.BOMOverride(unicode.UTF8.NewDecoder()), text)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", name, err)
	}
	r := &reader{values: newValues(text)}
	for source, err := range split(text) {
		d := &Document{file: name, source: source}
		if err == nil {
			err = r.read(d)
		}
		if err != nil {
			return documents, fmt.Errorf("%s: %w", d.where(), err)
		}
		documents = append(documents, d)
	}
	if _, err := r.values.next(); !errors.Is(err, io.EOF) {
		return documents, fmt.Errorf("%s: %w", name, cmp.Or(err, errors.New("more follows the last object")))
	}
	return documents, nil
}

// values is kubectl's stream of a file's documents.
type values struct{ decoder *kubeyaml.YAMLOrJSONDecoder }

// lookahead is how far kubectl looks for the brace that starts JSON.
const lookahead = 4096

func newValues(text []byte) values {
	return values{kubeyaml.NewYAMLOrJSONDecoder(bytes.NewReader(text), lookahead)}
}

// next returns the next document that is not empty, as JSON.
func (v values) next() ([]byte, error) {
	for {
		var value runtime.RawExtension
		if err := v.decoder.Decode(&value); err != nil || len(value.Raw) > 0 {
			return value.Raw, err
		}
	}
}

// reader holds what the documents of one file share.
type reader struct {
	values values
	size   size
}

func (r *reader) read(d *Document) (err error) {
	// kubectl's decoder writes out every alias, so it gets a document only when that has been measured.
	d.shape, err = r.size.measure(d.source)
	if err != nil || d.shape.empty {
		return err
	}
	value, err := r.values.next()
	if err != nil {
		return err
	}
	d.content, err = decodeContent(value)
	if err != nil {
		return err
	}
	return d.addObjects(d.content.UnstructuredContent(), nil)
}

// decodeContent gives the items of a typed list, such as a JobList, their kind.
func decodeContent(value []byte) (runtime.Unstructured, error) {
	if decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(value, nil, nil); err == nil {
		if content, ok := decoded.(runtime.Unstructured); ok {
			return content, nil
		}
	}
	// That takes anything with a field named items for a list, and a custom resource can have one of its own.
	content := new(unstructured.Unstructured)
	if json.Unmarshal(value, &content.Object) != nil {
		return nil, errNoKind
	}
	return content, nil
}

func (d *Document) addObjects(content map[string]any, path []string) error {
	whole := unstructured.Unstructured{Object: content}
	if whole.GetKind() == "" {
		return fmt.Errorf("%s%w", prefix(path), errNoKind)
	}
	items, _ := content["items"].([]any)
	if whole.IsList() && (whole.GetKind() == "List" || !slices.ContainsFunc(items, isNoMapping)) {
		for i, item := range items {
			fields, _ := item.(map[string]any)
			if err := d.addObjects(fields, slices.Concat(path, []string{"items", strconv.Itoa(i)})); err != nil {
				return err
			}
		}
		return nil
	}
	head := map[string]any{}
	for _, key := range []string{"apiVersion", "kind", "metadata"} {
		head[key] = content[key]
	}
	o := &Object{Content: content, document: d, path: path}
	if err := unmarshal(head, &o.PartialObjectMetadata); err != nil {
		return fmt.Errorf("%s%w", prefix(path), err)
	}
	d.Objects = append(d.Objects, o)
	return nil
}

func isNoMapping(value any) bool {
	_, isMapping := value.(map[string]any)
	return !isMapping
}
