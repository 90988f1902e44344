package api

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

func TestParseConfigAccepts(t *testing.T) {
	ceiling := DefaultSettings()
	ceiling.CPU.Suppress.ThresholdPercent = 65
	observe := DefaultSettings()
	observe.Mode = ModeObserve
	observe.CPU.QoS.Enabled = false
	link := DefaultSettings()
	link.Network.QoS.LinkRate = 12_500_000_000
	for _, c := range []struct {
		text string
		want Settings
	}{
		{"", DefaultSettings()},
		{"# nothing\n", DefaultSettings()},
		{"---\n", DefaultSettings()},
		{"{}", DefaultSettings()},
		{"cpu:\n  # suppress: {}\nnodes:\n", DefaultSettings()},
		{"cpu: {suppress: {thresholdPercent: 65}}", ceiling},
		{`cpu: {suppress: {thresholdPercent: "65"}}`, ceiling},
		{"\ufeff---\r\ncpu:\r\n  suppress:\r\n    thresholdPercent: 65% # why\r\n---\r\n", ceiling},
		{"network: {qos: {linkRate: 12.5G}}", link},
		{"network: {qos: {linkRate: 12.5 Gbps}}", link},
		{"network: {qos: {linkRate: 12500mbit}}", link},
		{"mode: ' Observe '\ncpu: {qos: {enabled: False}}", observe},
	} {
		config, err := ParseConfig([]byte(c.text))
		if got, _ := config.ForNode(nil); err != nil || got != c.want {
			t.Errorf("%q gave %+v, %v", c.text, got, err)
		}
	}
}

func TestParseConfigNamesTheFault(t *testing.T) {
	const pool = "nodes:\n- name: a\n  selector: {matchLabels: {a: b}}\n"
	for _, c := range []struct{ text, want string }{
		{"mdoe: observe", "line 1: mdoe: unknown key (did you mean mode?)"},
		{"cpu:\n  suppres:\n    method: auto", "line 2: cpu.suppres: unknown key (did you mean suppress?)"},
		{"cpu: {suppress: {threshold: 65}}", "cpu.suppress.threshold: unknown key (did you mean thresholdPercent?)"},
		{
			"thresholdPercent: 65",
			"unknown key; the keys here are " +
				"mode, classes, cpu, memory, disk, network, runQueueDelay, requestLatency, " +
				"latencyTarget, trial, report, " +
				"lending, parking, eviction, limits, topology, rdt, gpu, nodes",
		},
		{"network: {qos: {linkRate: 1000}}", `network.qos.linkRate: "1000" is not bits a second`},
		{"network: {qos: {linkRate: 125MB}}", `"125MB" is not bits a second`},
		{"network: {qos: {linkRate: 10Gi}}", `"10Gi" is not bits a second`},
		{"disk: {qos: {batchLimit: {device: /dev/sda}}}", "disk.qos.batchLimit.device: unknown key"},
		{"mode: off", `mode: "off" is not one of enforce, observe`},
		{"mode:", "mode: the value is missing"},
		{"mode: [observe]", "mode: expected a single value"},
		{"mode: observe\nmode: enforce", "line 2: mode: the key is given twice"},
		{"cpu: 3", "cpu: expected keys with values"},
		{"observe", "line 1: expected keys with values"},
		{"cpu: {qos: {enabled: maybe}}", `cpu.qos.enabled: "maybe" is not true or false`},
		{"cpu: {suppress: {thresholdPercent: 0.65}}", `thresholdPercent: "0.65" is not a percentage from 1 to 100`},
		{"cpu: {suppress: {thresholdPercent: 101}}", "is not a percentage"},
		{"cpu: {suppress: {thresholdPercent: NaN}}", "is not a percentage"},
		{
			"cpu: {suppress: {thresholdPercent: 20, minPercent: 30}}",
			"cpu.suppress.minPercent: 30% is above thresholdPercent, which is 20%",
		},
		{
			"eviction: {memory: {thresholdPercent: 5}}",
			"eviction.memory.reliefPercent: 5% is not below thresholdPercent",
		},
		{"cpu: {pinning: {reservedCPUs: 0-99999999999}}", "is not a list of CPUs"},
		{"cpu: {pinning: {reservedCPUs: 3-1}}", "is not a list of CPUs"},
		{"rdt: {classes: {batch: {l3: 25}}}", `rdt.classes.batch.l3: "25" is not a range of percentages`},
		{"rdt: {classes: {bach: {}}}", "(did you mean batch?)"},
		{"gpu: {enabled: false, devicePlugin: true}", "gpu.devicePlugin: it needs gpu.enabled"},
		{"eviction: {cooldown: 20}", `eviction.cooldown: "20" is not a duration`},
		{"eviction: {maxPerMinute: 0}", "is not a whole number from 1 to 1000"},
		{"lending: {cpu: {rule: requests}}", "(did you mean request?)"},
		{"mode: observe\n---\nmode: enforce", "line 2: a second YAML document"},
		{"mode: observe\n\tcpu: {}", "line 2 has a tab"},
		{"mode:\u00a0observe\ncpu: {}", "line 1 has a non-breaking space"},
		{"nodes: {}", "nodes: expected a list"},
		{"nodes: [{selector: {matchLabels: {a: b}}}]", "nodes[0].name: a pool needs a name"},
		{"nodes: [{name: a}]", "nodes[0].selector: a pool needs matchLabels"},
		{"nodes: [{name: a, selector: {pool: canary}}]", "nodes[0].selector.pool: unknown key"},
		{"nodes: [{name: a, selector: {matchExpressions: [{key: a, operator: Near}]}}]", `nodes[0].selector: "Near"`},
		{pool + "  nodes: []", "line 4: nodes[0].nodes: unknown key"},
		{pool + "  cpu: {suppress: {method: cfs}}", "line 4: nodes[0].cpu.suppress.method"},
		{pool + pool[len("nodes:\n"):], `line 4: nodes[1].name: an earlier pool is also named "a"`},
		{strings.Repeat("#", 1<<20+1), "the most is 1 MiB"},
		{
			"nodes: [{name: a, selector: {matchExpressions: [&e {key: a, operator: In, values: [" +
				strings.Repeat("x,", 999) + "]}" + strings.Repeat(",*e", 999) + "]}}]",
			"expands to more than",
		},
	} {
		if _, err := ParseConfig([]byte(c.text)); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%.80q gave %v, not %q", c.text, err, c.want)
		}
	}
}

