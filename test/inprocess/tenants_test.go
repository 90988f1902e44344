package inprocess

import (
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/metrics/health"
)

// readableIn is all that the agent has put into a namespace, once its owner has asked about each of its pods.
func (n *node) readableIn(s *requestServer, namespace string, pods ...*pod) string {
	n.Helper()
	var texts []string
	add := func(o object) {
		data, err := json.Marshal(o)
		n.must(err)
		texts = append(texts, strings.ReplaceAll(string(data), `\"`, `"`))
	}
	for _, p := range pods {
		request := s.askHistory(namespace, p.name)
		n.awaitAnswer(request)
		add(request)
	}
	for _, trial := range s.requests["trials"] {
		if trial.GetNamespace() == namespace {
			add(trial)
		}
	}
	for i := range n.api.events {
		if event := &n.api.events[i]; event.Namespace == namespace {
			add(event)
		}
	}
	return strings.Join(texts, "\n")
}

func (n *node) expectIn(text string, patterns ...string) {
	n.Helper()
	for _, pattern := range patterns {
		if !regexp.MustCompile(pattern).MatchString(text) {
			n.Errorf("nothing matches %q", pattern)
		}
	}
}

func (n *node) expectNotIn(text string, patterns ...string) {
	n.Helper()
	for _, pattern := range patterns {
		if at := regexp.MustCompile(pattern).FindStringIndex(text); at != nil {
			n.Errorf("%q leaks, in: %s", pattern, text[max(0, at[0]-80):min(len(text), at[1]+80)])
		}
	}
}

func identifiers(pods ...*pod) (patterns []string) {
	for _, p := range pods {
		patterns = append(patterns, p.name, p.namespace, string(p.object.UID)+`\b`)
	}
	return patterns
}

// operatorsView is every record's reason, as the log and an operator's explain word it.
func (n *node) operatorsView() string {
	var lines []string
	for _, entry := range n.records() {
		lines = append(lines, decisions.Why(entry.Record))
	}
	return strings.Join(lines, "\n")
}

func (n *node) addNamespaces(names ...string) {
	for _, name := range names {
		n.api.change(func() { n.api.put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: name}}) })
	}
}

// This node has no disk, link or threads. The scenes in package qos cover the policies for those.
func TestATenantReadsNothingOfAnother(t *testing.T) {
	const weightless = "cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {%s}}\n" +
		"eviction: {cpu: {starvedFor: 20s}}"
	simulate(t, func(n *node) {
		n.addNamespaces("bank", "studio")
		n.configure(fmt.Sprintf(weightless, "waitPercent: 100"))
		s := n.startWithRequests()
		batch := func(namespace string, spec podSpec) *pod {
			spec.namespace = namespace
			spec.class = api.ClassBatch
			return n.runPod(spec)
		}
		ledger := n.runPod(podSpec{
			name: "ledger", namespace: "bank", class: api.ClassLatency, requests: "cpu=1377m", wantsCPU: 2731,
		})
		n.run(10 * time.Second)

		// An incident, and a trial that finds its cause.
		render := batch("studio", podSpec{name: "render", requests: "cpu=2", wantsCPU: 1873})
		encode := batch("studio", podSpec{name: "encode", requests: "cpu=100m", wantsCPU: 90})
		trial := s.askTrial("bank", ledger.name)
		n.await("a verdict", 2*time.Minute, func() bool { return trial.Status.Culprit != "" })

		// CPU Suppress's cut for a starved pod, and then its ceiling, under which a pod starves.
		n.configure(fmt.Sprintf(weightless, "waitPercent: 5"))
		n.run(10 * time.Second)
		render.wantsCPU = 0
		n.configure(fmt.Sprintf(weightless, "thresholdPercent: 70"))
		n.run(30 * time.Second)
		starved := batch("studio", podSpec{name: "starved", requests: "cpu=2", wantsCPU: 2000, replaced: true})
		audit := batch("bank", podSpec{name: "audit", requests: "cpu=419m", wantsCPU: 500, priority: 2})
		n.await("an eviction for CPU", time.Minute, func() bool { return slices.Contains(n.api.evicted, starved.name) })

		// Bursts stop for the other's load, and a pin is refused for its requests.
		gallery := n.runPod(podSpec{
			name: "gallery", namespace: "studio", class: api.ClassLatency, limits: "cpu=100m", wantsCPU: 10,
		})
		ledger.wantsCPU = 3511
		n.run(10 * time.Second)
		mixer := n.runPod(podSpec{name: "mixer", namespace: "studio", class: api.ClassPinned, requests: "cpu=3"})

		// One's pod is evicted, since the other's is stuck at memory.high.
		ledger.wantsMemory = 4000 * mi
		render.wantsMemory = 1931 * mi
		n.run(3 * time.Second)
		audit.wantsMemory = 2200 * mi
		n.await("the next eviction", time.Minute, func() bool { return slices.Contains(n.api.evicted, render.name) })
		n.run(time.Minute)

		banksFigures := []string{
			`waited \d+% of the time; threshold`, `other work uses 27\d\dm`, `all but batch work uses 3\d+m`,
			`that they request`, `has been stuck for`, `of services' page cache`,
		}
		n.expectIn(n.operatorsView(), banksFigures...)
		n.expectIn(n.operatorsView(), "bank/ledger waited", "bank/audit has been stuck", "trial.*bank/ledger")

		studios := []*pod{render, encode, starved, gallery, mixer}
		readable := n.readableIn(s, "studio", studios...)
		n.expectIn(readable, "a protected pod waited", "has a ceiling", "a trial", "starved of CPU",
			"the shared pool is busy", "PinningRefused", "more memory than the node can spare")
		n.expectNotIn(readable, identifiers(ledger, audit)...)
		n.expectNotIn(readable, banksFigures...)
		n.expectNotIn(readable, `which request \d+m`)
		n.expectIn(readable, "for the other pods", "of CPU time saved")

		readable = n.readableIn(s, "bank", ledger, audit)
		n.expectIn(readable, health.EventReason, `"cause":"batch"`, `"verdict":"Harm"`)
		n.expectNotIn(readable, identifiers(studios...)...)
		n.expectNotIn(readable, `"batchMillicores":[1-9]`, `\{"millicores":`, `\{"sharePercent":`, "that they request")
	})
}

