package bpf

import (
	"bufio"
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"net/netip"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/cilium/ebpf"
	"github.com/cilium/ebpf/asm"
	"github.com/cilium/ebpf/link"
	"golang.org/x/sys/unix"
	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/health"
	healthpb "google.golang.org/grpc/health/grpc_health_v1"

	"github.com/headroom-dev/headroom/internal/cgroup"
)

// work is how long the servers take over a slow request.
const work = 20 * time.Millisecond

// pod is the test's own process, in a cgroup with the programs.
type pod struct {
	lab
	*Requests
	path cgroup.Path
}

func (p pod) listen(address string) net.Listener {
	p.Helper()
	listener, err := net.Listen("tcp", address)
	p.must(err)
	p.Cleanup(func() { _ = listener.Close() })
	return listener
}

// serve answers each line. It first waits for as long as the line says, if that is a time.
func (p pod) serve(address string) net.Listener {
	listener := p.listen(address)
	go func() {
		for conn, err := listener.Accept(); err == nil; conn, err = listener.Accept() {
			go func() {
				defer func() { _ = conn.Close() }()
				for lines := bufio.NewScanner(conn); lines.Scan(); {
					wait, _ := time.ParseDuration(lines.Text())
					time.Sleep(wait)
					_, _ = io.WriteString(conn, "done\n")
				}
			}()
		}
	}()
	return listener
}

// dialer comes from another address than the server's, or a young test would count as an exec probe.
func dialer() *net.Dialer { return &net.Dialer{LocalAddr: &net.TCPAddr{IP: net.IPv4(127, 0, 0, 2)}} }

func (p pod) dial(listener net.Listener) *net.TCPConn {
	p.Helper()
	d := dialer()
	if strings.HasPrefix(listener.Addr().String(), "[") {
		d.LocalAddr = nil
	}
	conn, err := d.Dial("tcp", listener.Addr().String())
	p.must(err)
	p.Cleanup(func() { _ = conn.Close() })
	return conn.(*net.TCPConn)
}

func (p pod) send(conn net.Conn, writes ...string) {
	p.Helper()
	for _, text := range writes {
		_, err := io.WriteString(conn, text)
		p.must(err)
	}
}

func (p pod) receive(conn net.Conn, replies int) {
	p.Helper()
	_, err := io.ReadFull(conn, make([]byte, replies*len("done\n")))
	p.must(err)
}

func (p pod) ask(conn net.Conn, times int, writes ...string) {
	p.Helper()
	for range times {
		p.send(conn, writes...)
		p.receive(conn, 1)
	}
}

func (p pod) take(listener net.Listener) (port Port, unclear int) {
	p.Helper()
	ports, err := p.Take(p.path)
	p.must(err)
	for _, found := range ports {
		if found.Number != netip.MustParseAddrPort(listener.Addr().String()).Port() {
			p.Errorf("the port %d is no server's", found.Number)
		}
		port = found
	}
	return port, int(port.Unclear[Overlapping] + port.Unclear[Streaming] + port.Unclear[Multiplexed])
}

// expect allows for more slow requests than it is told, since a busy machine makes some.
func (p pod) expect(listener net.Listener, requests, slow int) {
	p.Helper()
	port, unclear := p.take(listener)
	all, gotSlow := port.Requests.from(0), port.Requests.from(work)
	if all != requests || gotSlow < slow || gotSlow > max(slow, (slow+requests)/2) || unclear > 0 || port.IsWaiting {
		p.Errorf("got %d requests with %d slow, not %d with %d: %+v", all, gotSlow, requests, slow, port)
	}
}

func (p pod) expectUnclear(listener net.Listener) {
	p.Helper()
	if port, unclear := p.take(listener); unclear < port.Requests.from(0)/4 || unclear == 0 {
		p.Errorf("%d requests were timed, and %v were not", port.Requests.from(0), port.Unclear)
	}
}

func TestKernelTimesRequests(t *testing.T) {
	l := newLab(t)
	r, err := LoadRequests(l.Layout)
	l.must(err)
	defer r.Close()
	path := l.create(l.Pods, "pod")
	l.join(l.create(path, "container"), os.Getpid())
	defer l.join("/", os.Getpid())
	for name, test := range map[string]func(pod){
		"in turn": requestsInTurn, "IPv6": requestsOverIPv6, "in parts": requestsInParts,
		"behind a stall": requestsBehindAStall, "deferred accept": requestsWithDeferredAccept,
		"probes": probesAreLeftOut, "TLS": requestsOverTLS, "a ninth port": theTargetsPortIsTimed,
		"pipelining": pipeliningIsUnclear, "a stream": aStreamIsUnclear, "gRPC": grpcIsUnclear,
		"gRPC's sizes": onlyPingsAreUnclear, "others' programs": othersProgramsStay,
	} {
		t.Run(name, func(t *testing.T) {
			p := pod{lab{t, l.Layout}, r, path}
			p.must(r.Follow(path, 0))
			defer r.Forget(path)
			test(p)
		})
	}
}

