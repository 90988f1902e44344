// Package backend is the contract between the reconciler and what it writes to: cgroup files, threads and resctrl.
package backend

import (
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Control is how the reconciler reads and writes one knob. Values are handled as the text that the
// kernel shows, so that a release restores exactly what was found.
type Control struct {
	// File names the knob in records.
	File string
	// Open returns a reader for the knob of one cgroup, to be read many times.
	Open  func(cgroup workload.CgroupPath) Reader
	Write func(cgroup workload.CgroupPath, text string) error
	// Encode gives the text for a value. current is the knob's text now.
	Encode func(cgroup workload.CgroupPath, value plan.Value, current string) string
	// Size maps a text to a number, which is lower for a tighter value. It decides between two policies'
	// settings, and orders the writes.
	Size func(text string) int64

	// Label and Format are for messages, as in "CPU limit" and "500m". Format gives "" for no limit.
	Label  string
	Format func(cgroup workload.CgroupPath, text string) string
	// Unordered is set where "raised" and "lowered" would make no sense to a reader.
	Unordered bool

	// The rest is optional.

	// Shared knobs are also written by others, such as the kubelet. Their latest value is the one to restore.
	Shared bool
	// PerThread knobs stop matching whenever the runtime adds a process. That is not counted as drift.
	PerThread bool
	// NodeWide knobs belong to no cgroup.
	NodeWide bool
	// Recursive knobs are copied down: a write also sets the knob in every cgroup below.
	Recursive bool
	// Default is the text to restore, where that is always the same.
	Default *string
	// IsOwnChoice reports whether the first reading shows that the program set our value itself.
	// The knob is then left alone.
	IsOwnChoice func(current string) bool
	// IsSlow reports whether a write may block in the kernel. Such a write runs in a goroutine of its own.
	IsSlow func(cgroup workload.CgroupPath, text string) bool
	// IsTransient reports a failed write that is likely to succeed in a moment.
	IsTransient func(write plan.Record, err error) bool
}

// Reader reads one knob. An error for which sysfile.Gone is true means that the cgroup has ended.
type Reader interface {
	Read() (string, error)
	// Close frees what the reader holds open. It can be read again afterwards.
	Close()
}

// ReadWith builds a Control's Open from a read function that keeps no file open.
func ReadWith(read func(workload.CgroupPath) (string, error)) func(workload.CgroupPath) Reader {
	return func(cgroup workload.CgroupPath) Reader { return funcReader{cgroup, read} }
}

type funcReader struct {
	cgroup workload.CgroupPath
	read   func(workload.CgroupPath) (string, error)
}

func (r funcReader) Read() (string, error) { return r.read(r.cgroup) }
func (funcReader) Close()                  {}

// Verbatim is a Format that shows the kernel's text unchanged.
func Verbatim(_ workload.CgroupPath, text string) string { return text }
