package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// TestJobs runs the folder jobs, and TestBorrowing default-scheduler.yaml.
func TestEveryExampleApplies(t *testing.T) {
	on(t, "host", func(e *env) {
		folder := e.cluster.Source + "/docs/examples/"
		// This lab has no image of the scheduler.
		e.install(folder+"values.yaml", "scheduler.enabled=false")
		e.says("headroom config show --node host", "mode observe line", `classes.exclusive.namespaces [] line`)
		// These two hold most of what the host has to request. The next test starts them again.
		e.kubectl("delete", "pods", e.service.Name, e.burstable.Name)
		e.configure("lending: {cpu: {rule: request, thresholdPercent: 100}, memory: {rule: usage}}")
		classes := map[string]string{
			"service.yaml":         "web latency",
			"batch-job.yaml":       "crunch batch",
			"batch-namespace.yaml": "build batch",
			"pinned.yaml":          "cache pinned",
			"koordinator.yaml":     "migrated latency",
		}
		elsewhere := []string{"values.yaml", "default-scheduler.yaml", "jobs", "kueue"}
		var files []string
		for name := range strings.FieldsSeq(e.sh("ls %s", folder)) {
			if classes[name] == "" && !slices.Contains(elsewhere, name) {
				e.Errorf("nothing is expected of %s", name)
			}
			if classes[name] != "" {
				const script = `sed -e 's|image: .*|image: lab.local/workload:dev|' ` +
					`-e 's/command:.*/args: [-spin=0]/' -e /schedulerName:/d %s`
				files = append(files, "--filename="+e.file(e.sh(script, folder+name)))
			}
		}
		e.Cleanup(func() {
			remove := []string{"delete", "--ignore-not-found", "--cascade=foreground", "--grace-period=1"}
			e.kubectl(append(remove, files...)...)
		})
		e.kubectl(append([]string{"apply", "--validate=strict"}, files...)...)
		e.await(func() error {
			out, err := cluster.Run(e.ctx, "headroom", "top", "pods", "-A", "-o", "json")
			var pods []api.PodUse
			if err == nil {
				err = json.Unmarshal([]byte(out), &pods)
			}
			seen := ""
			for _, pod := range pods {
				seen += fmt.Sprint(strings.Split(pod.Name, "-")[0], " ", pod.Class, ";")
			}
			for _, want := range classes {
				err = errors.Join(err, unless(strings.Contains(seen, want+";"), "%q is not among %s", want, seen))
			}
			return err
		})
		complaints := e.kubectl("get", "events", "-A", "--field-selector=reason=InvalidAnnotation",
			"--output=jsonpath={.items[*].involvedObject.name}")
		e.must(unless(complaints == "", "these have a bad annotation: %s", complaints))
	})
}
