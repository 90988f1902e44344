package cli

import (
	"os"
	"strings"
	"testing"
)

func TestTheVersionIsTheCharts(t *testing.T) {
	chart, err := os.ReadFile("../charts/headroom/Chart.yaml")
	if err != nil || !strings.Contains(string(chart), "\nappVersion: "+version+"\n") {
		t.Errorf("the command's version is %s, but the chart has %v:\n%s", version, err, chart)
	}
}

func TestVersion(t *testing.T) {
	const agents = `{"metadata": {"namespace": "hr", "labels": {"app.kubernetes.io/version": "7.8.9"}},
		"spec": {"template": {"spec": {"containers": [{"image": "example.com/agent:patched"}]}}},
		"status": {"desiredNumberScheduled": 5, "updatedNumberScheduled": 2}}`
	installed := serving(t, map[string]string{
		"/apis/apps/v1/daemonsets":                              `{"items": [` + agents + `]}`,
		"/apis/apps/v1/namespaces/hr/daemonsets/headroom-agent": agents,
	})
	client := "Client Version: " + version
	expect(t, "version "+installed, client, "Cluster Version: 7.8.9 (image example.com/agent:patched)", "2 of 5 agents")
	expect(t, "version -o json "+installed, `"cluster": { "version": "7.8.9"`)

	for flags, want := range map[string]string{
		"--client " + installed:       "",
		serving(t, nil):               "Warning: no cluster version: the cluster has no DaemonSet",
		"--kubeconfig=" + file(t, ""): "Warning: no cluster version: no cluster is configured",
	} {
		out, notes, err := runBoth(strings.Fields("version " + flags)...)
		onlyClient := strings.HasPrefix(out, client) && strings.Count(out, "\n") == 1
		if err != nil || !onlyClient || !strings.HasPrefix(notes, want) || (notes == "") != (want == "") {
			t.Errorf("%s gave %v, %q and %q", flags, err, notes, out)
		}
	}
}
