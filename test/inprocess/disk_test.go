package inprocess

import (
	"fmt"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/enforce"
	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// The disk vda has one partition, and the device-mapper device dm-0 is on top of that.
	diskNumber, partitionNumber, mappedNumber = "254:0", "254:1", "253:0"

	diskRate = 50 * plan.MiBPerSecond
	// A request takes diskTime on an idle disk, and longestDiskQueue more once the writers' queues are full.
	diskTime, longestDiskQueue = 2 * time.Millisecond, 320 * time.Millisecond
	// These are the sizes of a bulk write, and of one that a service syncs.
	bulkBytes, syncBytes = 64 << 10, 4 << 10
)

// disk serves all pods' writes from one queue, as far as io.max lets them be submitted.
type disk struct {
	*kernel
	queue queue
	// bytes, writes, waited and busy are totals, as in the disk's stat.
	bytes, writes float64
	waited, busy  time.Duration
	pods          map[*pod]*diskUse
}

type diskUse struct {
	bytes, writes float64
	stall         time.Duration
}

// addDisk must come before the agent starts.
func (n *node) addDisk() {
	d := &disk{kernel: n.kernel, queue: queue{rate: diskRate, longest: longestDiskQueue}, pods: map[*pod]*diskUse{}}
	for dir, number := range map[string]string{"vda": diskNumber, "vda/vda1": partitionNumber, "dm-0": mappedNumber} {
		n.tree.Write("sys/devices/"+dir+"/dev", number)
		d.symlink("sys/devices/"+dir, "sys/dev/block/"+number)
		d.symlink("sys/devices/"+dir, "sys/class/block/"+filepath.Base(dir))
	}
	n.tree.Write("sys/devices/vda/vda1/partition", "1")
	d.symlink("sys/devices/vda/vda1", "sys/devices/dm-0/slaves/vda1")
	d.write(podsDir, "io.max", "")
	n.kernel.devices = append(n.kernel.devices, d.advance)
	n.adapt = append(n.adapt, func(o *agent.Options) {
		o.StandIns.Cgroups = func(files enforce.Backend) enforce.Backend { return mergingBackend{files, o.CgroupMount} }
	})
}

func (k *kernel) symlink(target, name string) {
	path := filepath.Join(k.tree.Root, name)
	k.must(os.MkdirAll(filepath.Dir(path), 0o750))
	k.must(os.Symlink(filepath.Join(k.tree.Root, target), path))
}

func (d *disk) advance(pods []*pod, span time.Duration) {
	submits := map[*pod]plan.Rate{}
	var submitted plan.Rate
	for _, p := range pods {
		if d.pods[p] == nil {
			d.attach(p)
		}
		if p.running {
			submits[p] = d.allowed(p)
			submitted += submits[p] + plan.Rate(p.syncs*syncBytes)
		}
	}
	served := d.queue.advance(submitted, span)
	wait := diskTime + d.queue.delay
	for p, rate := range submits {
		bulk := float64(rate) * served * span.Seconds()
		// One sync follows another, so a long queue also makes them fewer.
		syncs := min(p.syncs, 1/wait.Seconds()) * span.Seconds()
		use := diskUse{bytes: bulk + syncs*syncBytes, writes: bulk/bulkBytes + syncs}
		use.stall = time.Duration(syncs * float64(wait))
		if p.writes > 0 {
			use.stall = span
		}
		p.moved += bulk
		p.diskWait = wait
		d.count(p, use)
		d.waited += time.Duration(use.writes * float64(wait))
	}
	d.busy += time.Duration(float64(span) * float64(min(1, submitted/diskRate)))
	d.show("sys/devices/vda", "stat", fmt.Sprintf("0 0 0 0 %.0f 0 %.0f %d 0 %d 0",
		d.writes, d.bytes/512, d.waited.Milliseconds(), d.busy.Milliseconds()))
}

