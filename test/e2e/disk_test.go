package e2e

import (
	"strings"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// The service is under device-mapper and the batch pod on a partition, so only the disk below joins them.
func TestDiskQoS(t *testing.T) {
	on(t, "guest", func(e *env) {
		e.configure("mode: observe")
		spec := cluster.Workload{Name: "syncing", Args: []string{"-sync=" + cluster.MappedFolder, "-rate=20"}}
		service, batch := e.start(cluster.MountVolume(spec.Manifest(e.node))), e.bestEffort
		e.mark(batch)
		e.awaitListening(service)
		ioMax := e.node.File(batch.Cgroup, "io.max")

		e.flood(batch, "direct", cluster.VolumeFolder)
		e.awaitBeside(service, batch, "stalled", func(b beside) bool { return b.median > 200*time.Millisecond })
		e.configure("")
		e.expectSteady(service, batch, "protected", func(b beside) bool {
			return b.median < 100*time.Millisecond && b.rate > 20*mib
		})
		e.awaitFeature(api.FeatureDiskQoS, api.StateActive, "(default/"+service.Name+" waited for a disk")
		e.awaitReport(func(s api.NodeMetricStatus) error {
			written := s.Pods[batch.UID].DiskWritten
			return unless(written != nil && written.Value() > 10*mib, "the flood is reported with %v", written)
		})
		disk := e.read("/sys/block/vda/dev")
		if limits := e.read(ioMax); !strings.HasPrefix(limits, disk+" ") || strings.Contains(limits, "\n") {
			e.Errorf("the limits are not on %s alone: %s", disk, limits)
		}

		e.configure("disk: {qos: {batchLimit: {writeBytesPerSecond: 8Mi}}}")
		e.flood(batch, "direct", cluster.MappedFolder)
		e.awaitBeside(service, batch, "at the fixed limit", movesBetween(6*mib, 9*mib))
		e.configure("mode: observe")
		e.awaitFile(ioMax, "")
	})
}