func requestsInTurn(p pod) {
	p.Forget(p.path)
	listener := p.serve("127.0.0.1:0")
	conn := p.dial(listener)
	p.ask(conn, 5, "before the agent\n")
	p.must(p.Follow(p.path, 0))
	p.ask(conn, 100, "quick\n")
	p.ask(conn, 3, work.String()+"\n")
	p.expect(listener, 103, 3)
}

func requestsOverIPv6(p pod) {
	listener := p.serve("[::1]:0")
	conn := p.dial(listener)
	p.ask(conn, 8, "as a command\n")
	p.take(listener)
	p.ask(conn, 50, "quick\n")
	p.expect(listener, 50, 0)
}

func requestsInParts(p pod) {
	listener := p.serve("127.0.0.1:0")
	conn := p.dial(listener)
	p.ask(conn, 30, strings.Repeat("large", 10_000)+"\n")
	// The time of a slow upload is not the server's.
	for range 3 {
		p.send(conn, "slow upload")
		time.Sleep(10 * work)
	}
	p.ask(conn, 1, "\n")
	if port, unclear := p.take(listener); port.Requests.from(0) != 31 || unclear+port.Requests.from(10*work) > 0 {
		p.Errorf("got %+v", port)
	}
}

func requestsBehindAStall(p pod) {
	listener := p.listen("127.0.0.1:0")
	conn := p.dial(listener)
	server, err := listener.Accept()
	p.must(err)
	for range 6 {
		p.send(conn, "ask?\n")
		time.Sleep(work)
	}
	if port, _ := p.take(listener); !port.IsWaiting || port.Requests.from(0) > 0 {
		p.Errorf("before any reply, got %+v", port)
	}
	p.receive(server, 6)
	p.send(server, strings.Repeat("done\n", 6))
	p.expect(listener, 6, 6)
	p.must(server.Close())
}

func requestsWithDeferredAccept(p pod) {
	listener := p.serve("127.0.0.1:0")
	raw, err := listener.(*net.TCPListener).SyscallConn()
	p.must(err)
	p.must(raw.Control(func(fd uintptr) {
		p.must(unix.SetsockoptInt(int(fd), unix.IPPROTO_TCP, unix.TCP_DEFER_ACCEPT, 5))
	}))
	for range 20 {
		p.ask(p.dial(listener), 1, "quick\n")
	}
	p.expect(listener, 20, 0)
}

func probesAreLeftOut(p pod) {
	listener := p.serve("127.0.0.1:0")
	kubelet := dialer()
	kubelet.Control = MarkAsProbe
	probe, err := kubelet.Dial("tcp", listener.Addr().String())
	p.must(err)
	p.ask(probe, 20, "probe\n")
	p.must(probe.Close())
	address := strings.ReplaceAll(listener.Addr().String(), ":", "/")
	p.must(exec.Command("bash", "-c", "exec 3<>/dev/tcp/"+address+"; echo probe >&3; read <&3").Run())
	p.ask(p.dial(listener), 10, "quick\n")
	p.expect(listener, 10, 0)
}

func requestsOverTLS(p pod) {
	server := httptest.NewTLSServer(http.HandlerFunc(func(http.ResponseWriter, *http.Request) { time.Sleep(work) }))
	defer server.Close()
	transport := server.Client().Transport.(*http.Transport)
	transport.DialContext = dialer().DialContext
	get := func(times int) {
		for range times {
			response, err := server.Client().Get(server.URL)
			p.must(err)
			p.must(response.Body.Close())
		}
	}
	for _, version := range []uint16{tls.VersionTLS13, tls.VersionTLS12} {
		transport.TLSClientConfig.MaxVersion = version
		transport.DisableKeepAlives = true
		// The first connections show that the port has TLS.
		get(2)
		p.take(server.Listener)
		get(5)
		transport.DisableKeepAlives = false
		get(5)
		transport.CloseIdleConnections()
		p.expect(server.Listener, 10, 10)
	}
}

func theTargetsPortIsTimed(p pod) {
	for range 8 {
		p.ask(p.dial(p.serve("127.0.0.1:0")), 1, "quick\n")
	}
	ninth := p.serve("127.0.0.1:0")
	conn := p.dial(ninth)
	p.ask(conn, 1, "not timed\n")
	p.must(p.Follow(p.path, netip.MustParseAddrPort(ninth.Addr().String()).Port()))
	p.ask(conn, 10, "quick\n")
	p.expect(ninth, 10, 0)
}

func pipeliningIsUnclear(p pod) {
	listener := p.serve("127.0.0.1:0")
	conn := p.dial(listener)
	for i := range 30 {
		depth := 2 + i%3
		for range depth {
			p.send(conn, "3ms\n")
		}
		p.receive(conn, depth)
	}
	p.expectUnclear(listener)
}

