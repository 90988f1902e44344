package inprocess

import (
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
)

func (u *user) expectNoneLeft(resource string) {
	u.Helper()
	if left := u.server.requests[resource]; len(left) > 0 {
		u.Errorf("%d %s are left", len(left), resource)
	}
}

func TestATrialNamesItsCulpritUnlessTheModeIsObserve(t *testing.T) {
	simulate(t, func(n *node) {
		u := n.addUser()
		r := n.takeTheCPUs()
		u.says("headroom trial pod service --duration 28s --turn 2s",
			"Verdict: Harm", "waiting in each second", "Culprit: default/hog")
		n.expectFile(r.batch.dir, "cpu.max", noLimit)

		n.configure("mode: observe")
		u.refuses("headroom trial pod service", "mode is observe")
		u.expectNoneLeft("trials")
	})
}

func TestATrialThatIsCutShortReleasesWhatItHolds(t *testing.T) {
	for said, cutShort := range map[string]func(*command){
		"the trial was interrupted": func(c *command) { c.interrupt() },
		"the agent restarted": func(c *command) {
			c.kill()
			c.start()
		},
	} {
		t.Run(said, func(t *testing.T) {
			simulate(t, func(n *node) {
				u := n.addUser()
				r := n.takeTheCPUs()
				trial := u.startCommand("headroom trial pod service --duration=10m --turn=20s")
				n.await("a turn in which it is held", time.Minute, func() bool {
					status := u.server.requests["trials"][0].(*api.Trial).Status
					return status.Phase == api.TrialRunning && n.kernel.cpuLimit(r.batch) == 20
				})
				cutShort(trial)
				trial.expectEnd(false, said)
				// This is well within the turn.
				n.run(2 * time.Second)
				n.each = func() { n.expectFile(r.batch.dir, "cpu.max", noLimit) }
				n.run(time.Minute)
				n.awaitActive(api.FeatureTrial, "no trial is running")
				u.expectNoneLeft("trials")
			})
		})
	}
}
