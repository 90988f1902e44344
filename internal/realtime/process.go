package realtime

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"syscall"
	"time"

	"golang.org/x/sys/unix"
)

const (
	// startTimeout is long, since the guard starts with the agent's weight, on a node that may be saturated.
	startTimeout = 30 * time.Second
	// silenceTimeout is how long a guard that has answered once may say nothing, before it is killed.
	silenceTimeout = 3 * time.Second
)

// process is a running guard.
type process struct {
	cmd     *exec.Cmd
	socket  *socket
	answers chan notice
	// ended is closed once the process is gone, and err then says why.
	ended chan struct{}
	err   error
}

// startProcess calls report with each of the guard's reports, and last onEnd, from a goroutine of its own.
func startProcess(command []string, report func(notice), onEnd func(error)) (*process, error) {
	if len(command) == 0 {
		return nil, errors.New("this program has no guard")
	}
	ends, err := unix.Socketpair(unix.AF_UNIX, unix.SOCK_SEQPACKET|unix.SOCK_CLOEXEC, 0)
	if err != nil {
		return nil, err
	}
	theirs := os.NewFile(uintptr(ends[1]), "guard")
	defer func() { _ = theirs.Close() }()
	cmd := exec.Command(command[0], command[1:]...)
	cmd.Args[0] = os.Args[0]
	cmd.Env = append(os.Environ(), "GOMAXPROCS=1")
	cmd.ExtraFiles = []*os.File{theirs}
	cmd.Stderr = os.Stderr
	// A signal to the agent's process group must not end both.
	cmd.SysProcAttr = &syscall.SysProcAttr{Setsid: true}
	if err := cmd.Start(); err != nil {
		return nil, errors.Join(fmt.Errorf("starting the guard: %w", err), unix.Close(ends[0]))
	}
	p := &process{cmd: cmd, socket: newSocket(ends[0]), answers: make(chan notice, 1), ended: make(chan struct{})}
	go func() {
		p.err = p.listen(report)
		onEnd(p.err)
		close(p.ended)
	}()
	return p, nil
}

// listen returns once the process is gone. It uses the kernel's timeout, which looks for a message first.
// One of Go's could expire while this process, and not the guard, has gone without a CPU.
func (p *process) listen(report func(notice)) error {
	var err error
	for timeout := startTimeout; err == nil; timeout = silenceTimeout {
		limit := unix.NsecToTimeval(timeout.Nanoseconds())
		_ = unix.SetsockoptTimeval(p.socket.fd, unix.SOL_SOCKET, unix.SO_RCVTIMEO, &limit)
		var n notice
		err = p.socket.receive(&n)
		switch {
		case err != nil:
		case n.IsAnswer:
			p.answers <- n
		default:
			report(n)
		}
	}
	_ = p.cmd.Process.Kill()
	_ = p.cmd.Wait()
	if errors.Is(err, unix.EAGAIN) {
		return errors.New("the guard stopped reporting, so it was killed")
	}
	return fmt.Errorf("the guard has ended (%v)", p.cmd.ProcessState)
}

// ask sends an order, and waits until it has been carried out.
func (p *process) ask(o order) error {
	if p.socket.send(o) != nil {
		_ = p.cmd.Process.Kill()
	}
	defer time.AfterFunc(startTimeout, func() { _ = p.cmd.Process.Kill() }).Stop()
	select {
	case answer := <-p.answers:
		if answer.Error != "" {
			return errors.New(answer.Error)
		}
		return nil
	case <-p.ended:
		return p.err
	}
}

// stop has the guard release what it holds, and waits for its end.
func (p *process) stop() {
	_ = unix.Shutdown(p.socket.fd, unix.SHUT_WR)
	<-p.ended
	_ = unix.Close(p.socket.fd)
}
