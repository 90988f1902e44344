package convert

import (
	"fmt"
	"strings"
	"testing"

	"golang.org/x/text/encoding/unicode"
)

// The pods that come out are checked against an API server, in TestBorrowing. These tests are about the text.

const service = `# Untouched,   blank lines and all.

kind:   Service
apiVersion: v1
metadata: {name: web}
`

const job = `# The nightly report.
kind: Job
apiVersion: batch/v1
metadata:
  name: report # Do not rename.
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        resources:
          # Measured in March.
          requests:
            memory: 1Gi # It peaks at 900Mi.
            cpu: 0.5
        image: report:1
`

const convertedJob = `# The nightly report.
kind: Job
apiVersion: batch/v1
metadata:
  name: report # Do not rename.
spec:
  template:
    spec:
      restartPolicy: Never
      containers:
      - name: main
        resources:
          # Measured in March.
          requests:
            memory: "0" # It peaks at 900Mi.
            cpu: "0"
            kubernetes.io/batch-cpu: "500"
            kubernetes.io/batch-memory: 1Gi
        image: report:1
      priorityClassName: headroom-borrower
    metadata:
      labels:
        headroom.dev/qos: batch
      annotations:
        headroom.dev/original-requests: main/cpu=500m,main/memory=1Gi
`

func run(c Converter, texts ...string) (out, notes string, err error) {
	c.Namespace = "default"
	c.Tell = func(note string) { notes += note + "\n" }
	var files []File
	for _, text := range texts {
		files = append(files, File{Name: "f.yaml", Text: []byte(text)})
	}
	converted, err := c.Convert(files)
	return string(converted), notes, err
}

func TestCommentsAndOrderAreKept(t *testing.T) {
	const clean = service + "--- # Next.\n" + job
	const want = service + "--- # Next.\n" + convertedJob
	utf16, err := unicode.UTF16(unicode.LittleEndian, unicode.UseBOM).NewEncoder().String(clean)
	if err != nil {
		t.Fatal(err)
	}
	for name, text := range map[string]string{
		"clean":            clean,
		"from Notepad":     "\ufeff" + strings.ReplaceAll(clean, "\n", "\r\n"),
		"from PowerShell":  utf16,
		"no final newline": strings.TrimSpace(clean),
		"converted before": want,
	} {
		if got, _, err := run(Converter{}, text); err != nil || got != want {
			t.Errorf("%s gives %v and:\n%s", name, err, got)
		}
	}
	if got, _, err := run(Converter{}, strings.TrimSpace(service), job); got != service+"---\n"+convertedJob {
		t.Errorf("two files give %v and:\n%s", err, got)
	}
}

