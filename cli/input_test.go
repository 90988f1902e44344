package cli

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/apis/meta/v1/unstructured"
	"k8s.io/apimachinery/pkg/runtime"
	kubeyaml "k8s.io/apimachinery/pkg/util/yaml"
)

// asKubectlReads returns a line of JSON for each object that kubectl would apply.
func asKubectlReads(t *testing.T, text string) (objects []string) {
	t.Helper()
	for decoder := kubeyaml.NewYAMLOrJSONDecoder(strings.NewReader(text), 4096); ; {
		var value runtime.RawExtension
		if err := decoder.Decode(&value); errors.Is(err, io.EOF) {
			return objects
		} else if err != nil {
			t.Fatalf("%v, in:\n%s", err, text)
		}
		if len(value.Raw) == 0 {
			continue
		}
		decoded, _, err := unstructured.UnstructuredJSONScheme.Decode(value.Raw, nil, nil)
		if err != nil {
			t.Fatalf("%v, in:\n%s", err, text)
		}
		add := func(object runtime.Object) error {
			line, err := json.Marshal(object)
			objects = append(objects, string(line))
			return err
		}
		if list, isList := decoded.(*unstructured.UnstructuredList); isList {
			err = list.EachListItem(add)
		} else {
			err = add(decoded)
		}
		if err != nil {
			t.Fatal(err)
		}
	}
}

func podWith(metadata, containers string) string {
	return "apiVersion: v1\nkind: Pod\nmetadata:\n  name: p\n" + metadata + "spec:\n  containers:\n" + containers
}

func podInJSON(name, note string) string {
	return `{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "` + name + `", "annotations": {"note": "` + note +
		`"}}, "spec": {"containers": [{"name": "c", "image": "i"}]}}`
}

func TestConvertPrintsThePodsThatKubectlReads(t *testing.T) {
	const container = "  - {name: c, image: i}\n"
	note := func(value string) string { return podWith("  annotations:\n    note: "+value+"\n", container) }
	var wide strings.Builder
	for i := range 2000 {
		fmt.Fprintf(&wide, "    k%d: v\n", i)
	}
	for name, text := range map[string]string{
		"an escaped emoji":   podInJSON("a", `\ud83d\ude80 a\/b`),
		"control characters": podInJSON("a", "\u007f \u0085 \u2028 on"),
		"a stream of JSON":   podInJSON("a", "") + "\n" + podInJSON("b", "") + podInJSON("c", "") + " null",
		"JSON and then YAML": podInJSON("a", "") + "\n\n---\n" + note("x"),
		"YAML and then JSON": note("x") + "---\n" + podInJSON("a", ""),
		"a typed list": `{"apiVersion": "v1", "kind": "PodList", "items": [
			{"metadata": {"name": "a"}, "spec": {"containers": [{"name": "c"}]}}]}`,
		"a list under any name": `{"apiVersion": "v1", "kind": "Bundle", "items": [` + podInJSON("a", "") + `]}`,
		"a merge key last":      podWith("", "  - &first {name: c, image: i}\n  - {name: d, image: j, <<: *first}\n"),
		"a merge key first":     podWith("", "  - &first {name: c, image: i}\n  - {<<: *first, name: d}\n"),
		"two merge keys":        podWith("", "  - {<<: {name: c, image: i}, <<: {image: j}}\n"),
		"a key twice":           note("x") + "spec:\n  containers:\n  - {name: d, image: j}\n",
		"a null in braces":      podWith("", "  - {name: c, image: i, env: [{name: A, value: }], workingDir: }\n"),
		"a date":                note("2026-01-02"),
		"a folded text":         note(">+\n      a\n        b\n\n      c\n"),
		"a text with a tab":     note("\"\\ta\\n b\""),
		"YAML 1.1":              podWith("", "  - {name: c, tty: yes, ports: [{containerPort: 0100}]}\n"),
		"many keys":             podWith("  annotations:\n"+wide.String(), container),
		"empty documents":       "---\n---\n# Nothing.\n---#\n" + note("x") + "...\n---\n~\n---\n" + note("z"),
		"Latin-1":               "# Caf\xe9.\n" + note("x"),
		"harmless exponents":    note("'1e-999999999'"),
	} {
		t.Run(name, func(t *testing.T) {
			out, _, err := runBoth("convert", file(t, text))
			if err != nil {
				t.Fatal(err)
			}
			got, want := asKubectlReads(t, out), asKubectlReads(t, strings.ToValidUTF8(text, "\ufffd"))
			if len(got) != len(want) || len(want) == 0 {
				t.Fatalf("got %d objects, want %d:\n%s", len(got), len(want), out)
			}
			for i := range want {
				if got, want := apartFromConversion(t, got[i]), apartFromConversion(t, want[i]); got != want {
					t.Errorf("got\n%s, want\n%s", got, want)
				}
				if !strings.Contains(got[i], `"priorityClassName":"headroom-borrower"`) {
					t.Errorf("it is not converted: %s", got[i])
				}
			}
		})
	}
}

