package bpf

import (
	"os"
	"os/exec"
	"slices"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	"github.com/headroom-dev/headroom/internal/cgroup"
	"github.com/headroom-dev/headroom/internal/sysfile"
)

func onCPU(cpus ...int) *unix.CPUSet {
	set := new(unix.CPUSet)
	for _, cpu := range cpus {
		set.Set(cpu)
	}
	return set
}

// spin runs a process on one CPU until the test ends.
func (l lab) spin(group cgroup.Path, cpu int) *os.Process {
	l.Helper()
	cmd := exec.Command("sh", "-c", "while :; do :; done")
	l.must(cmd.Start())
	l.Cleanup(func() {
		_ = cmd.Process.Kill()
		_ = cmd.Wait()
	})
	// Joining a cgroup can reset the affinity.
	l.join(group, cmd.Process.Pid)
	l.must(unix.SchedSetaffinity(cmd.Process.Pid, onCPU(cpu)))
	return cmd.Process
}

// gather returns a pod's next 300 ms of waiting.
func (l lab) gather(q *RunQueue, pod cgroup.Path) (d *Delays, waited time.Duration) {
	l.Helper()
	q.Take(pod)
	before := q.Waited(pod)
	l.await("waiting", func() bool { return q.Waited(pod)-before >= 300*time.Millisecond })
	return q.Take(pod), q.Waited(pod) - before
}

func TestKernelNamesWhoHeldTheCPU(t *testing.T) {
	l := newLab(t)
	q, err := LoadRunQueue(l.Layout)
	l.must(err)
	defer q.Close()
	service, culprit, innocent := l.create(l.Pods, "service"), l.create(l.Pods, "culprit"), l.create(l.Pods, "innocent")
	container := l.create(service, "container")
	// The service runs before it is followed, as when an agent starts.
	l.spin(container, 1)
	l.spin(innocent, 0)
	for pod, protected := range map[cgroup.Path]bool{service: true, culprit: false, innocent: false} {
		l.must(q.Follow(pod, protected))
	}

	blames := func(name string, plant func(lab), part func(*Delays) time.Duration) {
		t.Run(name, func(t *testing.T) {
			l := lab{t, l.Layout}
			plant(l)
			// On a busy machine, other programs take the CPU too.
			l.await("the blame", func() bool {
				d, waited := l.gather(q, service)
				t.Logf("of %v, it has %v", waited, part(d))
				if d.Pods[innocent] > 0 || part(d) > waited || d.Waits.from(time.Millisecond) == 0 {
					t.Fatalf("of %v, got %+v", waited, d)
				}
				return part(d) > waited/3
			})
		})
	}
	blames("a batch pod", func(l lab) { l.spin(culprit, 1) }, func(d *Delays) time.Duration { return d.Pods[culprit] })
	blames("a daemon", func(l lab) { l.spin(l.create(l.Pods, "daemon"), 1) },
		func(d *Delays) time.Duration { return d.Daemons })
	blames("its own thread", func(l lab) { l.spin(container, 1) },
		func(d *Delays) time.Duration { return d.Pods[service] })

	q.TakeCPUs(time.Hour)
	l.await("the service's time", func() bool {
		cpus := q.TakeCPUs(time.Hour)
		if cpus[0].Protected > 0 {
			t.Fatalf("the service is on CPU 1, and got %v", cpus)
		}
		return cpus[1].Protected > 0
	})
	q.Pause()
	l.await("a pause", func() bool {
		return !slices.ContainsFunc(q.TakeCPUs(0), func(c CPU) bool { return c.Switches > 0 })
	})
	l.must(q.Resume())

	blames("its own limit", func(l lab) {
		file := map[cgroup.Version]string{cgroup.V1: "/cpu.cfs_quota_us", cgroup.V2: "/cpu.max"}[l.Version]
		l.must(sysfile.WriteText(l.CPUFolder(container)+file, "10000"))
		l.spin(culprit, 1)
	}, func(d *Delays) time.Duration { return d.OwnLimit - d.Pods[culprit] })
}

func TestKernelKeepsAWaitOverAMigration(t *testing.T) {
	l := newLab(t)
	q, err := LoadRunQueue(l.Layout)
	l.must(err)
	defer q.Close()
	service, culprit := l.create(l.Pods, "service"), l.create(l.Pods, "culprit")
	l.must(q.Follow(service, true))
	l.must(q.Follow(culprit, false))
	file := map[cgroup.Version]string{cgroup.V1: "/cpu.shares", cgroup.V2: "/cpu.weight"}[l.Version]
	l.must(sysfile.WriteText(l.CPUFolder(service)+file, "2"))
	victim := l.spin(service, 1)
	l.spin(culprit, 1)

	// With so little weight, it gets no turn on CPU 1 before it is moved, and none beside the culprit afterwards.
	const stay = 40 * time.Millisecond
	var behind time.Duration
	var long int
	for range 20 {
		l.must(unix.SchedSetaffinity(victim.Pid, onCPU(1)))
		time.Sleep(stay)
		waited := q.Waited(service)
		l.must(unix.SchedSetaffinity(victim.Pid, onCPU(0)))
		l.await("its turn", func() bool { return q.Waited(service) > waited })
		if d := q.Take(service); d != nil {
			behind += d.Pods[culprit]
			long += d.Waits.from(stay / 2)
		}
	}
	if behind < 4*stay || long < 10 {
		t.Errorf("it had %d long waits, and %v behind the culprit", long, behind)
	}
}
