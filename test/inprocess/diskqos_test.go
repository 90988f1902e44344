package inprocess

import (
	"maps"
	"slices"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

func stalledOnDisk(b beside) bool   { return b.median > 200*time.Millisecond }
func protectedOnDisk(b beside) bool { return b.p95 < 10*time.Millisecond && b.rate > 0.6*diskRate }

func mountData(p *corev1.Pod) {
	p.Spec.Volumes = []corev1.Volume{{Name: "data"}}
	p.Spec.Containers[0].VolumeMounts = []corev1.VolumeMount{{Name: "data", MountPath: "/data"}}
}

func (n *node) floodDisk(config string) rivals {
	n.Helper()
	n.addDisk()
	r := n.startRivals(config, syncingService(), quietJob("flood"))
	r.batch.writes = 4 * diskRate
	return r
}

func (n *node) expectLimitedDevices(p *pod, devices ...string) {
	n.Helper()
	limits := parseIOMax(n.kernel.read(p.dir, "io.max"))
	if !slices.Equal(slices.Sorted(maps.Keys(limits)), devices) {
		n.Errorf("the limits of %s are not on %v alone: %v", p.name, devices, limits)
	}
}

// The service is under device-mapper and the batch pod on a partition, so only the disk below joins them.
func TestDiskQoSProtectsAServiceOnceItMayAct(t *testing.T) {
	simulate(t, func(n *node) {
		r := n.floodDisk("mode: observe")
		r.expectSettled("stalled", 30*time.Second, stalledOnDisk)
		n.expectRule(r.batch, api.FeatureDiskQoS, plan.ActionObserve, "a limit on the disk vda")
		n.expectLimitedDevices(r.batch)

		n.configure("")
		// This outlasts the limit's hold, and so includes a search for more room.
		r.expectSettled("protected", 8*time.Minute, protectedOnDisk)
		n.awaitActive(api.FeatureDiskQoS, "(default/database waited for a disk")
		n.expectRule(r.batch, api.FeatureDiskQoS, plan.ActionSet, "a limit on the disk vda")
		if written := n.api.report.Pods[r.batch.object.UID].DiskWritten; written == nil || written.Value() < 30<<20 {
			n.Errorf("the flood is reported with %v", written)
		}
		n.expectLimitedDevices(r.batch, diskNumber)
		n.expectLimitedDevices(r.service)

		n.configure("mode: observe")
		n.run(2 * time.Second)
		n.expectLimitedDevices(r.batch)
	})
}

func TestDiskLimitsLastUntilAnUninstall(t *testing.T) {
	simulate(t, func(n *node) {
		r := n.floodDisk("")
		r.expectSettled("protected", 30*time.Second, protectedOnDisk)
		r.expectLimitsLast(api.FeatureDiskQoS, protectedOnDisk)
		n.uninstall()
		n.expectLimitedDevices(r.batch)
	})
}

func TestTheLowerOfTwoFixedDiskLimitsHolds(t *testing.T) {
	simulate(t, func(n *node) {
		r := n.floodDisk("disk: {qos: {batchLimit: {writeBytesPerSecond: 8Mi}}}")
		r.batch.mapped = true
		r.expectSettled("at the fixed limit", time.Minute, movesBetween(7.5*plan.MiBPerSecond, 8.1*plan.MiBPerSecond))
		n.expectLimitedDevices(r.batch, mappedNumber, diskNumber)
		n.annotate(r.batch, api.LimitsKey, "disks: [{device: /dev/vda, writeBytesPerSecond: 3Mi}]")
		r.expectSettled("at its own limit", 30*time.Second, movesBetween(2.9*plan.MiBPerSecond, 3.1*plan.MiBPerSecond))
	})
}

func TestAPodsOwnDiskLimitsChangeLive(t *testing.T) {
	simulate(t, func(n *node) {
		n.addDisk()
		r := n.startRivals("", syncingService(), podSpec{name: "writer", wantsCPU: 20, edit: mountData})
		r.batch.writes = diskRate / 2
		for _, c := range []struct {
			limit string
			rate  plan.Rate
		}{
			{"volume: data, writeBytesPerSecond: 1Mi", plan.MiBPerSecond},
			{"volume: data, writeBytesPerSecond: 2Mi", 2 * plan.MiBPerSecond},
			{"device: /dev/vda1, writeIOPS: 20", 20 * bulkBytes},
			{"volume: dta, readIOPS: 100", r.batch.writes},
		} {
			n.annotate(r.batch, api.LimitsKey, "disks: [{"+c.limit+"}]")
			n.run(2 * time.Second)
			r.expectSteady("at the rate for "+c.limit, 2*window, movesBetween(0.99*c.rate, 1.01*c.rate))
		}
		n.expectEvent("writer", "LimitRefused", "volume dta: no container of the pod mounts it")
		n.expectLimitedDevices(r.batch)
	})
}
