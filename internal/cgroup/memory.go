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

// These files exist only on v2.
const (
	ReclaimFile = "memory.reclaim"
	SwapMaxFile = "memory.swap.max"
	FreezeFile  = "cgroup.freeze"
)

var errInUse = errors.New("below what is in use")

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
	// A pod holds a little more than its containers, so while use falls, their limits fit a moment before its own.
	c.IsTransient = func(_ plan.Record, err error) bool { return errors.Is(err, errInUse) }
	return c
}

func (b *Backend) swapMaxControl() *backend.Control {
	c := b.memoryControl("swap limit", SwapMaxFile)
	c.Format = func(cgroup Path, text string) string {
		if text == "0" {
			return text
		}
		return formatBytes(cgroup, text)
	}
	return c
}

// pausedControl always restores a running cgroup, whatever it has found.
func (b *Backend) pausedControl() *backend.Control {
	c := b.fileControl("state", FreezeFile)
	c.Default = new("0")
	c.Unordered = true
	c.Format = func(_ Path, text string) string { return map[string]string{"0": "running", "1": "paused"}[text] }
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
		return fmt.Errorf("a memory limit of %s is %w", api.Bytes(limit).Mi(), errInUse)
	}
	return sysfile.WriteText(l.file("memory", cgroup, l.memoryMaxFile()), text)
}

// Reclaim asks the kernel to take memory from a cgroup, and returns the cgroup's
// use before and after. It can block for long.
func (l Layout) Reclaim(r plan.Reclaim) (before, after api.Bytes, err error) {
	first, err := l.MemoryStats(r.Cgroup)
	if err != nil {
		return 0, 0, err
	}
	path := l.file("memory", r.Cgroup, ReclaimFile)
	amount := strconv.FormatInt(int64(r.Amount), 10)
	// Linux 6.11 added the argument. Without it, a node with a vm.swappiness of 0 gives up only page cache.
	if r.ToSwap {
		err = writeOnce(path, amount+" swappiness=200")
	}
	if !r.ToSwap || errors.Is(err, unix.EINVAL) {
		err = writeOnce(path, amount)
	}
	// EAGAIN and EINTR only mean that less was reclaimed than asked.
	if err != nil && !errors.Is(err, unix.EAGAIN) && !errors.Is(err, unix.EINTR) {
		return first.Used, first.Used, &fs.PathError{Op: "write", Path: path, Err: err}
	}
	last, err := l.MemoryStats(r.Cgroup)
	return first.Used, last.Used, err
}

// writeOnce is needed because the os package would repeat a write after EINTR, and wait after EAGAIN.
func writeOnce(path, text string) error {
	fd, err := unix.Open(path, unix.O_WRONLY|unix.O_CLOEXEC, 0)
	if err != nil {
		return err
	}
	defer func() { _ = unix.Close(fd) }()
	_, err = unix.Write(fd, []byte(text))
	return err
}
