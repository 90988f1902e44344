package cli

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"sigs.k8s.io/yaml"
)

func TestAListIsOneYAMLDocumentAtAnyLength(t *testing.T) {
	for _, length := range []int{0, 1, 100, 101, 250} {
		items := make([]map[string]string, length)
		for i := range items {
			items[i] = map[string]string{"name": strings.Repeat("x", i), "why": "two\nlines\n\n"}
		}
		var got strings.Builder
		cmd := new(cobra.Command)
		cmd.SetOut(&got)
		if err := emitList(cmd, &format{name: "yaml"}, items, nil); err != nil {
			t.Fatal(err)
		}
		if want, err := yaml.Marshal(items); err != nil || got.String() != string(want) {
			t.Errorf("%d items are written as:\n%s\nnot as:\n%s\n%v", length, &got, want, err)
		}
	}
}
