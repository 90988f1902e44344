package inprocess

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/explain"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

func (u *user) fared(p *pod, flags string) *explain.Slowdown {
	u.Helper()
	var account explain.Account
	u.must(json.Unmarshal([]byte(u.says("headroom explain pod "+p.name+" -o=json "+flags)), &account))
	return account.Fared
}

func TestExplainAnswersForTheMinuteThatIsAskedAbout(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		service := lightService()
		service.class = api.ClassLatency
		r := n.startRivals(unprotected, service, quietJob("early"))
		search := n.runPod(podSpec{name: "search", requests: "cpu=2", wantsCPU: 20})
		late := n.runPod(quietJob("late"))
		// Each takes the CPUs for part of a minute of its own, so the pod never has five calm ones.
		minutes := map[*pod]string{}
		for _, hog := range []*pod{search, r.batch, late} {
			n.runIdle(time.Until(time.Now().Truncate(time.Minute).Add(65 * time.Second)))
			minutes[hog] = time.Now().Format("15:04")
			hog.wantsCPU = 8 * nodeCPU
			n.runIdle(20 * time.Second)
			hog.wantsCPU = 20
		}
		n.runIdle(time.Minute)

		for hog, want := range map[*pod]string{
			search:  "not by batch work. It was other services",
			r.batch: "(default/early 100%)", late: "(default/late 100%)",
		} {
			if got := u.fared(r.service, "--at="+minutes[hog]).Summary; !strings.Contains(got, want) {
				n.Errorf("at %s, it says %q, and not %q", minutes[hog], got, want)
			}
		}
		if incidents := u.fared(r.service, "").Incidents; len(incidents) != 3 {
			n.Errorf("the incidents are %+v", incidents)
		}
		n.expectIn(u.series(), `headroom_service_incidents_total{cause="batch"} 1`)
	})
}

func TestAnIncidentAndItsTimelineAgree(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		r := n.startRivals(unprotected, lightService(), podSpec{name: "search", requests: "cpu=2", wantsCPU: 20})
		// The usual level rises in the course of the incident.
		for range 4 {
			r.batch.wantsCPU = 8 * nodeCPU
			n.runIdle(40 * time.Second)
			r.batch.wantsCPU = 20
			n.runIdle(20 * time.Second)
		}
		whole, part := u.fared(r.service, "--since=1h"), u.fared(r.service, "--since=1m")
		for _, fared := range []*explain.Slowdown{whole, part} {
			in := fared.Incidents[0]
			highest := in.Usual
			for _, step := range fared.Timeline {
				highest = max(highest, step.Levels[in.Symptom])
			}
			usual := whole.Incidents[0].Usual
			if in.Level > highest+0.01 || in.Usual != usual || fared.Usual[in.Symptom] != usual {
				n.Errorf("the timeline goes up to %v from %v, and the incident is %+v", highest, fared.Usual, in)
			}
		}
	})
}

func TestALimitThatEndsAFloodAtOnceIsAnIncident(t *testing.T) {
	simulate(t, func(n *node) {
		n.addDisk()
		u := n.addUser()
		r := n.startRivals("disk: {qos: {stallPercent: 4}}", syncingService(), quietJob("backup"))
		// The queue builds slowly, and goes in the moment that the limit is set.
		n.each = func() {
			if n.kernel.read(r.batch.dir, "io.max") != "" {
				r.batch.writes = diskRate / 20
			}
		}
		r.batch.writes = diskRate
		n.runIdle(30 * time.Second)
		n.expectRule(r.batch, api.FeatureDiskQoS, plan.ActionSet, "")
		u.says("headroom explain pod database", "Yes, by batch work (default/backup", "DiskQoS limited batch work")
	})
}

func TestExplainKnowsOfLimitsThatCouldNotBeRecorded(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		n.start()
		// Reading it gives nothing, and writing it fails.
		file := filepath.Join(n.tree.Root, "state", decisions.File)
		n.must(os.RemoveAll(file))
		n.must(os.Symlink(filepath.Join(n.tree.Root, "absent", "file"), file))
		n.runPod(quietJob("build"))
		n.runPod(podSpec{name: "web"})
		u.says("headroom explain pod build", "has acted on it: CPUQoS")
		u.says("headroom explain pod web", "not all could be read", "unable to write to its state folder")

		n.must(os.Remove(file))
		later := n.runPod(quietJob("later"))
		if records := n.records(); len(records) == 0 || records[0].Owner.UID == later.object.UID {
			n.Errorf("once there is room, the records are %+v", records)
		}
	})
}

func TestAStartingPodIsNotTakenToHaveHostNetwork(t *testing.T) {
	simulate(t, func(n *node) {
		n.addLink()
		n.start()
		p := n.create(quietJob("upload"))
		p.lateNetwork = true
		n.run(5 * time.Second)
		if events := strings.Join(n.events("upload"), "\n"); !p.running || strings.Contains(events, "hostNetwork") {
			n.Errorf("its Events are:\n%s", events)
		}
	})
}
