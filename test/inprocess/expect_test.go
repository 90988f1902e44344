package inprocess

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// reportTakes is the longest that a change waits to be reported.
const reportTakes = 10 * time.Second

// fixedBudget gives batch work 200m whatever else runs: the ceiling leaves it no more, and the floor no less.
func fixedBudget(method api.Method) string {
	return fmt.Sprintf("cpu: {suppress: {thresholdPercent: 5, minPercent: 5, method: %s}}\n", method)
}

// reconfigure also gives the agent a moment to act on it.
func (n *node) reconfigure(text string) {
	n.configure(text)
	n.run(2 * time.Second)
}

// override sets or removes an annotation, and gives the agent a moment to act on it.
func (n *node) override(p *pod, key, value string) {
	n.annotate(p, key, value)
	n.run(2 * time.Second)
}

func (n *node) expectQuota(dir string, amount api.Millicores) {
	n.Helper()
	n.expectFile(dir, "cpu.max", fmt.Sprintf("%.0f 100000", float64(100*amount)))
}

// expectUse runs the node for two seconds.
func (n *node) expectUse(p *pod, least, most api.Millicores) {
	n.Helper()
	if use := n.meanUse(p, 2*time.Second); use < least || use > most {
		n.Errorf("%s uses %v, not %v to %v", p.name, use, least, most)
	}
}

// expectHeld fails unless the pods use the fixedBudget between them.
func (n *node) expectHeld(pods ...*pod) {
	n.Helper()
	var total api.Millicores
	for _, p := range pods {
		total += p.gets
	}
	if total < 170 || total > 230 {
		n.Errorf("batch work uses %v of 200m", total)
	}
}

func (n *node) expectFree(p *pod) {
	n.Helper()
	n.expectUse(p, p.wantsCPU, p.wantsCPU)
}

func (n *node) expectUndisturbed(pods ...*pod) {
	n.Helper()
	for _, p := range pods {
		if !p.running || p.object.DeletionTimestamp != nil || p.oomKills > 0 {
			n.Errorf("%s did not run on; it was deleted at %v, and killed %d times",
				p.name, p.object.DeletionTimestamp, p.oomKills)
		}
	}
}

// expectRestored fails unless the files of all pods but some, and their parents', are as the kubelet left them.
func (n *node) expectRestored(except ...*pod) {
	n.Helper()
	for _, p := range n.pods {
		if p.running && !slices.Contains(except, p) {
			n.expectKubeletValues(p)
		}
	}
	n.expectFile(burstableDir, "cpu.weight", n.burstableWeight())
	n.expectFile(bestEffortDir, "cpu.weight", weightOf(0))
	for _, dir := range []string{podsDir, burstableDir, bestEffortDir} {
		for name, text := range map[string]string{
			"cpu.max": noLimit, "cpuset.cpus": "", "memory.high": "max", "memory.min": "0", "memory.low": "0",
		} {
			n.expectFile(dir, name, text)
		}
	}
}

// findRecords returns the lines with an action and a text. With no pod, it takes those of all.
func (n *node) findRecords(p *pod, action plan.Action, inLine string) (lines []string) {
	n.Helper()
	for _, entry := range n.records() {
		line, err := json.Marshal(entry)
		n.must(err)
		ofPod := p == nil || entry.Owner.UID == p.object.UID
		if ofPod && entry.Action == action && strings.Contains(string(line), inLine) {
			lines = append(lines, string(line))
		}
	}
	return lines
}

func (n *node) expectRecord(p *pod, action plan.Action, inLine string) {
	n.Helper()
	if len(n.findRecords(p, action, inLine)) == 0 {
		n.Errorf("no %s record has %q: %q", action, inLine, n.findRecords(p, action, ""))
	}
}

func (n *node) expectNoRecord(p *pod, action plan.Action, inLine string) {
	n.Helper()
	if lines := n.findRecords(p, action, inLine); len(lines) > 0 {
		n.Errorf("these are on record: %q", lines)
	}
}

func (n *node) awaitState(name api.FeatureName, state api.FeatureState, inReason string) {
	n.Helper()
	n.await(fmt.Sprintf("%s %s with %q", name, state, inReason), reportTakes, func() bool {
		f := n.feature(name)
		return f.State == state && strings.Contains(f.Reason, inReason)
	})
}

// awaitStatus waits for the STATUS column of kubectl get nodemetrics.
func (n *node) awaitStatus(status string) {
	n.Helper()
	n.await("the status "+status, reportTakes, func() bool { return n.api.report.Summary.Status == status })
}

func (n *node) awaitClass(p *pod, class api.Class) {
	n.Helper()
	reported := func() bool { return n.api.report.Pods[p.object.UID].Class == class }
	n.await(fmt.Sprintf("a report of %s as %s", p.name, class), reportTakes, reported)
}

// awaitNextReport allows for a node on which nothing changes, which reports about once a minute.
func (n *node) awaitNextReport() {
	n.Helper()
	last := n.api.report.UpdateTime
	n.await("a report", 70*time.Second, func() bool { return n.api.report.UpdateTime.After(last.Time) })
}
