package main

import (
	"bufio"
	"bytes"
	"context"
	"crypto/tls"
	"encoding/binary"
	"errors"
	"io"
	"math/rand/v2"
	"net"
	"runtime"
	"strings"
	"sync"
	"time"

	"github.com/vishvananda/netns"
)

// protocol is just enough of one to make a request. Each reply has the same ending.
type protocol struct {
	port              string
	hasTLS            bool
	greeting, request string
	ending            string
}

func postgresMessage(kind, body string) string {
	return kind + string(binary.BigEndian.AppendUint32(nil, uint32(len(body)+4))) + body
}

func protocolOf(server string) protocol {
	switch server {
	case "redis":
		return protocol{port: "6379", request: "SET key:000001 value\r\n", ending: "+OK\r\n"}
	case "postgres":
		return protocol{
			port:     "5432",
			greeting: postgresMessage("", "\x00\x03\x00\x00user\x00nobody\x00database\x00postgres\x00\x00"),
			request:  postgresMessage("Q", "select sum(abalance) from pgbench_accounts where aid < 200\x00"),
			ending:   postgresMessage("Z", "I"),
		}
	}
	p := protocol{port: "8000", request: "GET /page.html HTTP/1.1\r\nHost: localhost\r\n\r\n", ending: "pppp\n"}
	if strings.HasSuffix(server, "-tls") {
		p.port = "8443"
		p.hasTLS = true
	}
	return p
}

// dialFromFar connects from the lab's far host.
func dialFromFar(address string) (conn net.Conn, err error) {
	var dialing sync.WaitGroup
	dialing.Go(func() {
		// The thread ends with this goroutine, and so never runs anything else in that namespace.
		runtime.LockOSThread()
		var far netns.NsHandle
		far, err = netns.GetFromName("far")
		if err == nil {
			err = errors.Join(netns.Set(far), far.Close())
		}
		if err == nil {
			conn, err = net.Dial("tcp", address)
		}
	})
	dialing.Wait()
	return conn, err
}

func (p protocol) connect(host string) (net.Conn, error) {
	conn, err := dialFromFar(net.JoinHostPort(host, p.port))
	if err == nil && p.hasTLS {
		conn = tls.Client(conn, &tls.Config{InsecureSkipVerify: true})
	}
	if err == nil && p.greeting != "" {
		err = p.exchange(conn, p.greeting)
	}
	return conn, err
}

func (p protocol) exchange(conn net.Conn, request string) error {
	_, err := io.WriteString(conn, request)
	var reply bytes.Buffer
	for chunk := make([]byte, 8<<10); err == nil && !bytes.HasSuffix(reply.Bytes(), []byte(p.ending)); {
		var n int
		n, err = conn.Read(chunk)
		reply.Write(chunk[:n])
	}
	return err
}

// callers ask one server over several connections, each with random pauses, and note when each request ends.
type callers struct {
	mu    sync.Mutex
	ended []time.Time
	err   error
}

func (c *callers) call(ctx context.Context, p protocol, conn net.Conn, pause time.Duration) {
	defer func() { _ = conn.Close() }()
	for err := error(nil); err == nil && ctx.Err() == nil; {
		time.Sleep(time.Duration(rand.ExpFloat64() * float64(pause)))
		err = p.exchange(conn, p.request)
		c.mu.Lock()
		c.ended = append(c.ended, time.Now())
		c.err = errors.Join(c.err, err)
		c.mu.Unlock()
	}
}

func (c *callers) between(from, to time.Time) (count int, err error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, at := range c.ended {
		if at.After(from) && at.Before(to) {
			count++
		}
	}
	return count, c.err
}

// pipeline sends bursts of Redis commands, each in a write of its own, without waiting for their replies.
func pipeline(ctx context.Context, conn net.Conn) {
	defer func() { _ = conn.Close() }()
	go func() { _, _ = bufio.NewReader(conn).WriteTo(io.Discard) }()
	for ctx.Err() == nil {
		for range 1 + rand.IntN(8) {
			_, _ = io.WriteString(conn, protocolOf("redis").request)
		}
		time.Sleep(20 * time.Millisecond)
	}
}
