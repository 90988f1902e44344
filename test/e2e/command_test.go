package e2e

import (
	"fmt"
	"net/http"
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

func TestTheCommand(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure(unsuppressed)
		e.step("resize", resizeCommand)
		e.step("records need a role", recordsNeedARole)
		e.step("an owner asks", anOwnerAsks)
		e.step("import finds Koordinator's settings", importFindsTheConfigMap)
		e.step("doctor passes in a drain", func(e *env) {
			e.settle("mode: drain")
			e.says("headroom doctor")
		})
	})
}

func resizeCommand(e *env) {
	spec := cluster.Workload{Name: "limited", Request: "50m", Limit: "100m", Args: []string{"-spin=1"}}
	service, job := e.start(spec.Manifest(e.node)), e.bestEffort
	e.mark(job)
	e.spin(1, job)
	e.says("headroom resize pod default/"+job.Name+" --cpu 2 --dry-run", "(dry run)")
	e.must(unless(e.pod(job).Annotations[api.LimitsKey] == "", "a dry run changed the pod"))
	e.Cleanup(func() { e.override(job, api.LimitsKey, "") })
	e.says("headroom resize pod default/"+job.Name+" --cpu 200m", `"cpu":"200m"`)
	e.says("headroom resize pod default/"+job.Name+" --memory 64Mi --volume data --write-bps 1Mi",
		`"cpu":"200m","memory":"64Mi"`, `"writeBytesPerSecond":"1Mi"`)
	e.awaitUse(job, 140, 240)
	e.says("headroom explain pod "+job.Name, "In force:", "the pod asks for this limit", "by DiskLimits")
	e.says("headroom top pods --sort-by=cpu "+job.Name, job.Name+" batch")
	e.says("headroom resize pod "+job.Name+" --reset", "none")
	e.awaitFree(job)

	e.says("headroom explain pod "+service.Name, "Not us", "Its own CPU limit: 100m on main throttles it")
	e.says("headroom resize pod "+service.Name+" --cpu 300m", "resized in place")
	e.awaitUse(service, 220, 340)
	e.expectUndisturbed(job, service)
}

func recordsNeedARole(e *env) {
	e.mark(e.guaranteed)
	e.Cleanup(func() {
		e.kubectl("delete", "--ignore-not-found", "--namespace", cluster.Namespace,
			"clusterrolebinding/reader", "rolebinding/reader")
	})
	explain := "headroom explain pod " + e.guaranteed.Name + " --as reader"
	e.refuses(explain, "forbidden")
	e.kubectl("create", "clusterrolebinding", "reader", "--clusterrole=headroom-view", "--user=reader")
	e.says("headroom status --as reader", "host Enforcing")
	e.says(explain, "not all could be read", "headroom-records", `cannot create resource "historyrequests"`)
	e.kubectl("create", "rolebinding", "reader", "--role=headroom-records", "--user=reader",
		"--namespace", cluster.Namespace)
	e.says(explain, "has acted on it", "CPUQoS")

	for port, want := range map[string]string{"9753": "404", "9754": "connection refused"} {
		_, err := cluster.Fetch(e.ctx, http.MethodGet, "http://"+e.agent().Status.PodIP+":"+port+"/records")
		e.must(unless(err != nil && strings.Contains(err.Error(), want),
			"the pod's own address, port %s, gave %v", port, err))
	}
}

// anOwnerAsks has rights in the default namespace alone.
func anOwnerAsks(e *env) {
	e.kubectl("create", "rolebinding", "owner", "--clusterrole=headroom-owner", "--user=owner")
	e.Cleanup(func() { e.kubectl("delete", "rolebinding", "owner") })
	e.mark(e.guaranteed)
	e.says("headroom explain pod "+e.guaranteed.Name+" --as owner", "has acted on it", "CPUQoS")
	e.refuses("headroom explain pod "+cluster.Namespace+"/"+e.agent().Name+" --as owner", "forbidden")
	e.says("headroom top pods --as owner", e.guaranteed.Name)
	e.refuses("headroom top pods --as owner -n "+cluster.Namespace, "forbidden")
	e.says("headroom report --as owner", "Headroom report on default")
	e.refuses("headroom trial pod "+e.service.Name+" --as owner", "the ClusterRole headroom-trial allows that")
	e.says("kubectl get historyrequests --all-namespaces", "No resources found")
}

func importFindsTheConfigMap(e *env) {
	e.kubectl("create", "configmap", "ack-slo-config", "--namespace=kube-system", "--from-literal="+
		`resource-threshold-config={"clusterStrategy": {"enable": true, "cpuSuppressThresholdPercent": 37}}`)
	e.Cleanup(func() { e.kubectl("delete", "configmap", "ack-slo-config", "--namespace=kube-system") })
	e.says("headroom config import", "thresholdPercent: 37")
}
