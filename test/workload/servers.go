package main

import (
	"bytes"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"strings"
)

// startServer runs a server on every address. The pod must mount Debian's programs, and a writable /tmp.
func startServer(name string, workers int, db database) error {
	switch name {
	case "redis":
		return daemon("/usr/bin/redis-server",
			"--bind", "0.0.0.0", "--protected-mode", "no", "--save", "", "--dir", "/tmp")
	case "nginx":
		return startNginx(workers)
	case "postgres":
		return startPostgres(db)
	case "go":
		return startGoService()
	case "jvm":
		return startJavaService()
	}
	return fmt.Errorf("-server: %q is not redis, nginx, postgres, go or jvm", name)
}

// startLoad runs a server's client, which may keep files in a folder.
func startLoad(name string, l load, workers int, folder string) (requestSource, error) {
	switch name {
	case "redis":
		return startRedisClient(l)
	case "postgres":
		return startPgbench(l, workers, folder)
	case "nginx", "go", "jvm":
		request := []byte("GET /page.html HTTP/1.1\r\nHost: localhost\r\n\r\n")
		return startClient(l, httpPort, [][]byte{request}, page())
	}
	return nil, fmt.Errorf("-client: %q is not redis, nginx, postgres, go or jvm", name)
}

// daemon ends this process when the program ends, so that nothing is measured without it.
func daemon(program string, args ...string) error {
	cmd := exec.Command(program, args...)
	cmd.Stdout = os.Stdout
	cmd.Stderr = os.Stderr
	if err := cmd.Start(); err != nil {
		return err
	}
	go func() { log.Fatalf("%s ended: %v", program, cmd.Wait()) }()
	return nil
}

const redisPort, httpPort = "6379", "8000"

// page is the reply of every HTTP server here.
func page() string { return strings.Repeat("p", 4096) + "\n" }

// startRedisClient fills a Redis, and then gets random keys.
func startRedisClient(l load) (requestSource, error) {
	const keys = 50_000
	conn, err := dialWhenUp(net.JoinHostPort(l.host, redisPort))
	if err != nil {
		return nil, err
	}
	defer func() { _ = conn.Close() }()

	value := strings.Repeat("v", 256)
	var fill bytes.Buffer
	var requests [][]byte
	for _, key := range rand.New(rand.NewPCG(1, 0)).Perm(keys) {
		fmt.Fprintf(&fill, "SET key:%06d %s\r\n", key, value)
		requests = append(requests, fmt.Appendf(nil, "*2\r\n$3\r\nGET\r\n$10\r\nkey:%06d\r\n", key))
	}
	fill.WriteString("PING\r\n")
	if _, err := exchange(conn, fill.Bytes(), "+PONG\r\n"); err != nil {
		return nil, err
	}
	return startClient(l, redisPort, requests, value+"\r\n")
}

const nginxConfig = `
daemon off;
pid /tmp/nginx.pid;
worker_processes %d;
events {}
http {
	access_log /tmp/access.log combined buffer=64k;
	client_body_temp_path /tmp;
	proxy_temp_path /tmp;
	fastcgi_temp_path /tmp;
	uwsgi_temp_path /tmp;
	scgi_temp_path /tmp;
	keepalive_requests 1000000000;
	keepalive_time 24h;
	server {
		listen 8000 reuseport;
		listen 8443 ssl reuseport;
		ssl_certificate /tmp/tls.crt;
		ssl_certificate_key /tmp/tls.key;
		ssl_protocols TLSv1.2 TLSv1.3;
		root /tmp;
	}
}`

func startNginx(workers int) error {
	if err := writeCertificate(); err != nil {
		return err
	}
	if err := os.WriteFile("/tmp/page.html", []byte(page()), 0o644); err != nil {
		return err
	}
	if err := os.WriteFile("/tmp/nginx.conf", fmt.Appendf(nil, nginxConfig, workers), 0o644); err != nil {
		return err
	}
	return daemon("/usr/sbin/nginx", "-e", "stderr", "-c", "/tmp/nginx.conf")
}
