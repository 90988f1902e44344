package inprocess

import (
	"encoding/json"
	"slices"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
	"github.com/headroom-dev/headroom/metrics/health"
)

// incident is the only one with a symptom that explain shows for a pod.
func (u *user) incident(p *pod, symptom harm.Symptom) health.Incident {
	u.Helper()
	var account explain.Account
	out := u.says("headroom explain pod " + p.name + " --since=10m -o=json")
	u.must(json.Unmarshal([]byte(out), &account))
	if account.Fared == nil {
		u.Fatalf("explain has no history: %s", out)
	}
	found := slices.DeleteFunc(account.Fared.Incidents, func(in health.Incident) bool { return in.Symptom != symptom })
	if len(found) != 1 {
		u.Fatalf("%s has %d incidents of %s: %s", p.name, len(found), symptom, out)
	}
	return found[0]
}

// expectCulprit gives the agent's limit time to help, deletes the culprit, and expects explain to still name it first.
func (u *user) expectCulprit(r rivals, symptom harm.Symptom, policy api.FeatureName) {
	u.Helper()
	u.run(30 * time.Second)
	did := u.incident(r.service, symptom).Response
	if did == nil || !did.Helped || !slices.Contains(did.Policies, policy) {
		u.Errorf("the response is %+v", did)
	}
	u.delete(r.batch)
	u.await("the culprit's end", time.Minute, func() bool { return r.batch.ended })
	u.run(time.Minute)
	in := u.incident(r.service, symptom)
	if in.Cause != harm.Batch || len(in.Suspects) == 0 || in.Suspects[0].Pod.UID != r.batch.object.UID {
		u.Errorf("the incident is %+v", in)
	}
	u.says("headroom explain pod "+r.service.name+" --at "+in.Start.Local().Format("15:04"),
		"Yes, by batch work ("+r.batch.object.Namespace+"/"+r.batch.name, "limited batch work, and that helped")
}

func TestExplainNamesWhoTookTheCPU(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.addNamespaces("neighbours")
		service := lightService()
		service.class = api.ClassLatency
		culprit := quietJob("culprit")
		culprit.namespace = "neighbours"
		r := n.startRivals(unprotected, service, culprit)
		n.runPod(podSpec{name: "innocent", class: api.ClassBatch, requests: "cpu=200m", wantsCPU: 300})
		n.runPod(podSpec{name: "capped", requests: "cpu=50m", limits: "cpu=50m", wantsCPU: 1000})
		n.run(15 * time.Second)

		r.batch.wantsCPU = 8 * nodeCPU
		n.run(20 * time.Second)
		if in := u.incident(r.service, harm.CPUWait); in.Level < 30 {
			n.Errorf("the incident is %+v", in)
		}
		n.configure("cpu: {qos: {enabled: false}, tail: {enabled: false}, suppress: {waitPercent: 5}}")
		u.expectCulprit(r, harm.CPUWait, api.FeatureCPUSuppress)
		u.says("headroom explain pod capped", "Yes, but not by batch work. It was its own limit")

		n.expectEvent("service", health.EventReason, "waited for a CPU")
		events := strings.Join(n.events("service"), "\n")
		if strings.Count(events, health.EventReason+": ") != 1 || strings.Contains(events, "culprit") {
			n.Errorf("its Events are %s", events)
		}

		n.stop()
		n.start()
		u.says("headroom explain pod service --as owner", "Yes, by batch work (a pod of another namespace")
		n.expectNotIn(u.says("headroom explain pod service --as owner -o json"), identifiers(r.batch)...)
		u.refuses("headroom explain pod neighbours/culprit --as owner", "forbidden")
		u.refuses("headroom trial pod service --as owner", "the ClusterRole headroom-trial allows that")
		u.expectNoneLeft("historyrequests")
		u.says("headroom savings --price 0.5 -o wide", "there is only one", "Pod/capped", "less than a day")
	})
}

func TestExplainNamesWhoTookTheLink(t *testing.T) {
	simulate(t, func(n *node) {
		n.addLink()
		u := n.addUser()
		r := n.startRivals("", callingService(), quietJob("upload"))
		// This traffic is heavier than the culprit's, but stays on the node.
		n.runPod(quietJob("innocent")).sendsToNode = 10 * linkRate
		n.run(15 * time.Second)
		r.batch.transfers = flowing(plan.Outbound)
		u.expectCulprit(r, harm.NetworkDelay, api.FeatureNetworkQoS)
	})
}

func TestExplainNamesWhoTookTheDisk(t *testing.T) {
	simulate(t, func(n *node) {
		n.addDisk()
		u := n.addUser()
		// Disk QoS can act before there is an incident, and then there is nobody to name.
		r := n.startRivals("disk: {qos: {enabled: false}}", syncingService(), quietJob("backup"))
		innocent := n.runPod(quietJob("innocent"))
		n.annotate(innocent, api.LimitsKey, "disks: [{device: /dev/vda, writeBytesPerSecond: 3Mi}]")
		n.run(2 * time.Second)
		n.expectRule(innocent, api.FeatureDiskLimits, plan.ActionSet, "the pod asks for this limit")
		innocent.writes = 4 * diskRate
		steady := movesBetween(2.9*plan.MiBPerSecond, 3.1*plan.MiBPerSecond)
		rivals{n, r.service, innocent}.expectSteady("at its own limit", 15*time.Second, steady)

		r.batch.writes = 4 * diskRate
		n.run(20 * time.Second)
		if in := u.incident(r.service, harm.DiskStall); in.Cause != harm.Batch {
			n.Errorf("the incident is %+v", in)
		}
		n.configure("")
		u.expectCulprit(r, harm.DiskStall, api.FeatureDiskQoS)
	})
}
