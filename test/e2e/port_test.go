package e2e

import (
	"encoding/base64"
	"log/slog"
	"net/http/httptest"
	"strings"

	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/agent/report"
	"github.com/headroom-dev/headroom/agent/telemetry"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/qos"
	"github.com/headroom-dev/headroom/test/cluster"
)

// seriesAboutPodsTakeARight serves an agent's port on loopback, for a node on which bank/ledger is busy.
func seriesAboutPodsTakeARight(e *env, client *kube.Client) {
	owner := workload.Owner{Namespace: "bank", Name: "ledger", UID: "0b5e55ed-uid"}
	pod := metrics.PodSample{Pod: &workload.Pod{Owner: owner}}
	pod.CPU = metrics.Maybe[api.Millicores]{Value: 100, OK: true}
	pod.NetworkUse[plan.Outbound] = metrics.Maybe[plan.Rate]{Value: 1000, OK: true}
	snapshot := &metrics.Snapshot{Pods: []metrics.PodSample{pod}}
	latest := &report.Report{Snapshots: []*metrics.Snapshot{snapshot}, Decision: new(qos.Decision)}
	use := health.Use{Requests: &health.Requests{PerSecond: 5}}
	served := map[health.Pod]health.Use{{Owner: owner}: use, {Owner: workload.Owner{Namespace: "ci", Name: "web"}}: use}
	series := telemetry.New(func() *report.Report { return latest }, func() map[health.Pod]health.Use { return served })
	port := httptest.NewServer(series.Handler(client.MayReadPodMetrics, slog.Default()))
	defer port.Close()

	e.team("ci", "")
	account := func(name, binding, role string) (token string) {
		e.kubectl("create", "serviceaccount", name, "--namespace=ci")
		e.kubectl("create", binding, name, "--namespace=ci", "--clusterrole="+role, "--serviceaccount=ci:"+name)
		return e.kubectl("create", "token", name, "--namespace=ci")
	}
	role := func(name, rule string) string {
		return "{apiVersion: rbac.authorization.k8s.io/v1, kind: ClusterRole, metadata: {name: " + name + "}, " +
			"rules: [" + rule + "]}"
	}
	e.apply("ci", role("kubelets", `{apiGroups: [""], resources: [nodes/metrics], verbs: [get]}`),
		role("top", "{apiGroups: [metrics.k8s.io], resources: [pods], verbs: [list]}"))
	readers := map[string]string{
		"the PodMonitor":              e.podMonitorToken(),
		"a scraper of kubelets":       account("scraper", "clusterrolebinding", "kubelets"),
		"a reader of the metrics API": account("topper", "clusterrolebinding", "top"),
	}
	tenants := map[string]string{
		"no token":                     "",
		"a token that is none":         "none",
		"edit":                         account("editor", "rolebinding", "edit"),
		"headroom-owner":               account("owner", "rolebinding", "headroom-owner"),
		"every right in one namespace": account("master", "rolebinding", "cluster-admin"),
	}
	for caller, token := range readers {
		text, err := cluster.Scrape(e.ctx, port.URL+"/metrics", token)
		if !strings.Contains(text, `headroom_pod_network_transmitted_bytes_per_second{uid="0b5e55ed-uid"} 1000`) {
			e.Errorf("%s got no series about the pod: %v", caller, err)
		}
	}
	for caller, token := range tenants {
		for _, path := range []string{
			"/metrics", "/metrics?name[]=headroom_pod_network_transmitted_bytes_per_second", "/metrics/", "/healthz",
			"/readyz", "/", "/records", "/history/reply", "/debug/pprof/heap", "/debug/vars",
		} {
			text, err := cluster.Scrape(e.ctx, port.URL+path, token)
			e.must(err)
			for _, private := range []string{owner.Namespace, owner.Name, string(owner.UID), "headroom_pod_"} {
				if strings.Contains(text, private) {
					e.Errorf("with %s, %s has %q", caller, path, private)
				}
			}
			if path == "/metrics" && (!strings.Contains(text, "headroom_service_pods 1") ||
				strings.Contains(text, `state="unchecked"`)) {
				e.Errorf("with %s, the node's series are missing, or the token was not checked", caller)
			}
		}
	}
	team := account("prometheus", "rolebinding", "headroom-pod-metrics")
	for query, want := range map[string]bool{"?namespace=ci": true, "?namespace=bank": false, "": false} {
		text, err := cluster.Scrape(e.ctx, port.URL+"/metrics"+query, team)
		if err != nil || strings.Contains(text, `pod="web"`) != want || strings.Contains(text, owner.Name) {
			e.Errorf("with %q, a team's own Prometheus gets %v:\n%s", query, err, text)
		}
	}
	e.refuses("kubectl get nodemetrics --token="+readers["the PodMonitor"], "Forbidden")
}

// podMonitorToken does the Prometheus Operator's part: it reads the Secret that the chart's PodMonitor names.
// The PodMonitor itself is not applied, since its CRD is not installed.
func (e *env) podMonitorToken() string {
	e.Helper()
	manifests, err := cluster.Run(e.ctx, "helm", "template", "headroom", e.cluster.Chart,
		"--namespace", cluster.Namespace, "--show-only=templates/monitoring.yaml",
		"--set=monitoring.podMonitor.enabled=true")
	e.must(err)
	var others []string
	var secret struct{ Name, Key string }
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		var object struct {
			Kind     string
			Metadata struct{ Name string }
			Spec     struct {
				PodMetricsEndpoints []struct {
					Authorization struct{ Credentials struct{ Name, Key string } }
				}
			}
		}
		e.must(yaml.Unmarshal([]byte(manifest), &object))
		switch {
		case object.Kind == "PodMonitor" && object.Metadata.Name == kube.Component:
			secret = object.Spec.PodMetricsEndpoints[0].Authorization.Credentials
		case object.Kind != "PodMonitor" && object.Kind != "ClusterRole":
			others = append(others, manifest)
		}
	}
	e.apply(cluster.Namespace, others...)
	var encoded string
	e.await(func() error {
		encoded = e.kubectl("get", "secret", secret.Name, "--namespace", cluster.Namespace,
			"--output=jsonpath={.data."+secret.Key+"}")
		return unless(encoded != "", "the Secret %s has no %s", secret.Name, secret.Key)
	})
	token, err := base64.StdEncoding.DecodeString(encoded)
	e.must(err)
	return string(token)
}
