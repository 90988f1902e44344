package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/borrow"
)

// TestRolloutGuide runs each block of commands in docs/rollout/guide.md. The node that it removes is simulated.
func TestRolloutGuide(t *testing.T) {
	if !long() {
		t.Skip("slow: run with LONG=1")
	}
	onNewestUninstalled(t, func(e *env) {
		guide, err := os.ReadFile(filepath.Join(e.cluster.Source, "docs/rollout/guide.md"))
		e.must(err)
		e.kubectl("label", "node", "host", "pool=canary")
		e.Cleanup(func() { e.kubectl("label", "node", "host", "pool-") })
		e.apply("default", `{apiVersion: v1, kind: Node, metadata: {name: spare},
			spec: {taints: [{key: simulated, effect: NoSchedule}]}}`)
		small := "resources: {requests: {cpu: 10m, memory: 32Mi}}"
		e.ruledTeam("jobs", "")
		e.team("shop", "")
		e.Cleanup(func() { e.kubectl("delete", "namespace", "shop", "--wait=false") })

		// The cast is new, and would count at its requests for a quarter of an hour.
		local := strings.NewReplacer("REGISTRY/headroom-agent", "lab.local/headroom-agent, tag: dev",
			"charts/headroom", e.cluster.Chart, "newPodAge: 15m", "newPodAge: 0s")
		folder := e.TempDir()
		var printed string
		for _, block := range regexp.MustCompile("(?s)```sh\n(.*?)```").FindAllStringSubmatch(string(guide), -1) {
			script := e.cluster.Command(e.ctx, "bash", "-exc", local.Replace(block[1]))
			script.Dir = folder
			script.Env = append(script.Env, "SERVICES=shop", "JOBS=jobs", "NODE=spare")
			out, err := script.CombinedOutput()
			e.must(unless(err == nil, "%v:\n%s", err, out))
			printed += strings.Join(strings.Fields(string(out)), " ") + " "
		}
		for _, want := range []string{"host Observing", "host Enforcing", `node "spare" deleted`} {
			e.must(unless(strings.Contains(printed, want), "no command printed %q: %s", want, printed))
		}
		e.apply("jobs", jobManifest("worker", "", "backoffLimit: 0,", podFields("Never", "", small)))
		worker := e.awaitOnlyPod("jobs", corev1.PodRunning)
		e.must(unless(borrow.Converted(worker), "the worker is %s", summarise(worker)))

		// The replacement of an evicted borrower must not wait for lent capacity that has gone.
		e.uninstall()
		worker = e.awaitOnlyPod("jobs", corev1.PodRunning)
		e.must(unless(!borrow.Converted(worker), "after the uninstall the worker is %s", summarise(worker)))
	})
}
