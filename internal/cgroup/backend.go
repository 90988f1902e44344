package cgroup

import (
	"bytes"
	"math"
	"strconv"
	"strings"

	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// Backend sets cgroup files for the reconciler, under either version.
type Backend struct {
	layout   Layout
	controls map[plan.Knob]*backend.Control
	// buf is shared by all readers, which the reconciler uses one at a time.
	buf []byte
}

// NewBackend builds the table of knobs for a layout.
func NewBackend(l Layout) *Backend {
	b := &Backend{layout: l}
	b.controls = map[plan.Knob]*backend.Control{
		plan.KnobWeight:     b.weightControl(),
		plan.KnobIdle:       b.idleControl(),
		plan.KnobQuota:      b.quotaControl(),
		plan.KnobBurst:      b.burstControl(),
		plan.KnobPeriod:     b.periodControl(),
		plan.KnobCPUs:       b.cpusControl(),
		plan.KnobMems:       b.memsControl(),
		plan.KnobMemoryMin:  b.memoryControl("guaranteed memory", "memory.min"),
		plan.KnobMemoryLow:  b.memoryControl("protected memory", "memory.low"),
		plan.KnobMemoryHigh: b.memoryHighControl(),
		plan.KnobMemoryMax:  b.memoryMaxControl(),
		plan.KnobSwapMax:    b.swapMaxControl(),
		plan.KnobPaused:     b.pausedControl(),

		plan.KnobRealtimeBudget: b.realtimeBudgetControl(),
	}
	return b
}

// Control returns nil for a knob that is not a cgroup file.
func (b *Backend) Control(knob plan.Knob) *backend.Control {
	if c, found := b.controls[knob]; found {
		return c
	}
	return b.diskControl(knob)
}

// fileControl is for a file that holds one number, and that the kubelet or the runtime may write too.
func (b *Backend) fileControl(label, file string) *backend.Control {
	controller, _, _ := strings.Cut(file, ".")
	return &backend.Control{
		File: file, Label: label, Shared: true,
		Size: leadingNumber, Encode: encodeNumber, Format: backend.Verbatim,
		Open: func(cgroup Path) backend.Reader {
			return &fileReader{file: sysfile.New(b.layout.file(controller, cgroup, file)), buf: &b.buf}
		},
		Write: func(cgroup Path, text string) error {
			return sysfile.WriteText(b.layout.file(controller, cgroup, file), text)
		},
	}
}

// fileReader keeps its file open between reads.
type fileReader struct {
	file sysfile.File
	buf  *[]byte
}

func (r *fileReader) Read() (string, error) {
	data, err := r.file.Read(r.buf)
	return string(bytes.TrimSpace(data)), err
}

func (r *fileReader) Close() { r.file.Close() }

func encodeNumber(_ Path, v plan.Value, _ string) string { return strconv.FormatInt(v.Number, 10) }

// leadingNumber parses the first word of a text. It returns math.MaxInt64 for "max" and -1.
func leadingNumber(text string) int64 {
	word, _, _ := strings.Cut(text, " ")
	n, err := strconv.ParseInt(word, 10, 64)
	if err != nil || n < 0 {
		return math.MaxInt64
	}
	return n
}