func TestFirstMatchingPoolOverridesTheTopLevel(t *testing.T) {
	config, err := ParseConfig([]byte(`
nodes:
  - name: canary
    selector: {matchLabels: {pool: canary, spot: true}}
    mode: observe
  - name: pooled
    selector: {matchExpressions: [{key: pool, operator: In, values: [canary, big]}]}
    cpu: {suppress: {thresholdPercent: 100}}
cpu:
  suppress: {thresholdPercent: 65, method: quota}
`))
	if err != nil {
		t.Fatal(err)
	}
	for _, c := range []struct {
		labels    map[string]string
		pool      string
		mode      Mode
		threshold Percent
	}{
		{nil, "", ModeEnforce, 65},
		{map[string]string{"pool": "canary", "spot": "true"}, "canary", ModeObserve, 65},
		{map[string]string{"pool": "canary"}, "pooled", ModeEnforce, 100},
	} {
		s, pool := config.ForNode(c.labels)
		suppress := s.CPU.Suppress
		if pool != c.pool || s.Mode != c.mode ||
			suppress.ThresholdPercent != c.threshold || suppress.Method != MethodQuota {
			t.Errorf("%v gave pool %q with %+v", c.labels, pool, s)
		}
	}
}

func TestTheDocumentedDefaultsAreTheDefaults(t *testing.T) {
	page, err := os.ReadFile("../docs/rollout/configuration.md")
	if err != nil {
		t.Fatal(err)
	}
	config, err := ParseConfig([]byte(strings.TrimPrefix(strings.Split(string(page), "```")[1], "yaml")))
	if got, _ := config.ForNode(nil); err != nil || got != DefaultSettings() {
		t.Errorf("got %+v, %v", got, err)
	}
}

func TestAPercentSignInAKeyIsPrintedAsItIs(t *testing.T) {
	_, err := ParseConfig([]byte("cpu: {suppress: {thresholdPercent 65%}}"))
	got := fmt.Sprint(err)
	if !strings.Contains(got, "cpu.suppress.thresholdPercent 65%: unknown key") || strings.Contains(got, "%!") {
		t.Errorf("got %s", got)
	}
}

func TestANonBreakingSpaceAfterAKeyIsNamed(t *testing.T) {
	_, err := ParseConfig([]byte("cpu:\n  qos:\n    enabled:\u00a0false"))
	if !strings.Contains(fmt.Sprint(err), "line 3 has a non-breaking space") {
		t.Errorf("got %v", err)
	}
}
