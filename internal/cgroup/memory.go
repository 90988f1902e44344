package cgroup

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strconv"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/enforce/backend"
	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

// ReclaimFile is the file that Reclaim writes.
const ReclaimFile = "memory.reclaim"

func (b *Backend) memoryControl(label, file string) *backend.Control {
	c := b.fileControl(label, file)
	c.Encode = b.layout.encodeBytes
	c.Format = formatBytes
	return c
}

func (b *Backend) memoryHighControl() *backend.Control {
	c := b.memoryControl("memory throttling threshold", "memory.high")
	c.IsSlow = b.layout.mustReclaim
	return c
}

func (b *Backend) memoryMaxControl() *backend.Control {
	c := b.memoryControl("memory limit", b.layout.memoryMaxFile())
	c.IsSlow = b.layout.mustReclaim
	c.Write = b.layout.writeMemoryMax
	return c
}

// formatBytes gives "" for no limit and for no protection. v1 shows no limit as a very large number.
func formatBytes(_ Path, text string) string {
	amount := api.Bytes(leadingNumber(text))
	if amount == 0 || amount > plan.Unlimited/2 {
		return ""
	}
	return plan.FormatBytes(amount)
}

func (l Layout) memoryMaxFile() string { return l.either("memory.limit_in_bytes", "memory.max") }

// encodeBytes rounds down to whole pages, as the kernel does.
func (l Layout) encodeBytes(_ Path, v plan.Value, _ string) string {
	if l.Version == V2 && v.Number == int64(plan.Unlimited) {
		return "max"
	}
	page := int64(os.Getpagesize())
	return strconv.FormatInt(v.Number/page*page, 10)
}

// mustReclaim reports a limit near or below the cgroup's use. The kernel then
// reclaims the difference in the writer's thread.
func (l Layout) mustReclaim(cgroup Path, text string) bool {
	m, err := l.MemoryStats(cgroup)
	return err == nil && int64(m.Used+m.Used/16) > leadingNumber(text)
}

// writeMemoryMax checks the cgroup's use again, since it may have grown after the policy decided.
// On v2, a limit that reclaim cannot meet causes an OOM kill.
func (l Layout) writeMemoryMax(cgroup Path, text string) error {
	m, err := l.MemoryStats(cgroup)
	if err != nil {
		return err
	}
	if limit := leadingNumber(text); limit < int64(m.Limit) && limit < int64(m.Floor()) {
		return fmt.Errorf("a memory limit of %s is below what is in use", api.Bytes(limit).Mi())
	}
	return sysfile.WriteText(l.file("memory", cgroup, l.memoryMaxFile()), text)
}

// Reclaim asks the kernel to take memory from a cgroup, and returns the cgroup's
// use before and after. It can block for long.
func (l Layout) Reclaim(cgroup Path, amount api.Bytes) (before, after api.Bytes, err error) {
	first, err := l.MemoryStats(cgroup)
	if err != nil {
		return 0, 0, err
	}
	// One raw write: the os package would repeat it after EINTR, and wait after EAGAIN.
	path := l.file("memory", cgroup, ReclaimFile)
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err == nil {
		_, err = unix.Write(fd, []byte(strconv.FormatInt(int64(amount), 10)))
		_ = unix.Close(fd)
	}
	// EAGAIN and EINTR only mean that less was reclaimed than asked.
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
		return first.Used, first.Used, &fs.PathError{Op: "write", Path: path, Err: err}
	}
	last, err := l.MemoryStats(cgroup)
	return first.Used, last.Used, err
}
