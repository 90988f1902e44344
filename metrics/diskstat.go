package metrics

import (
	"os"
	"path/filepath"
	"strings"

	"github.com/prometheus/procfs/blockdevice"

	"github.com/headroom-dev/headroom/internal/sysfile"
)

// readDiskStat reads the totals of a disk, whose name is as in /dev. Before Linux 6.2, a multipath NVMe disk such as
// nvme0n1 counts nothing itself, so it gets the sum of its paths, such as nvme0c1n1.
func readDiskStat(sys, number, name string) (total blockdevice.IOStats, ok bool) {
	ok = addDiskStat(&total, filepath.Join(sys, "dev/block", number, "stat"))
	subsystem, namespace, isNVMe := strings.Cut(strings.TrimPrefix(name, "nvme"), "n")
	if total == (blockdevice.IOStats{}) && isNVMe {
		paths, _ := filepath.Glob(filepath.Join(sys, "block", "nvme"+subsystem+"c*n"+namespace, "stat"))
		for _, path := range paths {
			addDiskStat(&total, path)
		}
	}
	return total, ok
}

func diskName(sys, number string) string {
	target, _ := os.Readlink(filepath.Join(sys, "dev/block", number))
	return filepath.Base(target)
}

func addDiskStat(t *blockdevice.IOStats, path string) (ok bool) {
	data, _ := os.ReadFile(path)
	for _, field := range []*uint64{
		&t.ReadIOs, &t.ReadMerges, &t.ReadSectors, &t.ReadTicks,
		&t.WriteIOs, &t.WriteMerges, &t.WriteSectors, &t.WriteTicks, &t.IOsInProgress, &t.IOsTotalTicks,
	} {
		var number int64
		number, data, ok = sysfile.Number(data)
		if !ok {
			return false
		}
		*field += uint64(number)
	}
	return true
}
