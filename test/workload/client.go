package main

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"runtime"
	"slices"
	"syscall"
	"time"
	"unsafe"

	"golang.org/x/sys/unix"
)

const usualConnections = 8

// client puts open-loop load on a server whose replies all have one size. It sends each request at
// its planned time, on the connections in turn. Unless it is pooled, it does not wait for earlier replies.
type client struct {
	requests  [][]byte
	replySize int
	pooled    bool
	// arrivals are offsets into the cycle, in nanoseconds.
	arrivals []int64
	start    int64
	// sentAt is a ring of the planned times of the requests that were sent.
	sentAt []int64
	log    *requestLog

	polls []unix.PollFd
	// replies counts each connection's whole replies, and partial the bytes of its next.
	replies, partial []int
	buffer           []byte
}

// load says where requests go, and how many in a second.
type load struct {
	host string
	rate int
	// pool is a number of connections that each carry one request at a time. Zero is the usual ones, which pipeline.
	pool int
	// fifo puts the client above every pod, where it stands for one on another machine.
	fifo bool
}

// takePriority is for the calling thread, and the processes that it starts.
func (l load) takePriority() error {
	if !l.fifo {
		return nil
	}
	return unix.SchedSetAttr(0, &unix.SchedAttr{Policy: unix.SCHED_FIFO, Priority: 50}, 0)
}

// startClient learns the size of a reply from the first, which must end with replyEnd.
func startClient(l load, port string, requests [][]byte, replyEnd string) (*requestLog, error) {
	address := net.JoinHostPort(l.host, port)
	c := &client{requests: requests, pooled: l.pool > 0, log: newRequestLog(l.rate), buffer: make([]byte, 64<<10)}
	c.arrivals = poissonArrivals(rand.New(rand.NewPCG(1, 0)), l.rate, false)
	// Filling the ring keeps its page faults out of the latencies.
	c.sentAt = slices.Repeat([]int64{-1}, len(c.log.entries))
	connections := cmp.Or(l.pool, usualConnections)
	c.replies = make([]int, connections)
	c.partial = make([]int, connections)
	for range connections {
		conn, err := dialWhenUp(address)
		if err != nil {
			return nil, err
		}
		c.replySize, err = exchange(conn, requests[0], replyEnd)
		if err != nil {
			return nil, err
		}
		fd, err := detach(conn)
		if err != nil {
			return nil, err
		}
		c.polls = append(c.polls, unix.PollFd{Fd: int32(fd), Events: unix.POLLIN})
	}
	go func() {
		runtime.LockOSThread()
		// The default slack of 50 µs would count as latency in every condition, and so flatter the ratios.
		if err := errors.Join(unix.Prctl(unix.PR_SET_TIMERSLACK, 1, 0, 0, 0), l.takePriority()); err != nil {
			log.Fatal(err)
		}
		// The name sets the thread apart in a trace.
		if err := os.WriteFile("/proc/thread-self/comm", []byte("client"), 0); err != nil {
			log.Fatal(err)
		}
		c.start = clock(unix.CLOCK_MONOTONIC)
		c.run()
		log.Fatalf("%s closed a connection", address)
	}()
	return c.log, nil
}

// detach takes a socket out of Go's poller, which would wake a thread for every reply.
func detach(conn *net.TCPConn) (int, error) {
	file, err := conn.File()
	if err != nil {
		return 0, err
	}
	fd, err := unix.Dup(int(file.Fd()))
	if err != nil {
		return 0, err
	}
	return fd, errors.Join(file.Close(), conn.Close(), unix.SetNonblock(fd, false))
}

func dialWhenUp(address string) (*net.TCPConn, error) {
	deadline := time.Now().Add(5 * time.Minute)
	for {
		conn, err := net.Dial("tcp", address)
		if err == nil {
			return conn.(*net.TCPConn), nil
		}
		if time.Now().After(deadline) {
			return nil, err
		}
		time.Sleep(50 * time.Millisecond)
	}
}

// exchange returns the size of the reply.
func exchange(conn net.Conn, request []byte, replyEnd string) (int, error) {
	if err := conn.SetDeadline(time.Now().Add(time.Minute)); err != nil {
		return 0, err
	}
	if _, err := conn.Write(request); err != nil {
		return 0, err
	}
	var reply []byte
	chunk := make([]byte, 64<<10)
	for !bytes.HasSuffix(reply, []byte(replyEnd)) {
		n, err := conn.Read(chunk)
		if err != nil {
			return 0, fmt.Errorf("after the reply %.100q: %w", reply, err)
		}
		reply = append(reply, chunk[:n]...)
	}
	return len(reply), nil
}

//go:nosplit
func (c *client) planned(arrival int) int64 {
	return c.start + int64(arrival/len(c.arrivals))*int64(cycle) + c.arrivals[arrival%len(c.arrivals)]
}

// run returns when a connection fails.
//
//go:nosplit
func (c *client) run() {
	entersyscall()
	for arrival, sent, ok := 0, 0, true; ok; {
		planned := c.planned(arrival)
		wait := planned - clock(unix.CLOCK_MONOTONIC)
		if c.pooled && c.replies[sent%len(c.polls)] < sent/len(c.polls) {
			// The reply ends this wait, which counts as the request's latency.
			wait = int64(time.Second)
		}
		if wait <= 0 {
			c.sentAt[sent%len(c.sentAt)] = planned
			ok = c.send(sent)
			sent++
			arrival += int(max(1, c.log.every.Load()))
		}
		ok = ok && c.receive(max(0, wait))
	}
	exitsyscall()
}

//go:nosplit
func (c *client) send(number int) bool {
	request := c.requests[number%len(c.requests)]
	fd := uintptr(c.polls[number%len(c.polls)].Fd)
	n, _, _ := syscall.RawSyscall(unix.SYS_WRITE, fd, uintptr(unsafe.Pointer(&request[0])), uintptr(len(request)))
	return int(n) == len(request)
}

// receive waits up to so many nanoseconds for replies, and logs those that are whole.
//
//go:nosplit
func (c *client) receive(wait int64) bool {
	timeout := unix.Timespec{Sec: wait / 1e9, Nsec: wait % 1e9}
	ready, _, errno := syscall.RawSyscall6(unix.SYS_PPOLL,
		uintptr(unsafe.Pointer(&c.polls[0])), uintptr(len(c.polls)), uintptr(unsafe.Pointer(&timeout)), 0, 0, 0)
	if errno != 0 || ready == 0 {
		return true
	}
	for i := range c.polls {
		if c.polls[i].Revents == 0 {
			continue
		}
		fd := uintptr(c.polls[i].Fd)
		n, _, errno := syscall.RawSyscall(unix.SYS_READ, fd,
			uintptr(unsafe.Pointer(&c.buffer[0])), uintptr(len(c.buffer)))
		if errno != 0 || n == 0 {
			return false
		}
		now := clock(unix.CLOCK_MONOTONIC)
		c.partial[i] += int(n)
		for c.partial[i] >= c.replySize {
			planned := c.sentAt[(c.replies[i]*len(c.polls)+i)%len(c.sentAt)]
			c.log.add(planned, now-planned)
			c.partial[i] -= c.replySize
			c.replies[i]++
		}
	}
	return true
}
