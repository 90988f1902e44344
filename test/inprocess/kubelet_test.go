package inprocess

import (
	"fmt"
	"os"
	"path/filepath"
	"time"

	"golang.org/x/sys/unix"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// The kubelet finishes a pod sandboxStopTakes after its containers have exited.
	sandboxStopTakes = 2 * tick
	// A new kubelet listens on its socket readmitTakes before it admits its pods again.
	readmitTakes = 3 * tick
)

// kubelet is the process itself. While it is down, no pod starts and none is finished.
type kubelet struct {
	// dir is a link to its folder, short enough for a socket's name.
	dir string
	// socket is -1 while it is down. readmitsAt is zero once it has admitted its pods.
	socket     int
	readmitsAt time.Time
	rejected   []string
}

// installKubelet starts one that has run for an hour.
func (n *node) installKubelet() {
	n.tree.Write("kubelet/cpu_manager_state", `{"policyName":"none"}`)
	n.tree.Write("kubelet/pod-resources/kubelet.sock", "")
	short, err := os.MkdirTemp("", "") //nolint:usetesting // The test's own folder has too long a name.
	n.must(err)
	n.kubelet.dir = filepath.Join(short, "kubelet")
	n.must(os.Symlink(filepath.Join(n.tree.Root, "kubelet"), n.kubelet.dir))
	n.listen(time.Now().Add(-time.Hour))
	n.Cleanup(func() {
		n.stopKubelet()
		n.must(os.RemoveAll(short))
	})
}

// listen uses no net.Listener, since the fake clock stands still while anything waits on a socket.
func (n *node) listen(since time.Time) {
	path := filepath.Join(n.kubelet.dir, "pod-resources/kubelet.sock")
	n.must(os.Remove(path))
	socket, err := unix.Socket(unix.AF_UNIX, unix.SOCK_STREAM|unix.SOCK_NONBLOCK|unix.SOCK_CLOEXEC, 0)
	n.must(err)
	n.must(unix.Bind(socket, &unix.SockaddrUnix{Name: path}))
	n.must(unix.Listen(socket, 128))
	n.must(os.Chtimes(path, since, since))
	n.kubelet.socket = socket
}

func (n *node) stopKubelet() {
	if n.kubelet.socket >= 0 {
		n.must(unix.Close(n.kubelet.socket))
		n.kubelet.socket = -1
	}
}

func (n *node) startKubelet() {
	n.listen(time.Now())
	n.kubelet.readmitsAt = time.Now().Add(readmitTakes)
}

// kubeletWorks does what the kubelet must before it deals with any one pod, and reports whether it gets that far.
func (n *node) kubeletWorks() bool {
	k := &n.kubelet
	if k.socket < 0 {
		return false
	}
	n.acceptConnections()
	if time.Now().Before(k.readmitsAt) {
		return false
	}
	if !k.readmitsAt.IsZero() {
		k.readmitsAt = time.Time{}
		n.readmit()
	}
	return true
}

// acceptConnections polls first, since an accept that finds none costs the kernel ten times as much.
func (n *node) acceptConnections() {
	socket := []unix.PollFd{{Fd: int32(n.kubelet.socket), Events: unix.POLLIN}}
	for ready, _ := unix.Poll(socket, 0); ready > 0; ready, _ = unix.Poll(socket, 0) {
		conn, _, err := unix.Accept(n.kubelet.socket)
		n.must(err)
		n.must(unix.Close(conn))
	}
}

// readmit goes from the oldest pod to the newest, and counts each whose phase is not terminal.
func (n *node) readmit() {
	var admitted workload.Amount
	for _, p := range n.pods {
		if !p.boundAt.IsZero() && !p.removed && n.admit(p, admitted) {
			admitted = admitted.Plus(p.borrows())
		}
	}
}

func (n *node) admit(p *pod, others workload.Amount) bool {
	if p.borrows().Less(n.api.offered().Less(others)) == (workload.Amount{}) {
		return true
	}
	n.kubelet.rejected = append(n.kubelet.rejected, p.name)
	n.finish(p)
	return false
}

// exit ends a pod's container, whose cgroup the runtime then removes.
func (n *node) exit(p *pod, code int32) {
	n.kernel.tree.Remove(fmt.Sprint("proc/", p.pid))
	n.kernel.removeCgroup(p.containerDir())
	n.kernel.showMemory(p.dir, 0, 0)
	p.exitedAt = time.Now()
	p.exitCode = code
	p.running = false
	p.holds = 0
}

// afterExit reports a container that ended by itself before it finishes the pod. Of one that it
// has killed, it reports both at once.
func (n *node) afterExit(p *pod) {
	deleted := p.object.DeletionTimestamp != nil
	if !deleted && p.object.Status.ContainerStatuses[0].State.Terminated == nil {
		ended := &corev1.ContainerStateTerminated{ExitCode: p.exitCode}
		p.object.Status.ContainerStatuses[0].State = corev1.ContainerState{Terminated: ended}
		n.api.put("pods", p.object)
		p.exitedAt = time.Now()
	}
	crashLoops := !deleted && p.exitCode != 0 && p.object.Spec.RestartPolicy != corev1.RestartPolicyNever
	if !crashLoops && time.Since(p.exitedAt) >= sandboxStopTakes {
		n.finish(p)
	}
}

func (n *node) finish(p *pod) {
	n.kernel.tree.Remove(fmt.Sprint("proc/", p.pid))
	n.kernel.tree.Remove(fmt.Sprint("proc/", p.pid+1))
	n.kernel.removeCgroup(p.dir)
	p.running = false
	p.ended = true
	p.holds = 0
	n.api.remove("pods", p.name)
}

func (n *node) expectNoneRejected() {
	n.Helper()
	if len(n.kubelet.rejected) > 0 {
		n.Errorf("the kubelet rejected %v", n.kubelet.rejected)
	}
}
