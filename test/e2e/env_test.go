package e2e

import (
	"context"
	"errors"
	"fmt"
	"os"
	"path"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// env is one test on one node, or on a control plane that has none. Its helpers end the test on an error.
type env struct {
	*testing.T
	ctx     context.Context
	cluster *cluster.Cluster
	// patience is how long a wait may take before the test fails.
	patience time.Duration
	// plane is set where node is not.
	plane *controlPlane
	node  *cluster.Node
	cast
	*expected
	// oldRecords is the size of the records from before the test or the step.
	oldRecords int
}

// expected is what a test and its steps have done to the agent.
type expected struct {
	// restarts is how often it should have restarted.
	restarts int32
	// config is the configuration whose revision it should report.
	config, revision string
}

func (e *env) must(err error) {
	e.Helper()
	if err != nil {
		e.Fatal(err)
	}
}

func (e *env) await(check func() error) {
	e.Helper()
	e.must(cluster.AwaitWithin(e.ctx, e.patience, check))
}

// unless makes a check's error from a condition.
func unless(ok bool, format string, args ...any) error {
	if ok {
		return nil
	}
	return fmt.Errorf(format, args...)
}

func (e *env) sh(format string, args ...any) string {
	e.Helper()
	out, err := e.node.Sh(e.ctx, fmt.Sprintf(format, args...))
	e.must(err)
	return out
}

func (e *env) kubectl(args ...string) string {
	e.Helper()
	out, err := e.cluster.Kubectl(e.ctx, args...)
	e.must(err)
	return out
}

func (e *env) read(file string) string {
	e.Helper()
	return e.sh(`echo "$(<%s)"`, file)
}

func (e *env) awaitFile(file, want string) {
	e.Helper()
	e.await(func() error {
		got := e.read(file)
		return unless(got == want, "%s holds %q, not %q", file, got, want)
	})
}

// configure does not wait for the agent, whose reports are four seconds apart. awaitReport does.
func (e *env) configure(text string) {
	e.Helper()
	var err error
	e.config = text
	e.revision, err = e.cluster.SetConfig(e.ctx, text)
	e.must(err)
}

// settle returns once a configuration is in force.
func (e *env) settle(text string) {
	e.Helper()
	e.configure(text)
	e.awaitReport(func(s api.NodeMetricStatus) error { return unless(s.Config.Error == "", "%s", s.Config.Error) })
}

// start runs a pod of the test's own, until the test ends.
func (e *env) start(manifest *corev1.Pod) *cluster.Pod {
	e.Helper()
	return e.startAll(manifest)[0]
}

func (e *env) startAll(manifests ...*corev1.Pod) []*cluster.Pod {
	e.Helper()
	remove := []string{"delete", "pod", "--ignore-not-found", "--namespace", manifests[0].Namespace}
	if e.node.Guest() {
		// The guest has room for the next test's pods beside these, which take many seconds to go.
		remove = append(remove, "--wait=false")
	}
	for _, manifest := range manifests {
		manifest.Name += "-" + e.node.Name
		remove = append(remove, manifest.Name)
	}
	e.Cleanup(func() { e.kubectl(remove...) })
	pods, err := e.node.Start(e.ctx, manifests...)
	e.must(err)
	return pods
}

// spin makes each pod run so many threads flat out, until the test ends.
func (e *env) spin(threads int, pods ...*cluster.Pod) { e.spinOn(-1, threads, pods...) }

func (e *env) spinOn(cpu, threads int, pods ...*cluster.Pod) {
	e.Helper()
	for _, pod := range pods {
		e.await(func() error { return pod.SpinOn(e.ctx, threads, cpu) })
		if threads > 0 {
			e.Cleanup(func() { e.spin(0, pod) })
		}
	}
}

// mark makes pods batch work, until the test ends.
func (e *env) mark(pods ...*cluster.Pod) { e.markAs("batch", pods...) }

func (e *env) markAs(class string, pods ...*cluster.Pod) {
	e.Helper()
	e.annotate(class, pods...)
	e.Cleanup(func() { e.annotate("", pods...) })
}

func (e *env) annotate(class string, pods ...*cluster.Pod) {
	e.Helper()
	for _, pod := range pods {
		e.override(pod, api.ClassKey, class)
	}
}

// override sets an annotation, or removes it if the value is empty.
func (e *env) override(pod *cluster.Pod, key, value string) {
	e.Helper()
	value = strconv.Quote(value)
	if value == `""` {
		value = "null"
	}
	e.must(e.cluster.Patch(e.ctx, cluster.PodPath(pod.Pod), `{"metadata":{"annotations":{"`+key+`":`+value+`}}}`))
}

// use measures the pods' CPU over two seconds.
func (e *env) use(pods ...*cluster.Pod) []api.Millicores {
	e.Helper()
	cgroups := make([]string, len(pods))
	for i, pod := range pods {
		cgroups[i] = pod.Cgroup
	}
	use, err := e.node.Use(e.ctx, 2*time.Second, cgroups...)
	e.must(err)
	return use
}

// awaitHeld waits until pods that spin use their budget, and no more.
func (e *env) awaitHeld(pods ...*cluster.Pod) {
	e.Helper()
	e.await(func() error {
		var total api.Millicores
		for _, use := range e.use(pods...) {
			total += use
		}
		return unless(total > 0.5*e.budget() && total < 1.2*e.budget(), "batch work uses %v of %v", total, e.budget())
	})
}

// awaitFree waits until a pod that spins uses well over the budget.
func (e *env) awaitFree(pod *cluster.Pod) {
	e.Helper()
	e.await(func() error {
		use := e.use(pod)[0]
		return unless(use > min(2*e.budget(), 800), "%s uses only %v", pod.Name, use)
	})
}

func (e *env) lowestWeight() string { return e.node.Either("2", "1") }
func (e *env) noQuota() string      { return e.node.Either("-1", "max 100000") }

func (e *env) awaitQuota(pod *cluster.Pod, amount api.Millicores) {
	e.Helper()
	e.awaitFile(e.node.QuotaFile(pod.Cgroup), e.quota(amount))
}

func (e *env) quota(amount api.Millicores) string {
	return fmt.Sprintf("%.0f%s", float64(amount)*100, e.node.Either("", " 100000"))
}

func parent(pod *cluster.Pod) string { return path.Dir(pod.Cgroup) }

func (e *env) awaitReport(check func(api.NodeMetricStatus) error) (status api.NodeMetricStatus) {
	e.Helper()
	e.await(func() error {
		report, err := e.node.Report(e.ctx)
		if err != nil {
			return err
		}
		status = report.Status
		if e.revision != "" && status.Config.Revision != e.revision {
			return fmt.Errorf("the report has the configuration %+v, not revision %s", status.Config, e.revision)
		}
		return check(status)
	})
	return status
}

func (e *env) awaitFeature(name api.FeatureName, state api.FeatureState, inReason string) {
	e.Helper()
	e.awaitReport(func(s api.NodeMetricStatus) error {
		found := slices.ContainsFunc(s.Features, func(f api.Feature) bool {
			return f.Name == name && f.State == state && strings.Contains(f.Reason, inReason)
		})
		return unless(found, "%s is not %s with %q: %+v", name, state, inReason, s.Features)
	})
}

// awaitRecord waits for a decision record on a pod, made since the test began.
func (e *env) awaitRecord(pod *cluster.Pod, action, rule string) {
	e.Helper()
	e.await(func() error {
		found := slices.ContainsFunc(e.records(), func(line string) bool {
			return strings.Contains(line, string(pod.UID)) && strings.Contains(line, `"action":"`+action+`"`) &&
				strings.Contains(line, rule)
		})
		return unless(found, "%s has no %s record with %q", pod.Name, action, rule)
	})
}

const recordsFile = "/var/lib/headroom/decisions.jsonl"

func (e *env) skipOldRecords() {
	e.Helper()
	var err error
	e.oldRecords, err = strconv.Atoi(e.sh("stat -c %%s %s 2>/dev/null || echo 0", recordsFile))
	e.must(err)
}

func (e *env) records() []string {
	e.Helper()
	return strings.Split(e.sh("tail -c +%d %s 2>/dev/null || true", e.oldRecords+1, recordsFile), "\n")
}

func (e *env) awaitEvent(name, reason, inMessage string) {
	e.Helper()
	e.await(func() error {
		messages, err := e.cluster.Events(e.ctx, name, reason)
		found := slices.ContainsFunc(messages, func(m string) bool { return strings.Contains(m, inMessage) })
		return errors.Join(err, unless(found, "%s has no %s Event with %q: %q", name, reason, inMessage, messages))
	})
}

// file writes a text to a temporary file, and returns its path.
func (e *env) file(text string) string {
	e.Helper()
	name := path.Join(e.TempDir(), "file.yaml")
	e.must(os.WriteFile(name, []byte(text), 0o600))
	return name
}