// attach gives a pod its files, and puts its volumes on the disk.
func (d *disk) attach(p *pod) {
	d.pods[p] = new(diskUse)
	d.write(p.dir, "io.max", "")
	d.count(p, diskUse{})
	var mounts []string
	for _, mount := range p.object.Spec.Containers[0].VolumeMounts {
		mounts = append(mounts, fmt.Sprintf("2 1 %s / %s rw - ext4 /dev/vda1 rw", partitionNumber, mount.MountPath))
	}
	d.tree.Write(fmt.Sprintf("proc/%d/mountinfo", p.pid), strings.Join(mounts, "\n"))
}

// blockDevices are those that count a pod's writes. A partition's count on its disk.
func (p *pod) blockDevices() []string {
	if p.mapped {
		return []string{mappedNumber, diskNumber}
	}
	return []string{diskNumber}
}

func (d *disk) allowed(p *pod) plan.Rate {
	rate := p.writes
	if rate == 0 {
		return 0
	}
	limits := parseIOMax(d.read(p.dir, "io.max"))
	for _, device := range p.blockDevices() {
		rate = min(rate, limits.rate(device, "wbps"), limits.rate(device, "wiops")*bulkBytes)
	}
	return rate
}

func (d *disk) count(p *pod, use diskUse) {
	d.bytes += use.bytes
	d.writes += use.writes
	total := d.pods[p]
	total.bytes += use.bytes
	total.writes += use.writes
	total.stall += use.stall
	var lines []string
	for _, device := range p.blockDevices() {
		line := fmt.Sprintf("%s rbytes=0 wbytes=%.0f rios=0 wios=%.0f", device, total.bytes, total.writes)
		lines = append(lines, line)
	}
	d.show(p.dir, "io.stat", strings.Join(lines, "\n"))
	d.show(p.dir, "io.pressure", pressureLine+strconv.FormatInt(total.stall.Microseconds(), 10))
}

// ioMax holds the limits that are set, by device and by name.
type ioMax map[string]map[string]string

// parseIOMax lets later lines override earlier ones.
func parseIOMax(text string) ioMax {
	limits := ioMax{}
	for line := range strings.Lines(text) {
		device, words, _ := strings.Cut(line, " ")
		for word := range strings.FieldsSeq(words) {
			if limits[device] == nil {
				limits[device] = map[string]string{}
			}
			name, value, _ := strings.Cut(word, "=")
			limits[device][name] = value
		}
	}
	for device, values := range limits {
		maps.DeleteFunc(values, func(_, value string) bool { return value == "max" })
		if len(values) == 0 {
			delete(limits, device)
		}
	}
	return limits
}

func (m ioMax) rate(device, name string) plan.Rate {
	rate, err := strconv.ParseFloat(m[device][name], 64)
	if err != nil {
		return plan.Rate(math.Inf(1))
	}
	return plan.Rate(rate)
}

func (m ioMax) String() string {
	var text strings.Builder
	for _, device := range slices.Sorted(maps.Keys(m)) {
		text.WriteString(device)
		for _, name := range slices.Sorted(maps.Keys(m[device])) {
			text.WriteString(" " + name + "=" + m[device][name])
		}
		text.WriteString("\n")
	}
	return text.String()
}

// mergingBackend makes a write to io.max change only the limit that it names, as the kernel does.
type mergingBackend struct {
	enforce.Backend
	mount string
}

func (b mergingBackend) Control(knob plan.Knob) *backend.Control {
	plain := b.Backend.Control(knob)
	if plain == nil || plain.File != "io.max" {
		return plain
	}
	merging := *plain
	merging.Write = func(cgroup workload.CgroupPath, text string) error {
		path := filepath.Join(b.mount, string(cgroup), plain.File)
		before, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		if err := plain.Write(cgroup, text); err != nil {
			return err
		}
		written, err := os.ReadFile(path)
		if err != nil {
			return err
		}
		return os.WriteFile(path, []byte(parseIOMax(string(before)+string(written)).String()), 0o600)
	}
	return &merging
}
