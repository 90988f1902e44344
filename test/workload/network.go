package main

import (
	"bufio"
	"context"
	"errors"
	"fmt"
	"io"
	"log"
	"net"
	"os"
	"os/exec"
	"strconv"
	"strings"
	"sync/atomic"
)

// Every workload answers others on these ports.
const (
	// echoPort sends back what it gets.
	echoPort = "8081"
	// sinkPort takes all that it is sent, and sourcePort sends without end.
	sinkPort, sourcePort = "8082", "8083"
)

func servePeers() {
	serve := func(port string, handle func(net.Conn)) {
		listener, err := net.Listen("tcp", ":"+port)
		for err == nil {
			var conn net.Conn
			conn, err = listener.Accept()
			if err == nil {
				go func() {
					handle(conn)
					_ = conn.Close()
				}()
			}
		}
		log.Fatal(err)
	}
	go serve(sinkPort, func(conn net.Conn) { _ = pump(conn.Read, new(atomic.Int64)) })
	go serve(sourcePort, func(conn net.Conn) { _ = pump(conn.Write, new(atomic.Int64)) })
	serve(echoPort, func(conn net.Conn) { _, _ = io.Copy(conn, conn) })
}

// pump reads or writes until that fails.
func pump(move func([]byte) (int, error), moved *atomic.Int64) error {
	buffer := make([]byte, 128<<10)
	for {
		n, err := move(buffer)
		moved.Add(int64(n))
		if err != nil {
			return err
		}
	}
}

// startAsking puts open-loop load on another workload's echo port.
func startAsking(host string, rate int) (requestSource, error) {
	request := strings.Repeat("r", 100) + "\n"
	asked := load{host: host, rate: rate}
	return startClient(asked, echoPort, [][]byte{[]byte(request)}, request)
}

// floodPeer sends to another workload, or receives from it, on one connection.
func floodPeer(ctx context.Context, kind, host string, moved *atomic.Int64) error {
	port := sourcePort
	if kind == "send" {
		port = sinkPort
	}
	conn, err := new(net.Dialer).DialContext(ctx, "tcp", net.JoinHostPort(host, port))
	if err != nil {
		return err
	}
	// Without this, the flood would go on until the send buffer was empty.
	if err := conn.(*net.TCPConn).SetLinger(0); err != nil {
		return err
	}
	context.AfterFunc(ctx, func() { _ = conn.Close() })
	if kind == "send" {
		return pump(conn.Write, moved)
	}
	return pump(conn.Read, moved)
}

// floodWithIperf counts what Debian's iperf3 reports each second.
func floodWithIperf(ctx context.Context, kind, host string, moved *atomic.Int64) error {
	args := []string{
		"--client", host, "--parallel", strconv.Itoa(floodThreads), "--time=0", "--format=k", "--forceflush",
	}
	if kind == "iperf-receive" {
		args = append(args, "--reverse")
	}
	cmd := exec.CommandContext(ctx, "/usr/bin/iperf3", args...)
	cmd.Stderr = os.Stderr
	output, err := cmd.StdoutPipe()
	if err != nil {
		return err
	}
	if err := cmd.Start(); err != nil {
		return err
	}
	for lines := bufio.NewScanner(output); lines.Scan(); {
		var from, to, amount, kilobits float64
		var unit string
		_, err := fmt.Sscanf(lines.Text(), "[SUM] %f-%f sec %f %s %f Kbits/sec", &from, &to, &amount, &unit, &kilobits)
		if err == nil {
			moved.Add(int64(kilobits * 125 * (to - from)))
		}
	}
	return errors.Join(cmd.Wait(), errors.New("iperf3 has ended"))
}
