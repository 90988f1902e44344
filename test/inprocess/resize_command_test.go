package inprocess

import (
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
)

func TestResizeCommand(t *testing.T) {
	simulate(t, func(n *node) {
		n.addDisk()
		u := n.addUser()
		n.configure("cpu: {suppress: {enabled: false}}")
		n.start()
		expectUse := func(p *pod, want api.Millicores) {
			n.Helper()
			n.run(2 * resizeTakes)
			if use := n.meanUse(p, time.Second); use != want {
				n.Errorf("%s uses %v, not %v", p.name, use, want)
			}
		}
		service := n.runPod(podSpec{name: "limited", requests: "cpu=50m", limits: "cpu=100m", wantsCPU: 1000})
		job := n.runPod(podSpec{name: "job", class: api.ClassBatch, wantsCPU: 1000, edit: mountData})
		n.run(time.Minute)
		u.says("headroom explain pod limited", "Not us", "Its own CPU limit: 100m on main throttles it")
		u.says("headroom resize pod limited --cpu 300m", "resized in place")
		expectUse(service, 300)

		u.says("headroom resize pod default/job --cpu 2 --dry-run", "(dry run)")
		if annotation := job.object.Annotations[api.LimitsKey]; annotation != "" {
			n.Errorf("a dry run has set %s", annotation)
		}
		u.says("headroom resize pod default/job --cpu 200m", `"cpu":"200m"`)
		u.says("headroom resize pod default/job --memory 64Mi --volume data --write-bps 1Mi",
			`"cpu":"200m","memory":"64Mi"`, `"writeBytesPerSecond":"1Mi"`)
		expectUse(job, 200)
		u.says("headroom explain pod job", "In force:", "the pod asks for this limit", "by DiskLimits")
		u.says("headroom top pods --sort-by=cpu job", "job batch")
		u.says("headroom resize pod job --reset", "none")
		expectUse(job, 1000)
		n.expectLimitedDevices(job)
	})
}
