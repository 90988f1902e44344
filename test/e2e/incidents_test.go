package e2e

import (
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/test/cluster"
)

// weightless leaves CPU Suppress as the only thing between a service and batch work.
const weightless = "cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {waitPercent: 5}}"

// awaitIncident waits until explain shows an incident of a pod that satisfies a test.
func (e *env) awaitIncident(pod *cluster.Pod, symptom health.Symptom, good func(health.Incident) bool) {
	e.Helper()
	e.await(func() error {
		var account explain.Account
		out, err := cluster.Run(e.ctx, "headroom", "explain", "pod", pod.Name, "--since=10m", "-o=json")
		if err := errors.Join(err, json.Unmarshal([]byte(out), &account)); err != nil || account.Fared == nil {
			return errors.Join(err, errors.New("explain has no history"))
		}
		found := slices.ContainsFunc(account.Fared.Incidents, func(in health.Incident) bool {
			return in.Symptom == symptom && good(in)
		})
		incidents, _ := json.Marshal(account.Fared.Incidents)
		return unless(found, "%s has no such %s incident: %s", pod.Name, symptom, incidents)
	})
}

// expectCulprit waits for the agent's limit to help, deletes the culprit, and expects explain to still name it first.
func (e *env) expectCulprit(service, culprit *cluster.Pod, symptom health.Symptom) {
	e.Helper()
	e.awaitIncident(service, symptom, func(in health.Incident) bool { return in.Response != nil && in.Response.Helped })
	at := time.Now().Format("15:04")
	e.must(culprit.Delete(e.ctx))
	e.awaitIncident(service, symptom, func(in health.Incident) bool {
		return in.Cause == health.Batch && len(in.Suspects) > 0 && in.Suspects[0].Pod.UID == culprit.UID
	})
	out, err := cluster.Run(e.ctx, "headroom", "explain", "pod", service.Name, "--at", at)
	e.must(err)
	e.Log(out)
	e.must(unless(strings.Contains(out, "Yes, by batch work ("+culprit.Namespace+"/"+culprit.Name), "it is not named"))
}

// awaitSettled waits until the agent has seen a pod at work for long enough to know its usual level.
func (e *env) awaitSettled(pod *cluster.Pod) {
	e.Helper()
	e.awaitListening(pod)
	e.await(func() error {
		return unless(time.Since(e.pod(pod).Status.ContainerStatuses[0].State.Running.StartedAt.Time) > 12*time.Second,
			"%s is new", pod.Name)
	})
}

func batchPod(name, limit string) cluster.Workload {
	return cluster.Workload{Name: name, Class: api.ClassBatch, Request: "50m", Limit: limit, Args: []string{"-spin=0"}}
}

func TestExplainNamesWhoTookTheCPU(t *testing.T) {
	on(t, "host", func(e *env) {
		e.configure(unprotected)
		e.kubectl("create", "namespace", "neighbours")
		e.Cleanup(func() { e.kubectl("delete", "namespace", "neighbours", "--wait=false") })
		spec := batchPod("culprit", "")
		spec.Namespace = "neighbours"
		culprit := e.start(spec.Manifest(e.node))
		pods := e.startAll(
			cluster.Workload{
				Name: "victim", Class: api.ClassLatency, Request: "10m", Args: []string{"-serve=1"},
			}.Manifest(e.node),
			batchPod("innocent", "300m").Manifest(e.node),
			cluster.Workload{Name: "capped", Request: "10m", Limit: "50m", Args: []string{"-spin=1"}}.Manifest(e.node))
		service, innocent, capped := pods[0], pods[1], pods[2]
		e.spin(1, innocent)
		e.awaitSettled(service)
		e.await(func() error { return culprit.Spin(e.ctx, 8*e.node.CPUs) })
		// With no weight, the service waits a little for anything that runs. The harm must stand well clear of that
		// before the limit begins, or the limit could not be seen to help.
		e.awaitIncident(service, health.CPUWait, func(in health.Incident) bool { return in.Level >= 30 })
		e.configure(weightless)
		e.expectCulprit(service, culprit, health.CPUWait)
		e.says("headroom explain pod "+capped.Name, "Yes, but not by batch work. It was its own limit")

		e.awaitEvent(service.Name, health.EventReason, "waited for a CPU")
		messages, err := e.cluster.Events(e.ctx, service.Name, health.EventReason)
		e.must(errors.Join(err, unless(len(messages) == 1 && !strings.Contains(messages[0], culprit.Name),
			"its Events are %q", messages)))

		e.upgradeAgent()
		e.expectOwnersView(service, culprit)
		e.says("headroom savings --price 0.5 -o wide", "of 1 nodes", "Pod/"+capped.Name, "less than a day")
	})
}

// expectOwnersView asks as someone who has rights in the service's namespace alone.
func (e *env) expectOwnersView(service, culprit *cluster.Pod) {
	e.Helper()
	e.kubectl("create", "rolebinding", "owner", "--clusterrole=headroom-owner", "--user=owner")
	e.Cleanup(func() { e.kubectl("delete", "rolebinding", "owner") })
	ask := "headroom explain pod " + service.Name + " --as owner"
	e.says(ask, "Yes, by batch work (a pod of another namespace")
	if out, _ := e.attempt("sh", "-c", ask+" -o json"); strings.Contains(out, culprit.Name) {
		e.Errorf("the owner sees another namespace's pod: %s", out)
	}
	e.refuses(fmt.Sprintf("headroom explain pod neighbours/%s --as owner", culprit.Name), "forbidden")
	e.refuses("headroom trial pod "+service.Name+" --as owner", "the ClusterRole headroom-trial allows that")
	e.says("kubectl get historyrequests --all-namespaces", "No resources found")
}

func TestExplainNamesWhoTookTheLink(t *testing.T) {
	if !long() {
		t.Skip("needs LONG=1")
	}
	on(t, "host", func(e *env) {
		e.configure("")
		e.farClient()
		pods := e.startAll(batchPod("downloader", "").Manifest(e.node), batchPod("innocent", "300m").Manifest(e.node))
		culprit, innocent := pods[0], pods[1]
		// This traffic is heavier than the culprit's, but stays on the node.
		e.awaitListening(e.proxy)
		e.flood(innocent, "send", e.proxy.Status.PodIP)
		e.awaitSettled(innocent)
		e.flood(culprit, "send", cluster.FarAddress)
		e.expectCulprit(e.service, culprit, health.NetworkDelay)
	})
}
