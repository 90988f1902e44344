package cgroup

import (
	"errors"
	"math"
	"slices"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

func (l Layout) weightFile() string { return l.either("cpu.shares", "cpu.weight") }
func (l Layout) quotaFile() string  { return l.either("cpu.cfs_quota_us", "cpu.max") }

func (b *Backend) weightControl() *backend.Control {
	l := b.layout
	c := b.fileControl("CPU weight", l.weightFile())
	c.Encode = l.encodeWeight
	c.Format = l.formatWeight
	open := c.Open
	c.Open = func(cgroup Path) backend.Reader { return weightReader{open(cgroup), b, cgroup} }
	return c
}

// encodeWeight is the kubelet's linear formula, which it uses for pods and their parents.
// containerd/cgroups has only the nonlinear one that runtimes use for containers.
func (l Layout) encodeWeight(_ Path, v plan.Value, _ string) string {
	weight := v.Number
	if l.Version == V2 {
		weight = 1 + (v.Number-2)*9999/262142
	}
	return strconv.FormatInt(weight, 10)
}

func (l Layout) lowestWeight() string { return l.encodeWeight("", plan.Weight(0), "") }

// formatWeight gives the request that the kubelet turns into a weight, to the nearest 10m.
func (l Layout) formatWeight(_ Path, text string) string {
	shares, err := strconv.ParseFloat(text, 64)
	if err != nil || text == l.lowestWeight() {
		return "the lowest"
	}
	if l.Version == V2 {
		// The conversion rounded down, so this is the middle of its range.
		shares = 2 + (shares-0.5)*262142/9999
	}
	request := api.Millicores(10 * max(1, math.Round(shares*100/1024)))
	return "that of a request of about " + plan.FormatCPU(request)
}

// weightReader reports an idle cgroup's weight as the lowest, which is what writeIdle leaves when it
// clears cpu.idle. The kernel itself shows a number below the lowest.
type weightReader struct {
	backend.Reader
	backend *Backend
	cgroup  Path
}

func (r weightReader) Read() (string, error) {
	l := &r.backend.layout
	text, err := r.Reader.Read()
	if text != l.either("3", "0") {
		return text, err
	}
	if idle, _ := sysfile.ReadText(l.file("cpu", r.cgroup, "cpu.idle")); idle == "1" {
		return l.lowestWeight(), err
	}
	return text, err
}

func (b *Backend) idleControl() *backend.Control {
	c := b.fileControl("CPU priority", "cpu.idle")
	c.Write = b.layout.writeIdle
	c.Size = func(text string) int64 { return -leadingNumber(text) }
	c.Format = func(_ Path, text string) string {
		if text == "1" {
			return "idle"
		}
		return "normal"
	}
	return c
}

// writeIdle puts the lowest weight back after clearing cpu.idle, which resets the weight to the default.
func (l Layout) writeIdle(cgroup Path, text string) error {
	if err := sysfile.WriteText(l.file("cpu", cgroup, "cpu.idle"), text); err != nil || text != "0" {
		return err
	}
	return sysfile.WriteText(l.file("cpu", cgroup, l.weightFile()), l.lowestWeight())
}

func (b *Backend) quotaControl() *backend.Control {
	l := b.layout
	c := b.fileControl("CPU limit", l.quotaFile())
	c.Encode = l.encodeQuota
	c.Write = l.writeQuota
	openQuota := c.Open
	openPeriod := b.fileControl("", l.periodFile()).Open
	c.Open = func(cgroup Path) backend.Reader { return quotaReader{openQuota(cgroup), openPeriod(cgroup), &b.layout} }
	c.Format = func(cgroup Path, text string) string { return formatCPUTime(text, l.period(cgroup, text)) }
	if l.Version == V1 {
		c.IsTransient = l.isHeldByRemovedContainer
	}
	return c
}

// encodeQuota keeps the period.
func (l Layout) encodeQuota(cgroup Path, v plan.Value, current string) string {
	b := bandwidth{noQuota, l.period(cgroup, current)}
	if v.CPU > 0 {
		const leastMicroseconds = 1000
		b.quota = max(int64(v.CPU)*b.period/1000, leastMicroseconds) + v.Number
	}
	return l.quotaText(b)
}

// isHeldByRemovedContainer is for v1, where a container that has just been removed keeps its pod's quota from falling.
func (l Layout) isHeldByRemovedContainer(write plan.Record, err error) bool {
	hasLargerQuota := func(child Path) bool {
		b, _ := l.readBandwidth(child)
		return b.quota != noQuota && b.shown().quota > leadingNumber(write.New)
	}
	isPod := write.Owner.UID != "" && write.Owner.Container == ""
	return errors.Is(err, unix.EINVAL) && isPod && !slices.ContainsFunc(l.children("cpu", write.Cgroup), hasLargerQuota)
}

func (b *Backend) burstControl() *backend.Control {
	l := b.layout
	period := func(cgroup Path) int64 {
		quota, _ := sysfile.ReadText(l.file("cpu", cgroup, "cpu.max"))
		return l.period(cgroup, quota)
	}
	c := b.fileControl("kernel CPU burst", l.either("cpu.cfs_burst_us", "cpu.max.burst"))
	c.Encode = func(cgroup Path, v plan.Value, _ string) string {
		return strconv.FormatInt(int64(v.CPU)*period(cgroup)/1000, 10)
	}
	c.Format = func(cgroup Path, text string) string { return formatCPUTime(text, period(cgroup)) }
	return c
}

// period is that of a text of the quota's knob, in microseconds.
func (l Layout) period(cgroup Path, quota string) int64 {
	return l.bandwidthOf(cgroup, quota).shown().period
}

func formatCPUTime(microseconds string, period int64) string {
	n := leadingNumber(microseconds)
	if n == 0 || n == math.MaxInt64 {
		return ""
	}
	return plan.FormatCPU(api.Millicores(n) * 1000 / api.Millicores(period))
}
