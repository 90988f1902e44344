package manifests

import (
	"bytes"
	"errors"
	"io"
	"slices"
	"testing"

	"k8s.io/apimachinery/pkg/util/json"
)

// streamOf returns each document as kubectl's decoder reads it alone, with none of this package's splitting.
func streamOf(t *testing.T, text []byte) (documents []string) {
	t.Helper()
	for stream := newValues(text); ; {
		value, err := stream.next()
		if errors.Is(err, io.EOF) {
			return documents
		} else if err != nil {
			t.Fatalf("kubectl cannot read %q: %v", text, err)
		}
		content, err := decodeContent(value)
		if err != nil {
			t.Fatalf("kubectl cannot read %q: %v", text, err)
		}
		value, _ = json.Marshal(content.UnstructuredContent())
		documents = append(documents, string(value))
	}
}

// Whatever is read and written with no edit is the same to kubectl, and an edit does not crash.
func FuzzReadAndWrite(f *testing.F) {
	for _, seed := range []string{
		"# A.\nkind: A # B.\nb: &x {c: [1, 0x2, on]}\nd: {<<: *x, c: ~}\n--- # C.\n---\nkind: B\ne: >+\n  f\n\n...\n",
		`{"kind": "AList", "items": [{"b": 1.0}]} {"kind": "B", "c": "\ud83d\ude80"} null`,
		"{\"kind\": \"A\"}\n\n---\n{kind: List, items: [{kind: B, b: {c: }}]}\r\n",
		"kind: A\nb: !!null {c: [1]}\n",
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, text []byte) {
		// streamOf does not decode these.
		text = bytes.TrimLeft(bytes.ToValidUTF8(text, nil), "\ufeff")
		documents, err := Read("f", text)
		if err != nil {
			return
		}
		out, _, err := Write(documents)
		if err == nil && !slices.Equal(streamOf(t, out), streamOf(t, text)) {
			t.Errorf("%q became %q", text, out)
		}
		for _, o := range Objects(documents) {
			_ = o.Set([]string{"b", "c", "0", "d"}, "1")
			_ = o.Remove([]string{"d", "c"})
		}
		_, _, _ = Write(documents)
	})
}
