package cgroup

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
	"github.com/headroom-dev/headroom/internal/workload"
)

// The quota and its period are two knobs, though the kernel's quota means nothing without its period. While the period
// is one of ours, the quota's knob reads and writes as if it were still the default. So neither disturbs the other.

// bandwidth is the kernel's quota and period, in microseconds.
type bandwidth struct{ quota, period int64 }

const noQuota = math.MaxInt64

func (b bandwidth) withPeriod(period int64) bandwidth {
	if b.quota != noQuota {
		b.quota = b.quota * period / b.period
	}
	b.period = period
	return b
}

// shown is what the quota's knob holds.
func (b bandwidth) shown() bandwidth {
	if isLongPeriod(b.period) {
		return b.withPeriod(workload.DefaultPeriod)
	}
	return b
}

func isLongPeriod(microseconds int64) bool {
	period := time.Duration(microseconds) * time.Microsecond
	return period == plan.LongPeriod || period == plan.LongestPeriod
}

// parseBandwidth takes the text of cpu.max, or on v1 that of the two files. A missing period is the default.
func parseBandwidth(text string) bandwidth {
	_, second, _ := strings.Cut(text, " ")
	period, err := strconv.ParseInt(second, 10, 32)
	if err != nil || period <= 0 {
		period = workload.DefaultPeriod
	}
	return bandwidth{leadingNumber(text), period}
}

// quotaText is for the quota's file.
func (l Layout) quotaText(b bandwidth) string {
	quota := l.either("-1", "max")
	if b.quota != noQuota {
		quota = strconv.FormatInt(b.quota, 10)
	}
	return l.either(quota, quota+" "+strconv.FormatInt(b.period, 10))
}

func (l Layout) periodFile() string { return l.either("cpu.cfs_period_us", "cpu.max") }

// bandwidthOf completes the text of a cgroup's quota file.
func (l Layout) bandwidthOf(cgroup Path, quota string) bandwidth {
	if l.Version == V1 {
		period, _ := sysfile.ReadText(l.file("cpu", cgroup, l.periodFile()))
		quota += " " + period
	}
	return parseBandwidth(quota)
}

func (l Layout) readBandwidth(cgroup Path) (bandwidth, error) {
	quota, err := sysfile.ReadText(l.file("cpu", cgroup, l.quotaFile()))
	return l.bandwidthOf(cgroup, quota), err
}

// quotaReader hides our period. On v1 it reads the period's file only where there is a quota.
type quotaReader struct {
	backend.Reader
	period backend.Reader
	layout *Layout
}

func (r quotaReader) Read() (string, error) {
	text, err := r.Reader.Read()
	whole := text
	if r.layout.Version == V1 && err == nil && text != "-1" {
		period, _ := r.period.Read()
		whole += " " + period
	}
	if b := parseBandwidth(whole); isLongPeriod(b.period) {
		text = r.layout.quotaText(b.shown())
	}
	return text, err
}

func (r quotaReader) Close() {
	r.Reader.Close()
	r.period.Close()
}

func (l Layout) writeQuota(cgroup Path, text string) error {
	if current, _ := l.readBandwidth(cgroup); isLongPeriod(current.period) {
		text = l.quotaText(parseBandwidth(text).withPeriod(current.period))
	}
	return sysfile.WriteText(l.file("cpu", cgroup, l.quotaFile()), text)
}

func (b *Backend) periodControl() *backend.Control {
	l := b.layout
	c := b.fileControl("CPU limit's period", l.periodFile())
	c.Shared = false
	c.Default = new(strconv.Itoa(workload.DefaultPeriod))
	// The operator has given the kubelet another.
	c.IsOwnChoice = func(current string) bool { return current != *c.Default }
	c.Write = l.writePeriod
	c.Format = func(_ Path, text string) string {
		return (time.Duration(leadingNumber(text)) * time.Microsecond).String()
	}
	open := c.Open
	c.Open = func(cgroup Path) backend.Reader { return lastWordReader{open(cgroup)} }
	return c
}

type lastWordReader struct{ backend.Reader }

func (r lastWordReader) Read() (string, error) {
	text, err := r.Reader.Read()
	return text[strings.LastIndex(text, " ")+1:], err
}

// writePeriod keeps the limit. On v1 that takes two writes, and between them the limit must lie between the parent's
// and the children's. So it tries the order that tightens the limit, and then the other.
func (l Layout) writePeriod(cgroup Path, text string) error {
	current, err := l.readBandwidth(cgroup)
	if err != nil {
		return err
	}
	next := current.withPeriod(leadingNumber(text))
	first := func() error { return sysfile.WriteText(l.file("cpu", cgroup, l.quotaFile()), l.quotaText(next)) }
	if l.Version == V2 {
		return first()
	}
	second := func() error { return sysfile.WriteText(l.file("cpu", cgroup, l.periodFile()), text) }
	if next.period > current.period {
		first, second = second, first
	}
	err = first()
	if errors.Is(err, unix.EINVAL) {
		first, second = second, first
		err = first()
	}
	if err != nil {
		return err
	}
	return second()
}
