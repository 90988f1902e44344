package e2e

import (
	"encoding/json"
	"fmt"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// attempt returns a program's output, with each run of space as one, and whether it succeeded.
func (e *env) attempt(program string, args ...string) (string, bool) {
	out, err := e.cluster.Command(e.ctx, program, args...).CombinedOutput()
	return strings.Join(strings.Fields(string(out)), " "), err == nil
}

func (e *env) outcome(succeeds bool, command []string, wants ...string) error {
	out, ok := e.attempt(command[0], command[1:]...)
	for _, want := range wants {
		if !strings.Contains(out, want) {
			return fmt.Errorf("%v did not print %q: %s", command, want, out)
		}
	}
	return unless(ok == succeeds, "%v succeeded: %t: %s", command, ok, out)
}

// says waits until a command line succeeds and prints some texts, and refuses until it fails and does.
func (e *env) says(line string, wants ...string) {
	e.Helper()
	e.await(func() error { return e.outcome(true, strings.Fields(line), wants...) })
}

func (e *env) refuses(line string, wants ...string) {
	e.Helper()
	e.await(func() error { return e.outcome(false, strings.Fields(line), wants...) })
}

func TestResizeCommand(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure(unsuppressed)
		pods := e.startAll(
			cluster.Workload{
				Name:    "limited",
				Request: "50m",
				Limit:   "100m",
				Args:    []string{"-spin=1"},
			}.Manifest(e.node),
			cluster.Workload{
				Name:  "job",
				Class: api.ClassBatch,
				Data:  true,
				Args:  []string{"-spin=1"},
			}.Manifest(e.node),
		)
		service, job := pods[0], pods[1]
		e.says("headroom explain pod "+service.Name, "Not us", "Its own CPU limit: 100m on main throttles it")
		e.says("headroom resize pod "+service.Name+" --cpu 300m", "resized in place")
		e.awaitUse(service, 220, 340)

		e.says("headroom resize pod default/"+job.Name+" --cpu 2 --dry-run", "(dry run)")
		e.must(unless(e.pod(job).Annotations[api.LimitsKey] == "", "a dry run changed the pod"))
		e.says("headroom resize pod default/"+job.Name+" --cpu 200m", `"cpu":"200m"`)
		e.says("headroom resize pod default/"+job.Name+" --memory 64Mi --volume data --write-bps 1Mi",
			`"cpu":"200m","memory":"64Mi"`, `"writeBytesPerSecond":"1Mi"`)
		e.awaitUse(job, 140, 240)
		e.says("headroom explain pod "+job.Name, "In force:", "the pod asks for this limit", "by DiskLimits")
		e.says("headroom top pods --sort-by=cpu "+job.Name, job.Name+" batch")
		e.says("headroom resize pod "+job.Name+" --reset", "none")
		e.awaitFree(job)
		e.expectUndisturbed(job, service)
	})
}

func TestKoordinatorWorkloadsRunUnchanged(t *testing.T) {
	on(t, "host", func(e *env) {
		percent := fmt.Sprint(float64(e.budget()) / float64(10*e.node.CPUs))
		theirs := e.file(`{"apiVersion": "v1", "kind": "ConfigMap",
			"metadata": {"name": "ack-slo-config", "namespace": "kube-system"}, "data": {
			"resource-threshold-config": "{\"clusterStrategy\": {\"enable\": true, ` +
			`\"cpuSuppressThresholdPercent\": ` + percent + `, \"cpuSuppressMinPercent\": ` + percent +
			`, \"cpuSuppressPolicy\": \"cfsQuota\"}}",
			"cpu-burst-config": "{\"clusterStrategy\": {\"sharePoolThresholdPercent\": 100}}"}}`)
		e.kubectl("create", "--filename", theirs)
		e.Cleanup(func() { e.kubectl("delete", "--filename", theirs) })
		imported, err := cluster.Run(e.ctx, "headroom", "config", "import")
		e.must(err)
		e.configure(imported)

		job := cluster.Workload{Name: "job", Args: []string{"-spin=2"}}.Manifest(e.node)
		job.Labels = map[string]string{"koordinator.sh/qosClass": "BE"}
		service := cluster.Workload{
			Name:    "bursty",
			Request: "50m",
			Limit:   "100m",
			Args:    []string{"-spin=0"},
		}.Manifest(e.node)
		service.Annotations["koordinator.sh/cpuBurst"] = `{"policy": "cfsQuotaBurstOnly", "cfsQuotaBurstPercent": 200}`
		pods := e.startAll(job, service)
		e.awaitHeld(pods[0])
		e.awaitFile(e.node.QuotaFile(e.container(pods[1], "main")), e.quota(200))

		e.annotate("none", pods[0])
		e.awaitFree(pods[0])
		e.override(pods[1], "koordinator.sh/cpuBurst", "{policy: auto}")
		e.awaitEvent(pods[1].Name, "InvalidAnnotation", "koordinator.sh/cpuBurst is ignored")
	})
}