func apartFromConversion(t *testing.T, object string) string {
	t.Helper()
	var pod corev1.Pod
	if err := json.Unmarshal([]byte(object), &pod); err != nil {
		t.Fatal(err)
	}
	pod.Labels = nil
	delete(pod.Annotations, "headroom.dev/original-requests")
	pod.Spec.PriorityClassName = ""
	for i := range pod.Spec.Containers {
		pod.Spec.Containers[i].Resources.Requests = nil
	}
	return pod.String()
}

func TestConvertSaysWhatItDid(t *testing.T) {
	const ownItems = "apiVersion: example.com/v1\nkind: DenyList\nmetadata: {name: d}\nitems: [a, b] # Not objects.\n"
	if out, _, err := runBoth("convert", file(t, ownItems)); err != nil || out != ownItems {
		t.Errorf("a custom resource with items gave %v and:\n%s", err, out)
	}
	list := func(item string) string { return `{"kind": "List", "items": [` + item + `]}` }
	for _, c := range []struct{ text, want string }{
		{podWith("", "  - &c {name: c} # Why.\n  - {name: d, <<: *c}\n"), "without its comments"},
		{"{apiVersion: a.io/v1, kind: SparkApplication, spec: {image: i}}", "does not know this kind"},
		{podWith("  generateName: p-\n", "  - name: c\n"), "Pod p: converted"},
		{list(list(podInJSON("deep", ""))), "Pod deep: converted"},
	} {
		if _, notes, err := runBoth("convert", file(t, c.text)); err != nil || !strings.Contains(notes, c.want) {
			t.Errorf("%s gave %v and %q", c.text, err, notes)
		}
	}
	out, notes, err := runBoth("convert", file(t, podWith("", "  - name: c\n")+"---\n{apiVersion: v1, kind: Pod}"))
	if err == nil || out+notes != "" {
		t.Errorf("with a mistake in the second object it printed %q and %q", out, notes)
	}
}

func TestConvertReadsFolders(t *testing.T) {
	dir := t.TempDir()
	if err := os.Mkdir(filepath.Join(dir, "more"), 0o700); err != nil {
		t.Fatal(err)
	}
	for _, name := range []string{"a.json", "b.yml", "c.txt", "more/d.yaml"} {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(podInJSON("p", "")), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	out, notes, err := runBoth("convert", "-f", dir)
	if err != nil || len(asKubectlReads(t, out)) != 2 || strings.Count(notes, ": skipped: ") != 2 {
		t.Errorf("got %v, %s and:\n%s", err, notes, out)
	}
	if out, _, err := runBoth("convert", "-Rf", dir); err != nil || len(asKubectlReads(t, out)) != 3 {
		t.Errorf("with -R, got %v and:\n%s", err, out)
	}
}

func TestConvertRefusesAmountsThatItCannotCount(t *testing.T) {
	resources := func(text string) string { return podWith("", "  - {name: c, resources: "+text+"}\n") }
	const huge = "'1e-999999999'"
	for _, c := range []struct{ text, want string }{
		{resources("{requests: {memory: 200E}}"), "requests.memory: 200E is not a quantity from 0 to 1Pi"},
		{resources("{limits: {memory: 9Ei}}"), "limits.memory: 9Ei is not a quantity from 0 to 1Pi"},
		{resources("{requests: {cpu: 10P}}"), "requests.cpu: 10P is not a quantity from 0 to 1G"},
		{resources("{requests: {cpu: 1e30}}"), "is not a quantity from 0 to 1G"},
		{resources("{requests: {cpu: -1}}"), "is not a quantity from 0 to 1G"},
		{resources("{limits: {gpu: " + huge + "}}"), `gpu: the exponent of "1e-999999999" is not from -99 to 99`},
		{resources("{requests: {cpu: '" + strings.Repeat("1", 1<<20) + "'}}"), "at most 64 characters"},
		{resources("{}") + "  volumes: [{name: v, emptyDir: {sizeLimit: " + huge + "}}]", "sizeLimit: the exponent"},
		{"{apiVersion: v1, kind: LimitRange, spec: {limits: [{min: {cpu: '1E+999999999'}}]}}", "cpu: the exponent"},
	} {
		if out, err := run("convert", file(t, c.text)); out != "" || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%.200s gave %.200v", c.text, err)
		}
	}
}