func aStreamIsUnclear(p pod) {
	listener := p.listen("127.0.0.1:0")
	conn := p.dial(listener)
	server, err := listener.Accept()
	p.must(err)
	for range 10 {
		p.send(conn, "news\n")
		p.receive(server, 1)
		for range 2 {
			time.Sleep(work / 4)
			p.send(server, "news\n")
		}
	}
	p.expectUnclear(listener)
	p.must(server.Close())
}

func grpcIsUnclear(p pod) {
	listener := p.listen("127.0.0.1:0")
	server := grpc.NewServer(grpc.UnaryInterceptor(
		func(ctx context.Context, request any, _ *grpc.UnaryServerInfo, handle grpc.UnaryHandler) (any, error) {
			time.Sleep(work / 4)
			return handle(ctx, request)
		}))
	healthpb.RegisterHealthServer(server, health.NewServer())
	go func() { _ = server.Serve(listener) }()
	defer server.Stop()
	dial := func(ctx context.Context, to string) (net.Conn, error) { return dialer().DialContext(ctx, "tcp", to) }
	for _, c := range []struct {
		callers int
		pause   time.Duration
	}{{1, work / 4}, {1, 0}, {8, 0}} {
		conn, err := grpc.NewClient("passthrough:///"+listener.Addr().String(),
			grpc.WithContextDialer(dial), grpc.WithTransportCredentials(insecure.NewCredentials()))
		p.must(err)
		var callers sync.WaitGroup
		for range c.callers {
			callers.Go(func() {
				for range 20 {
					_, err := healthpb.NewHealthClient(conn).Check(p.Context(), new(healthpb.HealthCheckRequest))
					if err != nil {
						p.Error(err)
					}
					time.Sleep(c.pause)
				}
			})
		}
		callers.Wait()
		p.must(conn.Close())
		p.expectUnclear(listener)
	}
}

// Each list has the sizes of writes, the client's first.
func onlyPingsAreUnclear(p pod) {
	replay := func(sizes ...int) net.Listener {
		listener := p.listen("127.0.0.1:0")
		from := net.Conn(p.dial(listener))
		to, err := listener.Accept()
		p.must(err)
		for _, size := range sizes {
			p.send(from, strings.Repeat("x", size))
			_, err := io.ReadFull(to, make([]byte, size))
			p.must(err)
			from, to = to, from
		}
		p.must(errors.Join(from.Close(), to.Close()))
		return listener
	}
	restart := func() {
		p.Forget(p.path)
		p.must(p.Follow(p.path, 0))
	}
	// On a busy node, gRPC puts its pings in the same writes as its other frames.
	p.expectUnclear(replay(slices.Repeat([]int{60, 47, 17, 38}, 20)...))
	restart()
	p.expect(replay(slices.Repeat([]int{17, 47}, 20)...), 20, 0)
	restart()
	chance := slices.Concat(slices.Repeat([]int{40, 5}, 20), []int{30, 17, 40, 30, 17, 5})
	p.expect(replay(slices.Repeat(chance, 3)...), 69, 0)
}

func othersProgramsStay(p pod) {
	p.Forget(p.path)
	firewall, err := ebpf.NewProgram(&ebpf.ProgramSpec{
		Type: ebpf.CGroupSKB, Instructions: asm.Instructions{asm.Mov.Imm(asm.R0, 1), asm.Return()},
	})
	p.must(err)
	defer func() { _ = firewall.Close() }()
	parent, err := os.Open(p.UnifiedFolder(p.Pods))
	p.must(err)
	defer func() { _ = parent.Close() }()
	own, err := os.Open(p.UnifiedFolder(p.path))
	p.must(err)
	defer func() { _ = own.Close() }()
	const hook = ebpf.AttachCGroupInetIngress
	inForce := func() string {
		found, err := link.QueryPrograms(link.QueryOptions{
			Target: int(own.Fd()), Attach: hook, QueryFlags: unix.BPF_F_QUERY_EFFECTIVE,
		})
		p.must(err)
		return strings.Trim(fmt.Sprint(found.Programs), "[]")
	}
	for _, flags := range []uint32{0, unix.BPF_F_ALLOW_OVERRIDE, unix.BPF_F_ALLOW_MULTI} {
		shares := flags == unix.BPF_F_ALLOW_MULTI
		target := int(parent.Fd())
		p.must(link.RawAttachProgram(link.RawAttachProgramOptions{
			Target: target, Program: firewall, Attach: hook, Flags: flags,
		}))
		before := inForce()
		err := p.Follow(p.path, 0)
		if beside := inForce(); (err == nil) != shares || !strings.Contains(beside, before) {
			p.Errorf("with the flags %d, the programs went from %s to %s: %v", flags, before, beside, err)
		}
		p.Forget(p.path)
		if after := inForce(); after != before {
			p.Errorf("with the flags %d, the programs were %s, and are left as %s", flags, before, after)
		}
		p.must(link.RawDetachProgram(link.RawDetachProgramOptions{Target: target, Program: firewall, Attach: hook}))
	}
}
