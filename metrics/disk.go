package metrics

import (
	"errors"
	"fmt"
	"os"
	"path"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// PodDisk is a disk limit with the disk that it resolves to. Disk is empty until a container that mounts the
// volume runs, and when the lookup fails; Problem then says why it failed.
type PodDisk struct {
	Limits  api.DiskLimits
	Disk    plan.Disk
	Problem string
}

var errNotRunning = errors.New("no container that mounts it is running")

// findDisks resolves each disk limit that has no disk yet: on every call, or every slowInterval after a failure.
func (p *podSampler) findDisks(now time.Time) {
	wanted := p.sample.Overrides.Limits.Disks
	disks := p.sample.Disks
	due := func(d PodDisk) bool { return d.Disk == "" && (d.Problem == "" || now.Sub(p.disksAt) >= slowInterval) }
	if len(disks) == len(wanted) && !slices.ContainsFunc(disks, due) {
		return
	}
	// Earlier snapshots share the old slice.
	found := make([]PodDisk, len(wanted))
	copy(found, disks)
	for i, limits := range wanted {
		if found[i].Disk != "" {
			continue
		}
		disk, err := p.findDisk(limits)
		found[i] = PodDisk{Limits: limits, Disk: disk}
		if err != nil && !errors.Is(err, errNotRunning) {
			found[i].Problem = err.Error()
		}
	}
	p.sample.Disks = found
	p.disksAt = now
}

func (p *podSampler) findDisk(limits api.DiskLimits) (plan.Disk, error) {
	if limits.Device != "" {
		return wholeDisk(p.sampler.host.Sys, limits.Device)
	}
	err := errors.New("no container of the pod mounts it")
	for _, mount := range p.sample.Mounts {
		if mount.Volume != limits.Volume {
			continue
		}
		err = errNotRunning
		i := slices.IndexFunc(p.sample.Running, func(c ContainerSample) bool { return c.Name == mount.Container })
		if i < 0 {
			continue
		}
		if pids := p.sampler.layout.Processes(p.sample.Running[i].Cgroup); len(pids) > 0 {
			return p.sampler.diskOf(pids[0], mount)
		}
	}
	return "", err
}

// diskOf reads the container's mount table, which works for every kind of
// volume and, unlike a stat, cannot hang on a dead file server.
func (s *Sampler) diskOf(pid int, mount workload.Mount) (plan.Disk, error) {
	if mount.Block {
		return s.diskOfDevice(pid, mount.Path)
	}
	process, err := s.proc.Proc(pid)
	if err != nil {
		return "", errNotRunning
	}
	table, err := process.MountInfo()
	if err != nil {
		return "", errNotRunning
	}
	point := strings.ReplaceAll(path.Join("/", mount.Path), " ", `\040`)
	for _, entry := range slices.Backward(table) {
		// In most images /var/run is a link to /run.
		if entry.MountPoint != point && "/var"+entry.MountPoint != point {
			continue
		}
		if disk, err := wholeDisk(s.host.Sys, entry.MajorMinorVer); err == nil {
			return disk, nil
		}
		// btrfs reports an anonymous device number, and names its disk as the mount's source.
		if disk, err := wholeDisk(s.host.Sys, entry.Source); err == nil {
			return disk, nil
		}
		return "", fmt.Errorf("it is on %s, not on a block device", entry.FSType)
	}
	return "", fmt.Errorf("the container has no mount at %s; name the device instead", mount.Path)
}

// diskOfDevice resolves a raw block device in a container. It follows no symlink: the container controls the path.
func (s *Sampler) diskOfDevice(pid int, device string) (plan.Disk, error) {
	root, err := unix.Open(filepath.Join(s.host.Proc, strconv.Itoa(pid), "root"), unix.O_PATH|unix.O_CLOEXEC, 0)
	if err != nil {
		return "", errNotRunning
	}
	defer func() { _ = unix.Close(root) }()
	var stat unix.Stat_t
	fd, err := unix.Openat2(root, device, &unix.OpenHow{
		Flags:   unix.O_PATH | unix.O_CLOEXEC,
		Resolve: unix.RESOLVE_IN_ROOT | unix.RESOLVE_NO_SYMLINKS,
	})
	if err == nil {
		err = errors.Join(unix.Fstat(fd, &stat), unix.Close(fd))
	}
	if err != nil || stat.Mode&unix.S_IFMT != unix.S_IFBLK {
		return "", fmt.Errorf("the container has no block device at %s; name the node's device instead", device)
	}
	return wholeDisk(s.host.Sys, fmt.Sprintf("%d:%d", unix.Major(stat.Rdev), unix.Minor(stat.Rdev)))
}

// wholeDisk finds a device in sysfs, and turns a partition into its disk.
func wholeDisk(sys, device string) (plan.Disk, error) {
	read := func(file string) string {
		data, _ := os.ReadFile(file)
		return strings.TrimSpace(string(data))
	}
	name := strings.TrimPrefix(strings.TrimSpace(device), "/dev/")
	dir := filepath.Join(sys, "class/block", name)
	if strings.Contains(name, ":") {
		dir = filepath.Join(sys, "dev/block", name)
	}
	if mapped, found := strings.CutPrefix(name, "mapper/"); found {
		names, _ := filepath.Glob(filepath.Join(sys, "class/block/dm-*/dm/name"))
		if i := slices.IndexFunc(names, func(file string) bool { return read(file) == mapped }); i >= 0 {
			dir = filepath.Dir(filepath.Dir(names[i]))
			name = ""
		}
	}
	if strings.Contains(name, "/") || read(dir+"/dev") == "" {
		return "", errors.New("the node has no such block device; name one as /dev/sda, /dev/mapper/NAME or 8:0")
	}
	if read(dir+"/partition") != "" {
		// Not filepath.Join, which would cancel the "..": dir is a symlink, and its target's parent is the disk.
		dir += "/.."
	}
	return plan.Disk(read(dir + "/dev")), nil
}
