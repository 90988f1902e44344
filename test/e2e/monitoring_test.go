package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"net/http"
	"net/url"
	"os/exec"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

const prometheusAddress = "127.0.0.1:9090"

// startPrometheus does the Prometheus Operator's part for the chart's objects, and returns the dashboards.
func (e *env) startPrometheus() (dashboards []string) {
	manifests, err := cluster.Run(e.ctx, "helm", "template", e.cluster.Chart, "--show-only=templates/monitoring.yaml",
		"--set=monitoring.podMonitor.enabled=true,monitoring.rules.enabled=true,monitoring.dashboard.enabled=true")
	e.must(err)
	var steps []string
	var rules string
	for manifest := range strings.SplitSeq(manifests, "\n---\n") {
		var object struct {
			corev1.ConfigMap
			Spec struct {
				Groups              json.RawMessage
				Selector            struct{ MatchLabels map[string]string }
				PodMetricsEndpoints []struct {
					Port        string
					Relabelings []json.RawMessage
				}
			}
		}
		e.must(yaml.Unmarshal([]byte(manifest), &object))
		// The configuration has one job, which is the agents'.
		if object.Name == "headroom-controller" {
			continue
		}
		keep := func(label, value string) {
			label = strings.NewReplacer(".", "_", "/", "_").Replace(label)
			const format = "{action: keep, source_labels: [__meta_kubernetes_pod_%s], regex: %q}"
			steps = append(steps, fmt.Sprintf(format, label, value))
		}
		for label, value := range object.Spec.Selector.MatchLabels {
			keep("label_"+label, value)
		}
		for _, endpoint := range object.Spec.PodMetricsEndpoints {
			keep("container_port_name", endpoint.Port)
			for _, step := range endpoint.Relabelings {
				snakeCase := strings.NewReplacer("targetLabel", "target_label", "sourceLabels", "source_labels")
				steps = append(steps, snakeCase.Replace(string(step)))
			}
		}
		dashboards = slices.AppendSeq(dashboards, maps.Values(object.Data))
		if object.Spec.Groups != nil {
			rules = e.file(`{"groups":` + string(object.Spec.Groups) + "}")
		}
	}
	// Debian's Prometheus is built without Kubernetes discovery, so the targets get its labels here.
	pods, err := cluster.Get[corev1.PodList](e.ctx, e.cluster, "/api/v1/namespaces/"+cluster.Namespace+"/pods")
	e.must(err)
	var targets []string
	for _, pod := range pods.Items {
		for _, port := range pod.Spec.Containers[0].Ports {
			const format = `{targets: ["%s:%d"], labels: {%[3]snode_name: %[4]q, %[3]scontainer_port_name: %[5]q, ` +
				`%[3]slabel_app_kubernetes_io_name: %[6]q}}`
			target := fmt.Sprintf(format, pod.Status.PodIP, port.ContainerPort, "__meta_kubernetes_pod_",
				pod.Spec.NodeName, port.Name, pod.Labels["app.kubernetes.io/name"])
			targets = append(targets, target)
		}
	}
	config := e.file(fmt.Sprintf(`{global: {scrape_interval: 3s, evaluation_interval: 3s}, rule_files: [%q],
  scrape_configs: [{job_name: pods, authorization: {credentials: %q}, static_configs: [%s], relabel_configs: [%s]}]}`,
		rules, e.podMonitorToken(), strings.Join(targets, ", "), strings.Join(steps, ", ")))
	e.says("promtool check config "+config, "12 rules found")
	cmd := exec.Command("prometheus", "--config.file="+config, "--storage.tsdb.path="+e.TempDir(),
		"--web.listen-address="+prometheusAddress)
	e.must(cmd.Start())
	e.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	return dashboards
}

func (e *env) query(expression string) (values []string, err error) {
	address := "http://" + prometheusAddress + "/api/v1/query?query=" + url.QueryEscape(expression)
	text, err := cluster.Fetch(e.ctx, http.MethodGet, address)
	var answer struct {
		Data struct {
			Result []struct{ Value [2]json.RawMessage }
		}
	}
	if err == nil {
		err = json.Unmarshal([]byte(text), &answer)
	}
	for _, series := range answer.Data.Result {
		values = append(values, strings.Trim(string(series.Value[1]), `"`))
	}
	return values, err
}

func (e *env) awaitQuery(expression, want string) {
	e.Helper()
	e.await(func() error {
		values, err := e.query(expression)
		got := strings.Join(values, " ")
		matches := got == want || want == "" && strings.ContainsAny(got, "0123456789")
		return errors.Join(err, unless(matches, "%s gives %q", expression, got), unless(got != "", "nothing matches"))
	})
}

func TestMonitoringOnARealPrometheus(t *testing.T) {
	acrossBoth(t, func(e, _ *env) {
		e.configure("")
		type panel struct{ Targets []struct{ Expr string } }
		var panels []panel
		for _, text := range e.startPrometheus() {
			var dashboard struct{ Panels []panel }
			e.must(json.Unmarshal([]byte(text), &dashboard))
			panels = append(panels, dashboard.Panels...)
		}
		e.awaitQuery(`count(count by (node) (headroom_config_valid))`, "2")
		e.awaitQuery(`count(headroom_scrape_access{state="granted"})`, "2")
		series := `count({node="host"})`
		e.mark(e.bestEffort)
		e.awaitQuery(`count(headroom_class_cpu_usage_cores{node="host", class="batch"})`, "1")
		e.startAll(cluster.Workload{Name: "newcomer", Class: "batch"}.Manifest(e.node))

		e.override(e.service, api.LatencyTargetKey, "{port: 8080, target: 1s}")
		e.await(func() error {
			for range 20 {
				_, err := e.service.Control(e.ctx, http.MethodGet, "/ready")
				e.must(err)
			}
			values, err := e.query("headroom_pod_latency_target_met")
			return errors.Join(err, unless(len(values) > 0, "the service's requests have no series"))
		})

		queries := 0
		variables := strings.NewReplacer("$node", ".+", "$namespace", ".+", "$__rate_interval", "5m")
		for _, panel := range panels {
			for _, target := range panel.Targets {
				// That is the controller's, which is not scraped here.
				if strings.Contains(target.Expr, "headroom_pending_borrowers") {
					continue
				}
				queries++
				e.awaitQuery(variables.Replace(target.Expr), "")
			}
		}
		count, err := e.query(series)
		e.must(errors.Join(err, unless(queries > 35, "the dashboards have %d queries", queries)))
		e.Logf("%d queries gave data; a node has %v series", queries, count)
		e.awaitQuery(series+" < bool 300", "1")

		e.Cleanup(func() { e.configure("") })
		e.configure("mode: enforc")
		e.awaitQuery(`count(ALERTS{alertname="HeadroomConfigRefused"})`, "1")
	})
}
