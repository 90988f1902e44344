package workload

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"
)

func TestEnding(t *testing.T) {
	const (
		runs    = "{name: a, state: {running: {}}}"
		done    = "{name: a, state: {terminated: {exitCode: 0}}}"
		failed  = "{name: a, state: {terminated: {exitCode: 3}}}"
		one     = "containers: [{name: a}]"
		two     = "containers: [{name: a}, {name: b}]"
		initial = "initContainers: [{name: a}], containers: [{name: b}]"
		sidecar = "initContainers: [{name: b, restartPolicy: Always}], " + one
		retry   = "containers: [{name: a, restartPolicy: Never, " +
			"restartPolicyRules: [{action: Restart, exitCodes: {operator: In, values: [3]}}]}]"
	)
	for name, c := range map[string]struct {
		policy, spec, regular, init string
		deleted                     bool
		want                        Ending
	}{
		"not started":           {policy: "Never", spec: one, want: GoesOn},
		"running":               {policy: "Never", spec: one, regular: runs, want: EndsWithContainers},
		"failed":                {policy: "Never", spec: one, regular: failed, want: ContainersEnded},
		"done, on failure":      {policy: "OnFailure", spec: one, regular: done, want: ContainersEnded},
		"failed, on failure":    {policy: "OnFailure", spec: one, regular: failed, want: GoesOn},
		"always":                {policy: "Always", spec: one, regular: runs, want: GoesOn},
		"always, deleted":       {policy: "Always", spec: one, regular: runs, deleted: true, want: EndsWithContainers},
		"another yet to start":  {policy: "Never", spec: two, regular: done, want: GoesOn},
		"an init step is done":  {policy: "Never", spec: initial, init: done, want: GoesOn},
		"an init step failed":   {policy: "Never", spec: initial, init: failed, want: ContainersEnded},
		"an init step, retried": {policy: "OnFailure", spec: initial, init: failed, want: GoesOn},
		"a rule restarts it":    {policy: "Never", spec: retry, regular: failed, want: GoesOn},
		"no rule restarts it":   {policy: "Always", spec: retry, regular: done, want: ContainersEnded},
		"a sidecar runs": {
			policy: "Never", spec: sidecar, regular: done, init: "{name: b, state: {running: {}}}",
			want: EndsWithContainers,
		},
	} {
		text := "spec: {restartPolicy: " + c.policy + ", " + c.spec + "}\n" +
			"status: {containerStatuses: [" + c.regular + "], initContainerStatuses: [" + c.init + "]}\n"
		if c.deleted {
			text += `metadata: {deletionTimestamp: "2026-01-01T00:00:00Z"}`
		}
		var pod corev1.Pod
		if err := yaml.UnmarshalStrict([]byte(text), &pod); err != nil {
			t.Fatal(err)
		}
		if got := FromPod(&pod).Ending; got != c.want {
			t.Errorf("%s: got %d, not %d", name, got, c.want)
		}
	}
}
