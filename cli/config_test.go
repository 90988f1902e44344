package cli

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

func file(t *testing.T, text string) string {
	t.Helper()
	name := filepath.Join(t.TempDir(), "f")
	if err := os.WriteFile(name, []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
	return name
}

const manifest = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: headroom-config\ndata:\n  config.yaml: |\n"

func TestInputAsPeopleTypeIt(t *testing.T) {
	for _, text := range []string{
		"cpu: {suppress: {thresholdPercent: 65, method: quota}}",
		"\ufeff---\r\n# A comment.\r\n" +
			"cpu:\r\n  suppress:\r\n    thresholdPercent: \"65\" # Another.\r\n    method: Quota\r\n",
		"cpu:\n  suppress:\n    thresholdPercent: 65%\n    method: ' quota '\n...\n",
		`{"cpu": {"suppress": {"thresholdPercent": " 65 % ", "method": "QUOTA"}}}`,
		strings.ReplaceAll("\ufeff"+manifest+"    cpu:\n      suppress: {thresholdPercent: 65, method: quota}\n",
			"\n", "\r\n"),
		"kind: Service\n---\nkind: ConfigMap\nmetadata: {name: other}\n---\n" +
			manifest + "    cpu: {suppress: {thresholdPercent: 65, method: quota}}\n",
		`{"kind": "List", "items": [{"kind": "ConfigMap", ` +
			`"data": {"config.yaml": "cpu: {suppress: {thresholdPercent: 65, method: quota}}"}}]}`,
	} {
		out, err := run("config", "show", "-f", file(t, text), "-o", "json")
		var got struct {
			Mode string
			CPU  struct {
				Suppress struct {
					ThresholdPercent float64
					Method           string
				}
			}
		}
		if err != nil || json.Unmarshal([]byte(out), &got) != nil || fmt.Sprint(got) != "{enforce {{65 quota}}}" {
			t.Errorf("%q gave %v, %v", text, got, err)
		}
	}
}

func TestShowKeepsTheLabelRules(t *testing.T) {
	const text = "nodeLabels: [{name: rdt, field: rdt}, " +
		"{name: idle, field: cpuPercent, below: 20, for: 90s}, " +
		"{name: hot, field: cpuPercent, above: 80}]"
	out, err := run("config", "show", "-f", file(t, text))
	shown, shownErr := api.ParseConfig([]byte(out))
	given, _ := api.ParseConfig([]byte(text))
	if err != nil || shownErr != nil || len(shown.LabelRules()) != 3 ||
		!slices.Equal(shown.LabelRules(), given.LabelRules()) {
		t.Errorf("%v, %v, from:\n%s", err, shownErr, out)
	}
}

func TestValidateNamesTheFault(t *testing.T) {
	bomb := "a0: &a0 [x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	pools := "nodes:\n- &p {name: a, selector: {matchExpressions: [&e {key: a, operator: In, values: [" +
		strings.Repeat("v,", 1000) + "]}" + strings.Repeat(",*e", 1000) + "]}}\n"
	for text, want := range map[string]string{
		"cpu:\n  suppres: {}":                            "line 2: cpu.suppres: unknown key (did you mean suppress?)",
		manifest + "    mode: enforce\n    lendng: {}\n": "line 8: lendng: unknown key (did you mean lending?)",

		`{"kind": "ConfigMap", "data": {"config.yaml": "mode: x"}}`: "in config.yaml: line 1: mode",
		"kind: ConfigMap\ndata: {config.yml: ''}":                   `no key config.yaml, only ["config.yml"]`,
		"kind: ConfigMap\ndata:\n  config.yaml:\n    mode: observe": "line 3: data.config.yaml must be text",
		"kind: Deployment":                          "no ConfigMap named headroom-config",
		"cpu: {suppress: {thresholdPercent: 0.65}}": `"0.65" is not a percentage from 1 to 100`,
		"eviction: {cooldown: 20}":                  "is not a duration",
		"mode: observe\nmode: enforce":              "line 2: mode: the key is given twice",
		"classes: {batch: {namespaces: }}":          "write [] for no namespace",
		"classes: {batch: {namespaces: [Prod]}}":    "classes.batch.namespaces[0]",
		"cpu:\n\tqos: {}":                           "line 2 has a tab",
		strings.Repeat("#", 1<<20+1):                "the most is 1 MiB",
		strings.Repeat("#", 17<<20):                 "at most 1 MiB",
		bomb:                                        "unknown key",
		"kind: ConfigMap\n" + bomb + "data: *a40":   "with its aliases written out: the most is",
		pools: "expands to more than",
	} {
		if out, err := run("config", "validate", file(t, text)); out != "" || !strings.Contains(fmt.Sprint(err), want) {
			t.Errorf("%.80q gave %q, %v", text, out, err)
		}
	}
}

func TestShowReadsBackAndGivesSources(t *testing.T) {
	const text = `classes: {pinned: {namespaces: [a, "b-*"]}, exclusive: {namespaces: []}}
rdt: {peakBandwidth: 40Gi, classes: {batch: {l3: 10-30}}}
lending: {newPodAge: 1h30m, cpu: {thresholdPercent: 72.5}}
nodes:
  - name: "a.b"
    selector: {matchLabels: {example.com/pool: x}}
    cpu: {pinning: {reservedCPUs: "0,1"}}
    lending: {newPodAge: 10m}`
	name := file(t, text)
	shown, err := run("config", "show", "-f", name)
	if err != nil {
		t.Fatal(err)
	}
	given, _ := api.ParseConfig([]byte(text))
	again, err := api.ParseConfig([]byte(shown))
	for _, labels := range []map[string]string{nil, {"example.com/pool": "x"}} {
		want, wantPool := given.ForNode(labels)
		if got, pool := again.ForNode(labels); err != nil || got != want || pool != wantPool {
			t.Errorf("%v: it reads back as %+v, %v:\n%s", labels, got, err, shown)
		}
	}
	expect(t, "config show --pool a.b -f "+name,
		"lending.newPodAge 10m pool a.b, line 8", "rdt.classes.batch.l3 10-30 line 2", "mode enforce default")
}

func TestImport(t *testing.T) {
	const theirs = `kind: ConfigMap
metadata: {name: slo-controller-config}
data:
  colocation-config: '{"enable": true, "cpuReclaimThresholdPercent": 60, "memoryCalculatePolicy": "request",
    "midCPUThresholdPercent": 5}'
  resource-threshold-config: |
    {"clusterStrategy": {"enable": true, "cpuSuppressThresholdPercent": 65, "cpuSuppressPolicy": "cfsQuota",
      "memoryEvictThresholdPercent": 80, "memoryEvictLowerPercent": 74,
      "cpuEvictBESatisfactionLowerPercent": 60},
     "nodeStrategies": [
       {"name": "same nodes", "nodeSelector": {"matchLabels": {"pool": "gpu"}}, "memoryEvictLowerPercent": 70},
       {"name": "nobody", "enable": false}]}
  cpu-burst-config: |
    {"clusterStrategy": {"policy": "auto", "cfsQuotaBurstPercent": 200, "cfsQuotaBurstPeriodSeconds": 60},
     "nodeStrategies": [
       {"name": "gpu", "nodeSelector": {"matchLabels": {"pool": "gpu"}}, "policy": "none"},
       {"nodeSelector": {}, "sharePoolThresholdPercent": 50}]}
  resource-qos-config: '{"clusterStrategy":
    {"lsClass": {"memoryQOS": {"enable": true, "minLimitPercent": 100, "wmarkRatio": 95}},
    "beClass": {"resctrlQOS": {"enable": true, "catRangeEndPercent": 20, "mbaPercent": 50}}}}'
  system-config: '{}'
`
	out, notes, err := runBoth("config", "import", file(t, theirs))
	if err != nil {
		t.Fatal(err)
	}
	imported := file(t, out)
	expect(t, "config show -o wide -f "+imported,
		"suppress.thresholdPercent 65 line", "suppress.method quota line",
		"lending.cpu.rule usage line", "lending.cpu.thresholdPercent 60 line",
		"lending.memory.rule request line", "reliefPercent 6 line", "starvedPercent 20 default",
		"ceilingPercent 200 line", "burst.credit 1m line", "kernelBurst true line",
		"memory.qos.minPercent 100 line",
		"rdt.enabled true line", "batch.l3 0-20 line", "batch.bandwidthPercent 50 line")
	expect(t, "config show --pool gpu -f "+imported, "reliefPercent 10 pool gpu", "burst.optIn true pool gpu")
	for _, want := range []string{
		"midCPUThresholdPercent has no equivalent",
		"lsClass.memoryQOS.wmarkRatio has no equivalent",
		"system-config has no equivalent",
		`eviction.cpu.starvedPercent: "60" is not a percentage from 1 to 50`,
		"nobody is left out",
		"only the first pool",
	} {
		if !strings.Contains(notes, want) {
			t.Errorf("%q is not among the notes:\n%s", want, notes)
		}
	}
	_, err = run("config", "import", file(t, "kind: ConfigMap\ndata: {cpu-burst-config: '{'}"))
	if !strings.Contains(fmt.Sprint(err), "cpu-burst-config: it is not the JSON") {
		t.Errorf("bad JSON gave %v", err)
	}
}

func TestImportKeepsBurstsForPodsThatAskForThem(t *testing.T) {
	const theirs = `kind: ConfigMap
data: {cpu-burst-config: '{"clusterStrategy": {"policy": "none", "cfsQuotaBurstPercent": 250}}'}`
	out, _, err := runBoth("config", "import", file(t, theirs))
	config, parseErr := api.ParseConfig([]byte(out))
	if err != nil || parseErr != nil {
		t.Fatal(err, parseErr)
	}
	node, _ := config.ForNode(nil)
	for annotation, want := range map[string]bool{
		`{"policy":"auto"}`:            true,
		`{"cfsQuotaBurstPercent":250}`: false,
		`{}`:                           false,
	} {
		pod := new(corev1.Pod)
		pod.Annotations = map[string]string{"koordinator.sh/cpuBurst": annotation}
		meta, _ := koordinator.Translate(pod)
		overrides, _ := api.Overrides{}.Update(meta.Annotations)
		if burst := overrides.Apply(node).CPU.Burst; burst.Enabled != want || burst.CeilingPercent != 250 {
			t.Errorf("with %s, a pod gets %+v", annotation, burst)
		}
	}
}

func TestImportNamesTheLabelsThatReplaceProfiles(t *testing.T) {
	const profiles = `kind: ClusterColocationProfile
metadata: {name: spark}
spec:
  namespaceSelector: {matchLabels: {koordinator.sh/enable-colocation: "true"}}
  qosClass: BE
  priorityClassName: koord-batch
  schedulerName: koord-scheduler
  probability: 50%
  labels: {team: data}
---
kind: List
items:
- kind: ClusterColocationProfile
  metadata: {name: web}
  spec: {selector: {matchLabels: {app: web}}, qosClass: LS, priorityClassName: koord-prod}
`
	for _, text := range []string{profiles, profiles + "---\nkind: ConfigMap\ndata: {system-config: '{}'}"} {
		_, notes, err := runBoth("config", "import", file(t, text))
		for _, want := range []string{
			"spark: run: kubectl label namespaces --selector 'koordinator.sh/enable-colocation=true' " +
				"headroom.dev/borrow=true",
			"in the manifests: probability, labels\n",
			"web: add the label headroom.dev/qos=latency to the pod templates that match app=web",
		} {
			if err != nil || !strings.Contains(notes, want) {
				t.Errorf("got %v, and no %q in:\n%s", err, want, notes)
			}
		}
	}
}