func TestWhatIsConverted(t *testing.T) {
	pod := func(metadata, container string) string {
		const format = "apiVersion: v1\nkind: Pod\nmetadata: {name: p, %s}\nspec:\n  containers:\n  - name: c\n    %s\n"
		return fmt.Sprintf(format, metadata, container)
	}
	const (
		small     = "resources: {requests: {cpu: 1, memory: 1Gi}}"
		namespace = "{apiVersion: v1, kind: Namespace, metadata: {name: ci, " +
			"labels: {headroom.dev/borrow: 'true'}}}\n---\n"
	)
	inCI := strings.Replace(job, "  name: report", "  namespace: ci\n  name: report", 1)
	for _, c := range []struct {
		name, text   string
		onlyLabelled bool
		want         string
	}{
		{
			name: "an alias", text: pod("", "resources: {limits: &same {cpu: 2}, requests: *same}"),
			want: `limits: {cpu: 2}, requests: {cpu: "0", kubernetes.io/batch-cpu: "2000"`,
		},
		{
			name: "a merge key", text: pod("", "resources: {limits: &same {cpu: 2}, requests: {<<: *same, memory: 1}}"),
			want: `limits: {cpu: 2}, requests: {memory: "0", cpu: "0", kubernetes.io/batch-cpu: "2000"`,
		},
		{
			name: "folded text", text: pod("", "command:\n    - >\n      a\n      b\n        c\n\n      d"),
			want: "    - |\n      a b\n        c\n\n      d\n    resources:",
		},
		{
			name: "indented lists", want: "containers:\n        - name: main",
			text: strings.NewReplacer("\n      -", "\n        -", "\n        ", "\n          ").Replace(job),
		},
		{name: "a key twice", text: pod("", "resources: {requests: {cpu: 1, cpu: 2}}"), want: `batch-cpu: "2000"`},
		{name: "empty resources", text: pod("", "resources:"), want: "c lacks a request"},
		{name: "null labels", text: pod("labels: null", small), want: "labels: {headroom.dev/qos: batch}"},
		{
			name: "a List in JSON", want: "kubernetes.io/batch-cpu: \"1000\"\n",
			text: `{"kind": "List", "items": [{"apiVersion": "v1", "kind": "Pod", "spec": {"containers": [
				{"name": "c", "resources": {"limits": {"cpu": "1"}}}]}}]}`,
		},
		{name: "a DaemonSet", want: "left alone: it belongs to a DaemonSet", text: "{apiVersion: apps/v1, " +
			"kind: DaemonSet, spec: {template: {spec: {containers: [{name: c}]}}}}"},
		{name: "another group", want: "does not know this kind", text: strings.Replace(job, "batch/", "x.io/", 1)},
		{name: "no label", text: namespace + pod("", small), onlyLabelled: true, want: "left alone: neither"},
		{name: "its label", text: namespace + inCI, onlyLabelled: true, want: "report: converted"},
		{
			name: "a service under its label", text: namespace + pod("namespace: ci", small), onlyLabelled: true,
			want: "left alone: it does not run to completion",
		},
		{
			name: "a closed namespace", text: strings.Replace(namespace, "'true'", "'false'", 1) + inCI,
			want: "left alone: its Namespace does not allow borrowing",
		},
		{
			name: "a minimum", want: "left alone: the LimitRange floor would refuse it",
			text: job + "---\n{apiVersion: v1, kind: LimitRange, metadata: {name: floor}, " +
				"spec: {limits: [{type: Container, min: {cpu: 10m}}]}}",
		},
		{
			name: "a Job that would take an eviction for success", want: "left alone: with its podFailurePolicy",
			text: job + "  podReplacementPolicy: Failed\n",
		},

		{name: "nothing", text: "# Only this.\n", want: "the input has no Kubernetes object"},
		{name: "values", text: job + "---\nreplicas: 2\n", want: "line 18: this is not a Kubernetes object"},
		{name: "a tab", text: job + "---\na:\n\tb: c\n", want: "yaml: line 20"},
		{name: "a template", text: "kind: Job\n{{- if .Values.a }}\n", want: "output of helm template"},
		{name: "a patch", text: "{apiVersion: batch/v1, kind: Job}", want: "it has no containers"},
		{name: "a capital", text: strings.Replace(job, "containers", "Containers", 1), want: "it has no containers"},
		{name: "a bad amount", text: pod("", "resources: {limits: {memory: 1GB}}"), want: `memory: "1GB" is not a`},
		{name: "two objects", text: "{kind: A}\n{kind: B}", want: "put --- on a line of its own"},
		{name: "a loop", text: "kind: Pod\nspec: &a {b: *a}", want: "contains itself"},
	} {
		out, notes, err := run(Converter{Options: Options{OnlyLabelled: c.onlyLabelled}}, c.text)
		if got := fmt.Sprint(out, notes, err); !strings.Contains(got, c.want) {
			t.Errorf("%s: no %q in:\n%s", c.name, c.want, got)
		}
	}
}

// With a podFailurePolicy, the Job controller counts an evicted pod that exits with 0 as done.
func TestAJobKeepsItsFailureRules(t *testing.T) {
	const template = "template: {spec: {restartPolicy: Never, containers: [{name: c}]}}"
	for _, text := range []string{
		"{apiVersion: batch/v1, kind: Job, spec: {" + template + "}}",
		"{apiVersion: batch/v1, kind: Job, spec: {podReplacementPolicy: TerminatingOrFailed, " + template + "}}",
		"{apiVersion: batch/v1, kind: CronJob, spec: {jobTemplate: {spec: {" + template + "}}}}",
	} {
		out, _, err := run(Converter{}, text)
		if err != nil || !strings.Contains(out, "headroom-borrower") {
			t.Errorf("%s was not converted: %v", text, err)
		}
		if strings.Contains(out, "podFailurePolicy") || strings.Contains(out, "podReplacementPolicy: Failed") {
			t.Errorf("the failure rules changed:\n%s", out)
		}
	}
}

// Whatever comes out must convert to itself.
func FuzzConvert(f *testing.F) {
	f.Add(job)
	f.Add(service + "---\n" + strings.Replace(job, "Never", "OnFailure", 1))
	f.Fuzz(func(t *testing.T, text string) {
		once, _, err := run(Converter{}, text)
		if err != nil || !strings.Contains(once, "original-requests") {
			return
		}
		if _, notes, err := run(Converter{}, once); err != nil || strings.Contains(notes, ": converted\n") {
			t.Errorf("a second conversion gave %v and %s", err, notes)
		}
	})
}
