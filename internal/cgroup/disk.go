package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"math"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// diskLimit is one of a disk's four limits.
type diskLimit struct {
	label, v1File string
	inBytes       bool
}

// diskControl's text is "8:0 wbps=1048576" or "8:0 wbps=max", as on v2, so that a record names the disk.
func (b *Backend) diskControl(knob plan.Knob) *backend.Control {
	name, disk, _ := strings.Cut(string(knob), " ")
	limit, known := map[string]diskLimit{
		"rbps":  {"read limit", "blkio.throttle.read_bps_device", true},
		"wbps":  {"write limit", "blkio.throttle.write_bps_device", true},
		"riops": {"read IOPS limit", "blkio.throttle.read_iops_device", false},
		"wiops": {"write IOPS limit", "blkio.throttle.write_iops_device", false},
	}[name]
	if !known {
		return nil
	}
	l := &b.layout
	file := l.either(limit.v1File, "io.max")
	prefix := disk + " " + name + "="
	size := func(text string) int64 { return leadingNumber(strings.TrimPrefix(text, prefix)) }
	return &backend.Control{
		File: file, Label: "disk " + disk + " " + limit.label, Shared: true, Size: size,
		Encode: func(cgroup Path, v plan.Value, _ string) string { return prefix + encodeNumber(cgroup, v, "") },
		Format: func(_ Path, text string) string { return limit.format(size(text)) },
		Open: backend.ReadWith(func(cgroup Path) (string, error) {
			text, err := sysfile.ReadText(l.file("blkio", cgroup, file))
			if errors.Is(err, fs.ErrNotExist) && l.Populated(cgroup) {
				err = fmt.Errorf("the pod has no %s: its I/O controller is missing or cannot throttle", file)
			}
			return prefix + findLimit(text, disk, l.either("", name+"=")), err
		}),
		Write: func(cgroup Path, text string) error {
			if l.Version == V1 {
				text = disk + " " + strings.Replace(strings.TrimPrefix(text, prefix), "max", "0", 1)
			}
			return sysfile.WriteText(l.file("blkio", cgroup, file), text)
		},
	}
}

func (d diskLimit) format(number int64) string {
	switch {
	case number == math.MaxInt64:
		return ""
	case d.inBytes:
		return plan.FormatBytes(api.Bytes(number)) + "/s"
	}
	return strconv.FormatInt(number, 10)
}

// findLimit takes the word after a label on a disk's line. A disk with no limit has no line.
func findLimit(text, disk, label string) string {
	for line := range strings.Lines(text) {
		if words, found := strings.CutPrefix(line, disk+" "); found {
			for word := range strings.FieldsSeq(words) {
				if value, found := strings.CutPrefix(word, label); found {
					return value
				}
			}
		}
	}
	return "max"
}
