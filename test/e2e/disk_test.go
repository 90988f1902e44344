package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/metrics/health"
	"github.com/headroom-dev/headroom/test/cluster"
)

// The service is under device-mapper and the batch pod on a partition, so only the disk below joins them.
func TestDiskQoS(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("mode: observe")
		pods := e.startAll(
			cluster.MountVolume(cluster.Workload{
				Name: "syncing", Args: []string{"-sync=" + cluster.MappedFolder, "-rate=20"},
			}.Manifest(e.node)),
			cluster.MountVolume(cluster.Workload{
				Name: "flooding", Class: api.ClassBatch, Args: []string{"-spin=0"},
			}.Manifest(e.node)))
		service, batch := pods[0], pods[1]
		e.awaitListening(service)
		ioMax := e.node.File(batch.Cgroup, "io.max")
		disk := e.read("/sys/block/vda/dev")
		protected := func(b beside) bool { return b.median < 100*time.Millisecond && b.rate > 20*mib }

		e.flood(batch, "direct", cluster.VolumeFolder)
		e.awaitBeside(service, batch, "stalled", func(b beside) bool { return b.median > 200*time.Millisecond })
		e.configure("")
		e.awaitBeside(service, batch, "protected", protected)
		e.awaitFeature(api.FeatureDiskQoS, api.StateActive, "of vda, for default/"+service.Name)
		e.awaitRecord(batch, "set", "stalled on the disk vda")
		e.awaitReport(func(s api.NodeMetricStatus) error {
			written := s.Pods[batch.UID].DiskWritten
			return unless(written != nil && written.Value() > 10*mib, "the flood is reported with %v", written)
		})
		if limits := e.read(ioMax); !strings.HasPrefix(limits, disk+" ") || strings.Contains(limits, "\n") {
			e.Errorf("the limits are not on %s alone: %s", disk, limits)
		}
		if long() {
			e.expectDiskLimitsLast(service, batch, protected)
		}

		e.configure("disk: {qos: {batchLimit: {writeBytesPerSecond: 8Mi}}}")
		e.flood(batch, "direct", cluster.MappedFolder)
		e.awaitBeside(service, batch, "at the fixed limit", movesBetween(6*mib, 9*mib))
		e.override(batch, api.LimitsKey, "disks: [{device: /dev/vda, writeBytesPerSecond: 3Mi}]")
		e.awaitBeside(service, batch, "at its own limit", movesBetween(2*mib, 4*mib))

		if long() {
			e.withoutHeadroom()
		} else {
			e.configure("mode: observe")
		}
		e.awaitFile(ioMax, "")
	})
}

// expectDiskLimitsLast replaces the agent in both ways, and restarts the batch pod's container.
func (e *env) expectDiskLimitsLast(service, batch *cluster.Pod, protected func(beside) bool) {
	e.Helper()
	e.killAgent()
	e.awaitBeside(service, batch, "protected after a kill", protected)
	e.upgradeAgent()
	e.awaitBeside(service, batch, "protected after an upgrade", protected)
	e.signal(e.pod(batch), "KILL")
	e.await(func() error {
		return unless(e.pod(batch).Status.ContainerStatuses[0].RestartCount == 1, "the pod has not restarted")
	})
	e.flood(batch, "direct", cluster.VolumeFolder)
	e.awaitBeside(service, batch, "protected after a restart", protected)
	e.expectNoRelease(api.FeatureDiskQoS)
}

func TestExplainNamesWhoTookTheDisk(t *testing.T) {
	if !long() {
		t.Skip("needs LONG=1")
	}
	on(t, "guest", func(e *env) {
		// Disk QoS can act before there is an incident, and then there is nobody to name.
		e.configure("disk: {qos: {enabled: false}}")
		innocentManifest := batchPod("innocent", "").Manifest(e.node)
		innocentManifest.Annotations[api.LimitsKey] = "disks: [{device: /dev/vda, writeBytesPerSecond: 3Mi}]"
		syncing := cluster.Workload{Name: "database", Args: []string{"-sync=" + cluster.MappedFolder, "-rate=20"}}
		pods := e.startAll(cluster.MountVolume(syncing.Manifest(e.node)), cluster.MountVolume(innocentManifest),
			cluster.MountVolume(batchPod("backup", "").Manifest(e.node)))
		service, innocent, culprit := pods[0], pods[1], pods[2]
		e.awaitRecord(innocent, "set", "the pod asks for this limit")
		e.flood(innocent, "direct", cluster.VolumeFolder)
		e.awaitBeside(service, innocent, "steady", movesBetween(2*mib, 4*mib))
		e.awaitSettled(service)
		e.flood(culprit, "direct", cluster.VolumeFolder)
		e.awaitIncident(service, health.DiskStall, func(in health.Incident) bool { return in.Cause == health.Batch })
		e.configure("")
		e.expectCulprit(service, culprit, health.DiskStall)
	})
}