func TestATenantReadsWhatItsOwnPodsDidToEachOther(t *testing.T) {
	simulate(t, func(n *node) {
		n.configure("cpu: {qos: {enabled: false}, suppress: {waitPercent: 5}}")
		s := n.startWithRequests()
		n.runPod(podSpec{name: "service", requests: "cpu=100m", wantsCPU: 2000})
		job := n.runPod(podSpec{name: "job", class: api.ClassBatch, requests: "cpu=2", wantsCPU: 4000})
		n.run(5 * time.Second)
		n.expectEvent("job", "Limited", "default/service waited")
		n.expectIn(n.readableIn(s, "default", job), `"measured":"waited \d+% of the time"`)
	})
}

func TestWhatAnOlderAgentStoredNamesNoOtherTenant(t *testing.T) {
	simulate(t, func(n *node) {
		reasons := map[api.FeatureName]string{
			api.FeatureCPUSuppress: `"bank/ledger was about to miss its latency target","measured":"its p99 was 27ms"`,
			api.FeatureTailLatency: `"step 1 of 3","measured":"bank/ledger woke late 6.0% of the time"`,
			api.FeatureDiskQoS:     `"bank/ledger stalled on the disk sda","measured":"it waited 44% of the time"`,
			api.FeatureNetworkQoS:  `"the packets of bank/ledger were delayed","measured":"by 51.5 ms"`,
			api.FeatureTrial:       `"a trial for bank/ledger holds it down for a turn"`,
			api.FeatureCPUPinning:  `"it would leave 1000m for the other pods, which request 1377m"`,
			api.FeatureEviction:    `"batch work needs more memory","measured":"bank/audit has been stuck with 913Mi"`,
		}
		var lines []string
		for policy, reason := range reasons {
			lines = append(lines, fmt.Sprintf(`{"version":1,"time":%q,"action":"set","policy":%q,"file":%[2]q,`+
				`"pod":{"namespace":"default","name":"job"},"reason":{"rule":%s}}`,
				time.Now().Format(time.RFC3339), policy, reason))
		}
		n.tree.Write("state/"+decisions.File, strings.Join(lines, "\n"))
		n.tree.Write("state/limits.json", `{"version":1,"boot":"boot","limits":{"budgetMillicores":200,"cause":`+
			`{"rule":"a protected pod waited for a CPU","measured":"bank/ledger waited 61%","threshold":"20%"}}}`)
		s := n.startWithRequests()
		job := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsCPU: 4000})

		secrets := []string{"bank/ledger", "bank/audit", "27ms", `6\.0%`, "44%", `51\.5 ms`, "1377m", "913Mi", "61%"}
		n.expectIn(n.operatorsView(), secrets...)
		readable := n.readableIn(s, "default", job)
		n.expectNotIn(readable, secrets...)
		n.expectIn(readable, "batch work needs more memory", "a protected pod waited for a CPU")
		for policy := range reasons {
			n.expectIn(readable, `"file":"`+string(policy))
		}
	})
}