// Images and commands become the lab's.
func TestEveryExampleApplies(t *testing.T) {
	acrossBoth(t, func(e, _ *env) {
		e.Cleanup(func() { e.install() })
		e.install(e.cluster.Source + "/docs/examples/values.yaml")
		e.says("headroom config show --node host", "mode observe line", `classes.exclusive.namespaces [] line`)
		e.awaitRoom()
		classes := map[string]string{
			"service.yaml":         "web latency",
			"batch-job.yaml":       "crunch batch",
			"batch-namespace.yaml": "build batch",
			"pinned.yaml":          "cache pinned",
			"koordinator.yaml":     "migrated latency",
		}
		var files []string
		for name := range strings.FieldsSeq(e.sh("ls %s/docs/examples", e.cluster.Source)) {
			// TestJobs runs the folder.
			if classes[name] == "" && name != "values.yaml" && name != "default-scheduler.yaml" && name != "jobs" {
				e.Errorf("nothing is expected of %s", name)
			}
			if classes[name] != "" {
				const script = `sed -e 's|image: .*|image: lab.local/workload:dev|' ` +
					`-e 's/command:.*/args: [-spin=0]/' %s/docs/examples/%s`
				example := e.sh(script, e.cluster.Source, name)
				files = append(files, "--filename="+e.file(example))
			}
		}
		e.Cleanup(func() {
			remove := []string{"delete", "--ignore-not-found", "--cascade=foreground", "--grace-period=1"}
			e.kubectl(append(remove, files...)...)
		})
		// Pods are slow to start on the guest, so it gets only the one that the host has no room for.
		e.kubectl("cordon", "guest")
		_, err := cluster.Run(e.ctx, "kubectl", append([]string{"apply", "--validate=strict"}, files...)...)
		e.Cleanup(func() { e.kubectl("uncordon", "guest") })
		e.must(err)
		e.says("headroom top pods -A", "crunch-", "build-", "web-", "migrated")
		e.kubectl("uncordon", "guest")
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
				if !strings.Contains(seen, want+";") {
					return fmt.Errorf("%q is not among %s: %w", want, seen, err)
				}
			}
			return nil
		})
		complaints := e.kubectl("get", "events", "-A", "--field-selector=reason=InvalidAnnotation",
			"--output=jsonpath={.items[*].involvedObject.name}")
		for name := range strings.FieldsSeq(complaints) {
			ours := strings.HasSuffix(name, "-host") || strings.HasSuffix(name, "-guest")
			e.must(unless(ours, "%s has a bad annotation", name))
		}

		// The lab's Kubernetes has this kind only in beta.
		betaPolicy := e.sh("sed 's|k8s.io/v1$|k8s.io/v1beta1|' %s/docs/examples/default-scheduler.yaml", e.cluster.Source)
		policy := e.file(betaPolicy)
		e.Cleanup(func() { e.kubectl("delete", "--filename", policy) })
		e.kubectl("apply", "--filename", policy)
		const probe = "kubectl run probe --image=none --dry-run=server --output=jsonpath={.spec.schedulerName}"
		e.says(probe, "headroom-scheduler")
		e.says(probe+" --namespace="+cluster.Namespace, "default-scheduler")
	})
}
