package metrics

import (
	"cmp"
	"path/filepath"
	"slices"
	"strings"

	"github.com/prometheus/procfs"
	"golang.org/x/sys/unix"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

const maxDisks, maxMounts = 16, 4

// filesystem is a mounted file system on a block device.
type filesystem struct {
	api.DiskUse
	// id is the file system's device number, and disk that of the whole disk beneath.
	id, disk string
}

// diskMounts lists the writable mounts of the node's own block devices, from the mount table of PID 1.
func diskMounts(host Host) []*procfs.MountInfo {
	proc, err := procfs.NewFS(host.Proc)
	if err != nil {
		return nil
	}
	table, _ := proc.GetProcMounts(1)
	return slices.DeleteFunc(table, func(mount *procfs.MountInfo) bool {
		_, readOnly := mount.Options["ro"]
		podVolume := strings.Contains(mount.MountPoint, "/kubernetes.io") ||
			strings.Contains(mount.MountPoint, "/volume-subpaths/")
		// A network file system could hang a stat.
		return readOnly || podVolume || !strings.HasPrefix(mount.Source, "/dev/")
	})
}

// localFilesystems measures those mounts. It hangs if a disk has stopped answering.
func localFilesystems(host Host, table []*procfs.MountInfo) (found []filesystem) {
	var kubelet unix.Stat_t
	kubeletErr := unix.Stat(host.KubeletDir, &kubelet)
	unescape := strings.NewReplacer(`\040`, " ", `\011`, "\t", `\134`, `\`)
	for _, mount := range table {
		point := unescape.Replace(mount.MountPoint)
		if i := slices.IndexFunc(found, func(fs filesystem) bool { return fs.id == mount.MajorMinorVer }); i >= 0 {
			found[i].Mounts = append(found[i].Mounts, point)
			continue
		}
		disk, err := wholeDisk(host.Sys, mount.MajorMinorVer)
		if err != nil {
			// btrfs reports an anonymous device number, and names its disk as the mount's source.
			disk, err = wholeDisk(host.Sys, mount.Source)
		}
		var stat unix.Stat_t
		var space unix.Statfs_t
		dir := filepath.Join(host.Proc, "1/root", point)
		if err != nil || unix.Stat(dir, &stat) != nil || unix.Statfs(dir, &space) != nil {
			continue
		}
		size := func(blocks uint64) resource.Quantity {
			return *resource.NewQuantity(int64(blocks)*space.Frsize>>20<<20, resource.BinarySI)
		}
		found = append(found, filesystem{id: mount.MajorMinorVer, disk: string(disk), DiskUse: api.DiskUse{
			Device:  mount.Source,
			Mounts:  []string{point},
			Kubelet: kubeletErr == nil && stat.Dev == kubelet.Dev,
			Size:    size(space.Blocks),
			Free:    size(space.Bavail),
		}})
	}
	for i := range found {
		mounts := found[i].Mounts
		slices.SortFunc(mounts, func(a, b string) int { return cmp.Or(cmp.Compare(len(a), len(b)), cmp.Compare(a, b)) })
		mounts = slices.Compact(mounts)
		found[i].Mounts = mounts[:min(len(mounts), maxMounts)]
	}
	// The kubelet's comes first, and then the largest.
	slices.SortStableFunc(found, func(a, b filesystem) int { return b.Size.Cmp(a.Size) })
	if i := slices.IndexFunc(found, func(fs filesystem) bool { return fs.Kubelet }); i > 0 {
		first := found[i]
		found = slices.Insert(slices.Delete(found, i, i+1), 0, first)
	}
	return found[:min(len(found), maxDisks)]
}