func TestEveryCommandRefusesWhatIsTooLarge(t *testing.T) {
	const head = "apiVersion: v1\nkind: ClusterColocationProfile\n"
	doubling := head + "a0: &a0 []\n"
	for i := range 30 {
		doubling += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	repeated := func(times int) string {
		return head + "a: &a " + strings.Repeat("x", 1<<16) + "\nb: [" + strings.Repeat("*a,", times) + "]\n"
	}
	nested := strings.Repeat("[", 300) + strings.Repeat("]", 300)
	for _, c := range []struct{ text, want string }{
		{strings.Repeat(" ", 16<<20+1), "a file is at most 16 MiB"},
		{repeated(600), "with its aliases written out: the most is 32 MiB"},
		{doubling, "with its aliases written out: the most is"},
		{head + "a: &a [" + strings.Repeat("0,", 2000) + "]\nb: [" + strings.Repeat("*a,", 2000) + "]", "3 million"},
		{head + "a: [" + strings.Repeat("0,", 4<<20) + "]", "3 million, counted by"},
		{head + "a: " + nested, "the most is 200 levels"},
		{`{"kind": "ClusterColocationProfile", "a": ` + nested + "}", "the most is 200 levels"},
	} {
		name := file(t, c.text)
		for _, command := range []string{"convert", "config validate", "config show -f", "config import"} {
			out, err := run(append(strings.Fields(command), name)...)
			if out != "" || !strings.Contains(fmt.Sprint(err), c.want) {
				t.Errorf("%s of %.100q gave %.200v", command, c.text, err)
			}
		}
	}
}

func TestASyntaxErrorNamesItsLikelyCause(t *testing.T) {
	pod := podWith("", "  - name: c\n")
	for text, want := range map[string]string{
		"```yaml\n" + pod + "```\n":                         "line 1 has a Markdown fence",
		pod + "---\n" + strings.Replace(pod, "  ", "\t", 1): "line 12 has a tab",
		strings.Replace(pod, " ", "\u00a0", 1):              "line 1 has a non-breaking space",
		"{\n  // Why.\n  \"kind\": \"Pod\"\n}":              "line 2 has a comment with //",
	} {
		expect(t, "convert "+file(t, text), want)
	}
}

func TestAConfigurationsAliasesAreBounded(t *testing.T) {
	text := "nodes: [{name: &a " + strings.Repeat("x", 1<<19) + ", selector: {matchExpressions: [" +
		"{key: k, operator: In, values: [" + strings.Repeat("*a,", 40) + "]}]}}]"
	_, err := run("config", "validate", file(t, text))
	if !strings.HasSuffix(fmt.Sprint(err), "expands to more than 16 MiB") {
		t.Errorf("got %.200v", err)
	}
}

func TestAConfigMapIsReadAsKubectlReadsIt(t *testing.T) {
	const (
		head = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: headroom-config}\n"
		json = `{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "headroom-config"}, ` +
			`"data": {"config.yaml": "mode: observe # \ud83d\ude80"}}`
	)
	for _, text := range []string{
		json,
		podInJSON("a", "") + json,
		`{"apiVersion": "v1", "kind": "ConfigMapList", "items": [{"data": {"config.yaml": "mode: observe"}}]}`,
		head + "data: {config.yaml: 'mode: drain'}\ndata: {config.yaml: 'mode: observe'}",
		head + "data: {config.yaml: 'mode: drain', <<: {config.yaml: 'mode: observe'}}",
		head + "x: &text 'mode: observe'\ndata: {config.yaml: *text}",
		head + "data: {config.yaml: !!binary bW9kZTogb2JzZXJ2ZQ==}",
		strings.Repeat("# A long chart.\n", 150_000) + "---\n" + head + "data:\n  config.yaml: |\n    mode: observe\n",
	} {
		expect(t, "config show -f "+file(t, text), "mode: observe")
	}
	above := podInJSON("a", "") + "\n\n---\n# A.\n--- # B.\n---\n"
	for _, c := range []struct{ text, want string }{
		{head + "binaryData: {config.yaml: bW9kZTogeA==}", "has no key config.yaml"},
		{head + "---\n" + head + "data: {config.yaml: 'mode: x'}", "line 4: a second ConfigMap named headroom-config"},
		{"nodes: [{name: a, selector: {matchLabels: {kind: a}}, x: 1}]", "nodes[0].x: unknown key"},
		{above + head + "data:\n  config.yaml: |\n    mode: x", "line 12: mode"},
	} {
		expect(t, "config validate "+file(t, c.text), c.want)
	}
}
