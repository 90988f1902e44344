package cli

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"
)

func configMapInJSON(name, key, value string) string {
	data, _ := json.Marshal(map[string]string{key: value})
	return fmt.Sprintf(`{"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": %q}, "data": %s}`, name, data)
}

func theirSettings(key, value string) string {
	return configMapInJSON("slo-controller-config", key, value)
}

// serving returns the flag for a cluster that answers with JSON at some paths.
func serving(t *testing.T, routes map[string]string) string {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		body, found := routes[r.URL.Path]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	return "--kubeconfig=" + file(t, "clusters: [{name: c, cluster: {server: "+server.URL+"}}]\n"+
		"contexts: [{name: c, context: {cluster: c}}]\ncurrent-context: c")
}

func TestImportReadsKeysInAnyLetterCase(t *testing.T) {
	for _, c := range []struct{ key, value, want string }{
		{"resource-threshold-config", `{"clusterStrategy": {"CPUEvictTimeWindowSeconds": 45}}`, "starvedFor: 45s"},
		{"resource-qos-config", `{"ClusterStrategy": {"BEClass": {"ResctrlQOS": {"MBAPercent": 40}}}}`, "Percent: 40"},
		{"colocation-config", `{"enable": true, "ENABLE": false}`, "enabled: false"},
		{"colocation-config", `{"ENABLE": false, "enable": true}`, "enabled: true"},
		{
			"cpu-burst-config", `{"clusterStrategy": {"Policy": "none"}, "NodeStrategies": [
				{"Name": "big", "NodeSelector": {"MatchLabels": {"Size": "XL"}}, "POLICY": "auto"}]}`,
			"optIn: false name: big selector: matchLabels: Size: XL",
		},
	} {
		out, notes, err := runBoth("config", "import", file(t, theirSettings(c.key, c.value)))
		if err != nil || notes != "" || !strings.Contains(strings.Join(strings.Fields(out), " "), c.want) {
			t.Errorf("%s gave %v, %q and:\n%s", c.value, err, notes, out)
		}
	}
}

const namespaceLists = `{"enabledNamespaces": ["web", "api"], "DisabledNamespaces": ["bank"]}`

func TestImportNamesWhatItDoesNotCarryOver(t *testing.T) {
	settings := theirSettings("colocation-config", "{}")
	bursts := func(value string) string { return theirSettings("cpu-burst-config", value) }
	classes := func(value string) string {
		return theirSettings("resource-qos-config", `{"clusterStrategy": `+value+"}")
	}
	lists := func(key string) string { return configMapInJSON("ack-slo-pod-config", key, namespaceLists) }
	for _, c := range []struct{ text, want string }{
		{settings + "\n---\n" + lists("cpu-burst"), "the pods in bank with headroom.dev/cpu-burst=off"},
		{lists("memory-qos"), "in web, api with headroom.dev/qos=latency and headroom.dev/memory-qos=on"},
		{settings + "\n---\n" + lists("other"), "ack-slo-pod-config: other has no equivalent"},
		{settings + "\n---\n" + configMapInJSON("ack-slo-config", "a", ""), "ConfigMap ack-slo-config is not imported"},
		{settings + "\n---\nkind: NodeSLO\nmetadata: {name: node-1}", "NodeSLO node-1 is not imported"},
		{"kind: ConfigMap\nbinaryData: {colocation-config: e30=}", "colocation-config is left out"},
		{"kind: ClusterColocationProfile\nspec: {qosClass: BE, newField: 1}", "in the manifests: newField"},
		{bursts(`{"clusterStrategy": {"cfsQuotaBurstPercent": 5000}}`), "5000 is not carried over"},
		{bursts(`{"clusterStrategy": {"cfsQuotaBurstPeriodSeconds": 9000}}`), "is CPU time, and is 3600s"},
		{bursts(`{"nodeStrategies": [{"nodeSelector": {}}, {"nodeSelector": {}}]}`), "node entry 2 is left out"},
		{bursts(`{"nodeStrategies": [{"nodeSelector": {"pool": "a"}}]}`), "nodeSelector.pool is ignored"},
		{classes(`{"lsClass": {"cpuQOS": {"enable": "true"}}}`), `since "true" is not true or false`},
		{
			classes(`{"lsClass": {"cpuQOS": {"enable": true}}, "beClass": {"cpuQOS": {"enable": false}}}`),
			"cpuQOS is no longer off for beClass",
		},
	} {
		_, notes, err := runBoth("config", "import", file(t, c.text))
		if err != nil || !strings.Contains(notes, c.want) {
			t.Errorf("%s gave %v and %q", c.text, err, notes)
		}
	}
}

func TestImportFindsTheNamespaceListsInTheCluster(t *testing.T) {
	for _, namespace := range []string{"kube-system", "koordinator-system"} {
		cluster := serving(t, map[string]string{
			"/api/v1/namespaces/kube-system/configmaps/ack-slo-config": configMapInJSON(
				"ack-slo-config", "colocation-config", `{"enable": true}`),
			"/api/v1/namespaces/" + namespace + "/configmaps/ack-slo-pod-config": configMapInJSON(
				"ack-slo-pod-config", "cpu-burst", namespaceLists),
		})
		out, notes, err := runBoth("config", "import", "-n", "kube-system", cluster)
		if err != nil || !strings.Contains(out, "enabled: true") || strings.Count(notes, "the pods in bank") != 1 {
			t.Errorf("in %s: got %v, %q and:\n%s", namespace, err, notes, out)
		}
	}
}

func TestImportRefusesWhatIsTooLarge(t *testing.T) {
	for value, want := range map[string]string{
		strings.Repeat(" ", 1<<20+1):                               "the most is 1 MiB",
		`{"nodeConfigs": [` + strings.Repeat("{},", 1000) + "{}]}": "the most is 1000",
		`{"` + strings.Repeat("k", 200) + `": 1}`:                  "longer than 128 bytes",
	} {
		expect(t, "config import "+file(t, theirSettings("colocation-config", value)), want)
	}
}
