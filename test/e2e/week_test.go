package e2e

import (
	"errors"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// week is an operator's, on both nodes, with a packaged chart.
type week struct {
	*env
	guest *env
}

func TestOperatorsWeek(t *testing.T) {
	if !long() {
		t.Skip("slow: run with LONG=1")
	}
	acrossBoth(t, func(e, guest *env) {
		w := week{e, guest}
		packages := e.TempDir()
		e.says("helm package " + e.cluster.Chart + " --destination " + packages)
		found, err := filepath.Glob(packages + "/*.tgz")
		e.must(err)
		e.cluster.Chart = found[0]
		e.forgetDefaults()

		// The lab comes with Headroom installed.
		w.cleanUpAfterDeadAgents()
		e.says("helm uninstall headroom --wait --no-hooks --namespace " + cluster.Namespace)
		shared := e.file(sharedCRD)
		e.Cleanup(func() { e.kubectl("delete", "--filename", shared) })
		e.kubectl("apply", "--filename", shared)
		e.kubectl("wait", "--for=condition=Established", "--filename", shared)
		theirs := e.file(`{"apiVersion": "topology.node.k8s.io/v1alpha2", "kind": "NodeResourceTopology",
 "metadata": {"name": "theirs"}}`)
		e.kubectl("apply", "--filename", theirs)
		e.says("headroom doctor", "Headroom is not installed", "Rivals ok")
		before := w.everything()

		w.monday()
		w.tuesday()
		w.wednesday()
		w.thursday()
		w.friday()
		e.await(func() error {
			after := w.everything()
			return unless(slices.Equal(after, before),
				"the uninstall left:\n%s\nand took:\n%s", only(after, before), only(before, after))
		})
		e.Logf("%d lines are the same before and after", len(before))
		e.awaitFree(e.bestEffort)
		e.expectUndisturbed(e.service, e.bestEffort, w.guest.service, w.guest.bestEffort)
	})
}

// sharedCRD stands for one that another tool has installed.
const sharedCRD = `{"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
  "metadata": {"name": "noderesourcetopologies.topology.node.k8s.io",
   "annotations": {"api-approved.kubernetes.io": "unapproved"}},
  "spec": {"group": "topology.node.k8s.io", "scope": "Cluster",
   "names": {"kind": "NodeResourceTopology", "plural": "noderesourcetopologies"},
    "versions": [{"name": "v1alpha2", "served": true, "storage": true,
     "schema": {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}}}]}}`

// files lists every setting of the cast's cgroups and their parents', on both nodes.
func (w week) files() (lines []string) {
	for _, e := range []*env{w.env, w.guest} {
		lines = append(lines, e.cpuFiles()...)
		var pods []string
		for _, pod := range append(e.shapes(), e.service) {
			pods = append(pods, "."+pod.Cgroup)
		}
		names := e.node.Either("memory.limit_in_bytes",
			"memory.min memory.low memory.high memory.max cpu.max.burst cpuset.mems.effective io.max")
		out := e.sh(`cd /sys/fs/cgroup/%s; grep -rs --include=%s . %s | sort
			grep -s . kubepods*/memory.{min,low} || true
			for p in $(find %[3]s -name cgroup.procs -exec cat {} +); do grep -H . /proc/$p/oom_score_adj; done | sort`,
			e.node.Either("memory", ""), strings.ReplaceAll(names, " ", " --include="), strings.Join(pods, " "))
		lines = append(lines, strings.Split(out, "\n")...)
	}
	return lines
}

// everything adds the nodes' folders, the Nodes, and the other objects that a chart could leave. The records of
// evictions are meant to stay.
func (w week) everything() []string {
	lines := w.files()
	for _, e := range []*env{w.env, w.guest} {
		found := e.sh("find /var/lib/headroom /run/cdi /run/nri /var/lib/kubelet/device-plugins 2>/dev/null | "+
			"grep -vE '^/var/lib/headroom(/evictions.*)?$' | sed 's|^|%s:|' | sort", e.node.Name)
		lines = append(lines, strings.Split(found, "\n")...)
	}
	for _, out := range []string{
		w.kubectl("get", "nodes",
			`--output=jsonpath={range .items[*]}{.metadata.labels}{.metadata.annotations}{.spec}{"\n"}`+
				`{.status.capacity}{.status.allocatable}{"\n"}{end}`),
		w.kubectl("get", "crds,clusterroles,clusterrolebindings,"+
			"validatingadmissionpolicies,validatingadmissionpolicybindings,noderesourcetopologies", "--output=name"),
		w.kubectl("get", "all,configmaps,serviceaccounts,roles,rolebindings,leases", "--output=name",
			"--namespace", cluster.Namespace),
		w.kubectl("get", "rolebindings", "--output=name", "--namespace=kube-system"),
	} {
		lines = append(lines, strings.Split(out, "\n")...)
	}
	return lines
}

func (w week) awaitSameFiles(want []string) {
	w.Helper()
	w.await(func() error {
		got := w.files()
		return unless(slices.Equal(got, want), "files differ\nnow:\n%s\nbefore:\n%s", only(got, want), only(want, got))
	})
}

// borrow runs a pod on the host's lent memory. Its CPUs may be too busy to lend.
func (w week) borrow() *cluster.Pod {
	w.awaitLent(func(l corev1.ResourceList) bool { return l.Name(api.BatchMemory, "").Value() >= 64*mib })
	pod := cluster.Workload{Name: "borrower", BatchMemory: "64Mi", Args: []string{"-spin=0"}}.Manifest(w.node)
	pod.Spec.NodeName = ""
	pod.Spec.NodeSelector = map[string]string{corev1.LabelHostname: w.node.Name}
	pod.Labels = map[string]string{"app": "borrower"}
	return w.start(pod)
}

func (w week) cleanUpAfterDeadAgents() {
	w.configure(generous)
	w.must(w.guest.node.Configure(w.ctx, generous))
	stock := w.files()
	w.markAs("batch", w.guaranteed, w.guest.burstable)
	w.markAs("latency", w.guest.guaranteed)
	w.override(w.guaranteed, api.EvictionKey, "off")
	w.Cleanup(func() { w.override(w.guaranteed, api.EvictionKey, "") })
	borrower := w.borrow()
	w.guest.awaitFile(w.guest.node.WeightFile(w.guest.burstable.Cgroup), w.guest.lowestWeight())

	// A disruption budget stops it before anything is lifted.
	w.kubectl("create", "poddisruptionbudget", "borrower", "--selector=app=borrower", "--min-available=1")
	w.Cleanup(func() { w.kubectl("delete", "poddisruptionbudget", "borrower", "--ignore-not-found") })
	w.kubectl("patch", "daemonset", "headroom-agent", "--namespace", cluster.Namespace, "--patch",
		`{"spec":{"template":{"spec":{"nodeSelector":{"agents":"dead"}}}}}`)
	w.kubectl("wait", "--for=delete", "--timeout=5m", "pods", "--selector=app.kubernetes.io/name=headroom-agent",
		"--namespace", cluster.Namespace)
	w.must(w.outcome(false, strings.Fields("headroom cleanup --force --timeout=5s"),
		"borrower-host is still on lent capacity", "disruption budget", "no limit was lifted"))
	w.kubectl("delete", "poddisruptionbudget", "borrower")

	w.must(w.outcome(false, strings.Fields("headroom cleanup --verify"),
		"host: would evict default/borrower-host", "host: would restore", "guest: would restore",
		"guest: would remove /var/lib/headroom/journal.json"))
	for e, pod := range map[*env]*cluster.Pod{w.env: w.guaranteed, w.guest: w.guest.burstable} {
		w.must(unless(e.read(e.node.WeightFile(pod.Cgroup)) == e.lowestWeight(),
			"%s has lost its limit already", pod.Name))
	}
	w.expectUndisturbed(borrower)

	w.must(w.outcome(true, strings.Fields("headroom cleanup --force"),
		"remove kubernetes.io/batch-cpu, kubernetes.io/batch-memory from the Node"))
	w.awaitGone(borrower)
	w.awaitSameFiles(stock)
	w.must(w.outcome(true, strings.Fields("headroom cleanup --verify"), "Nothing of Headroom's is left"))
	w.annotate("", w.guaranteed, w.guest.burstable, w.guest.guaranteed)
}

// values turns a configuration into a file of chart values.
func (w week) values(config string) string {
	return w.file("config:\n  " + strings.ReplaceAll(strings.TrimSpace(config), "\n", "\n  "))
}

// canary enforces on the host alone, where batch work gets a fixed budget.
func (w week) canary() string {
	hostEnforces := strings.Replace(fixed(api.MethodQuota), "- name: host\n", "- name: host\n  mode: enforce\n", 1)
	return "mode: observe\n" + hostEnforces
}

func (w week) monday() {
	w.says("headroom doctor --local", "Metrics ok cgroup v", "NRI ok", "CPUPinning ok", "Rivals ok none")
	stock := w.files()
	w.mark(w.bestEffort, w.guest.bestEffort)
	w.spin(1, w.bestEffort)
	w.install(w.values("mode: observe\n" + fixed(api.MethodQuota)))
	w.says("headroom status", "guest Observing guest", "host Observing host")
	w.says("headroom doctor", "Agents ok 2 of 2 nodes report")
	for _, pod := range []*cluster.Pod{w.bestEffort, w.guest.bestEffort} {
		w.says("headroom explain pod default/"+pod.Name, "Not us", "CPUSuppress: CPU limit would be set to")
	}
	w.awaitFree(w.bestEffort)
	w.awaitSameFiles(stock)
}

func (w week) tuesday() {
	w.says("headroom config validate "+w.file(w.canary()), "is valid")
	w.install(w.values(w.canary()))
	w.says("headroom status", "guest Observing", "host Enforcing")
	w.says("headroom config show --node host", "mode enforce pool host, line", "cpu.burst.credit 30s default")
	w.awaitHeld(w.bestEffort)
	quota := w.guest.read(w.guest.node.QuotaFile(w.guest.bestEffort.Cgroup))
	w.must(unless(quota == w.guest.noQuota(), "the other pool is limited too"))
	w.says("headroom top nodes host", "P95", "BATCH", "Enforcing")
	w.says("headroom explain pod "+w.bestEffort.Name, "has acted on it: CPUSuppress", "In force:", "threshold")
}

func (w week) wednesday() {
	bad := strings.Replace(w.canary(), "thresholdPercent", "tresholdPercent", 1)
	const mistake = "nodes[0].cpu.suppress.tresholdPercent: unknown key (did you mean thresholdPercent?)"
	w.refuses("headroom config validate "+w.file(bad), "line 6: "+mistake)
	_, err := w.cluster.SetConfig(w.ctx, bad)
	w.must(err)
	w.says("headroom status", "host Enforcing,BadConfig", mistake)
	w.refuses("headroom doctor", "Config failed", mistake)
	w.awaitHeld(w.bestEffort)
}

func (w week) thursday() {
	w.override(w.bestEffort, api.EvictionKey, "off")
	w.Cleanup(func() { w.override(w.bestEffort, api.EvictionKey, "") })
	// It must hold a tenth of what is short, or evicting it would be no help.
	spec := cluster.Workload{Name: "victim", Class: api.ClassBatch, Args: []string{"-hold=1200"}}
	victim := w.start(spec.Manifest(w.node))
	w.configure("eviction: {memory: {thresholdPercent: 1.1, reliefPercent: 1}}\n" + w.canary())
	w.awaitGone(victim)
	w.configure(w.canary())
	w.kubectl("delete", "events", "--field-selector=involvedObject.name="+victim.Name)
	w.says("headroom explain pod default/"+victim.Name, "(Gone), node host",
		"Headroom evicted it at", "memory is short", "threshold", "[config ")
	w.says("headroom report host", "default/"+victim.Name, "evicted the pod")
	w.says("headroom explain pod "+w.proxy.Name, "Not us")
	w.refuses("headroom explain pod never-was", "there is no pod default/never-was")
}

func (w week) friday() {
	everywhere := "topology: {nodeResourceTopology: true}\nnodeLabels: [{name: numa, field: numaNodes, above: 1}]\n" +
		generous + "\n" + fixed(api.MethodQuota)
	values := []string{
		w.values(everywhere),
		"scheduler.enabled=true,scheduler.replicas=1,scheduler.plugins.labels.enabled=true,cleanup.force=true",
	}
	w.install(values...)
	w.says("kubectl get nodes --output=name --selector="+api.NodeLabelPrefix+"numa=true", "node/guest")
	w.markAs("exclusive", w.guest.service)
	w.markAs("latency", w.guest.guaranteed)
	w.awaitEvent(w.guest.service.Name, "Pinned", "")
	w.says("kubectl get noderesourcetopology guest")
	borrower := w.borrow()
	w.says("headroom report", "<!DOCTYPE html>", `class="core exclusive" title="default/`+w.guest.service.Name)

	// The upgrade replaces the agents, and brings a CRD that has fallen behind up to date.
	const (
		crd   = "crd/nodemetrics.headroom.dev"
		field = "/spec/versions/0/schema/openAPIV3Schema/properties/status/properties/protected"
	)
	w.kubectl("patch", crd, "--type=json", "--patch", `[{"op": "remove", "path": "`+field+`"}]`)
	w.awaitHeld(w.bestEffort)
	old := w.agent().UID
	memoryLimit := w.node.File(borrower.Cgroup, w.node.Either("memory.limit_in_bytes", "memory.max"))
	w.awaitFile(memoryLimit, strconv.Itoa(64*mib))
	watches := []func() time.Duration{
		w.watchGaps(memoryLimit),
		w.guest.watchGaps(w.guest.node.File(w.guest.container(w.guest.service, "main"), "cpuset.cpus")),
		w.guest.watchGaps(w.guest.node.File(w.guest.proxy.Cgroup, "cpuset.cpus")),
	}
	var upgraded atomic.Bool
	uses := make(chan api.Millicores)
	go func() {
		var most api.Millicores
		for !upgraded.Load() {
			if use, err := w.node.Use(w.ctx, 2*time.Second, w.bestEffort.Cgroup); err == nil {
				most = max(most, use[0])
			}
		}
		uses <- most
	}()
	err := w.cluster.Install(w.ctx, onTheHost(append(values, "agent.podAnnotations.release=next"))...)
	upgraded.Store(true)
	most := <-uses
	w.must(errors.Join(err,
		unless(w.agent().UID != old, "the agent was not replaced"),
		unless(most > 0 && most < 1.3*w.budget(), "batch work used %v during the upgrade", most)))
	w.awaitReport(func(s api.NodeMetricStatus) error { return unless(s.Protected != nil, "the CRD was not upgraded") })
	for i, what := range []string{"the memory limit", "the pin", "the shared pool"} {
		if gap := watches[i](); gap > 0 {
			w.Errorf("%s was lifted for %v", what, gap)
		}
	}

	out, err := cluster.Run(w.ctx, "helm", "uninstall", "headroom", "--wait", "--namespace", cluster.Namespace)
	w.must(err)
	w.Log(out[max(0, len(out)-300):])
	w.must(unless(!strings.Contains(w.kubectl("get", "pods", "--output=name"), borrower.Name),
		"%s was left on capacity that is gone", borrower.Name))
}
