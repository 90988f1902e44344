package realtime

import (
	"math"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// pollInterval bounds how long one pod's first burst holds up another.
	pollInterval = 33 * time.Millisecond
	// mostIntervals is how many pass in a second.
	mostIntervals = int(time.Second / pollInterval)

	never   time.Duration = math.MaxInt64
	unknown time.Duration = -1
)

// threshold says when a cgroup's use ends a poll.
type threshold struct {
	use time.Duration
	// crowds is set if its use counts towards the threshold of all cgroups together.
	crowds bool
}

// meter reads one cgroup's CPU time.
type meter struct {
	threshold
	cgroup workload.CgroupPath
	fd     int
	// unit is that of the file, and total its last reading.
	unit, total time.Duration
	// used has an element for each interval of the last poll.
	used [mostIntervals]time.Duration
}

// poller reads the meters at each interval, and waits for the agent's socket in between.
//
// A wake-up through Go's scheduler costs about 80 µs, which would be most of the guard's CPU. So the poller stays in
// what the runtime takes for one system call, until there is something to decide. Its stack cannot grow meanwhile,
// and it must not allocate or write a pointer.
type poller struct {
	layout cgroup.Layout
	socket unix.PollFd
	meters []meter
	// readAt is the time of the last readings, on the monotonic clock.
	readAt time.Duration
	// spans has the length of each interval of the last poll.
	spans [mostIntervals]time.Duration
	buf   [64]byte
}

//go:linkname entersyscall runtime.entersyscall
func entersyscall()

//go:linkname exitsyscall runtime.exitsyscall
func exitsyscall()

// watch opens and closes meters to match.
func (p *poller) watch(thresholds map[workload.CgroupPath]threshold) {
	p.meters = slices.DeleteFunc(p.meters, func(m meter) bool {
		_, wanted := thresholds[m.cgroup]
		if !wanted {
			_ = unix.Close(m.fd)
		}
		return !wanted
	})
	for path, t := range thresholds {
		m := p.meter(path)
		if m == nil {
			p.meters = append(p.meters, meter{cgroup: path, fd: -1})
			m = &p.meters[len(p.meters)-1]
		}
		m.threshold = t
		if m.fd < 0 {
			var name string
			name, m.unit = p.layout.CPUTimeFile(path)
			m.fd, _ = unix.Open(name, unix.O_RDONLY|unix.O_CLOEXEC, 0)
			m.total = p.read(m)
		}
	}
}

func (p *poller) meter(path workload.CgroupPath) *meter {
	for i := range p.meters {
		if p.meters[i].cgroup == path {
			return &p.meters[i]
		}
	}
	return nil
}

// usage is that of one interval of the last poll.
func (p *poller) usage(interval int) usage {
	return func(path workload.CgroupPath) (time.Duration, bool) {
		used := p.meter(path).used[interval]
		return max(0, used), used != unknown
	}
}

// poll returns after a second, once the socket can be read, or once a threshold is passed: a meter's own,
// or crowded by all in one interval.
//
//go:nosplit
//go:norace
func (p *poller) poll(crowded time.Duration) (intervals int, readable bool) {
	entersyscall()
	for passed := false; !passed && !readable && intervals < mostIntervals; {
		now := monotonic()
		if wait := p.readAt + pollInterval - now; wait > 0 {
			readable = p.awaitSocket(wait)
			continue
		}
		p.spans[intervals] = now - p.readAt
		p.readAt = now
		passed = p.readAll(intervals, crowded)
		intervals++
	}
	exitsyscall()
	return intervals, readable
}

//go:nosplit
//go:norace
func (p *poller) readAll(interval int, crowded time.Duration) (passed bool) {
	for i := range p.meters {
		m := &p.meters[i]
		total := p.read(m)
		used := total - m.total
		if total == unknown || m.total == unknown || used < 0 {
			m.used[interval] = unknown
			passed = passed || m.use != never
		} else {
			m.used[interval] = used
			m.use -= used
			if m.crowds {
				crowded -= used
			}
		}
		m.total = total
		passed = passed || m.use < 0 || crowded < 0
	}
	return passed
}

// read parses the first number of the file.
//
//go:nosplit
//go:norace
//go:nocheckptr
func (p *poller) read(m *meter) time.Duration {
	size, _, errno := syscall.RawSyscall6(
		unix.SYS_PREAD64, uintptr(m.fd), uintptr(unsafe.Pointer(&p.buf[0])), uintptr(len(p.buf)), 0, 0, 0)
	if errno != 0 {
		return unknown
	}
	var number time.Duration
	for _, c := range p.buf[:size] {
		if c == '\n' {
			return number * m.unit
		}
		if c >= '0' && c <= '9' {
			number = 10*number + time.Duration(c-'0')
		}
	}
	return unknown
}

//go:nosplit
//go:norace
//go:nocheckptr
func (p *poller) awaitSocket(wait time.Duration) bool {
	timeout := unix.Timespec{Nsec: int64(wait)}
	ready, _, errno := syscall.RawSyscall6(
		unix.SYS_PPOLL, uintptr(unsafe.Pointer(&p.socket)), 1, uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	return errno == 0 && ready > 0
}

//go:nosplit
//go:norace
//go:nocheckptr
func monotonic() time.Duration {
	var now unix.Timespec
	_, _, _ = syscall.RawSyscall6(
		unix.SYS_CLOCK_GETTIME, unix.CLOCK_MONOTONIC, uintptr(unsafe.Pointer(&now)), 0, 0, 0, 0)
	return time.Duration(now.Sec)*time.Second + time.Duration(now.Nsec)
}
