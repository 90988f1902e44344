package main

import (
	"cmp"
	"fmt"
	"net/http"
	"os"
	"strconv"
	"strings"
	"time"
)

// listen serves the HTTP routes that control the workload. Each replies once its work is done.
func listen(mux *http.ServeMux, workers []*worker, sources []requestSource, s *spinners, h *heap, b *batchJobs) error {
	// handle passes on the query's one number.
	handle := func(pattern, parameter string, do func(n int) (reply string, err error)) {
		mux.HandleFunc(pattern, func(w http.ResponseWriter, r *http.Request) {
			var reply string
			n, err := strconv.Atoi(cmp.Or(r.FormValue(parameter), "0"))
			if err == nil {
				reply, err = do(n)
			}
			if err != nil {
				http.Error(w, err.Error(), http.StatusBadRequest)
			}
			_, _ = fmt.Fprint(w, reply)
		})
	}
	handle("GET /ready", "", func(int) (string, error) { return "", nil })
	handle("GET /cpus", "", func(int) (string, error) {
		status, err := os.ReadFile("/proc/self/status")
		_, rest, _ := strings.Cut(string(status), "Cpus_allowed_list:")
		list, _, _ := strings.Cut(rest, "\n")
		return list, err
	})
	handle("GET /p99", "", func(int) (string, error) {
		latency, err := p99(recentLatencies(logsAmong(sources)))
		return latency.String(), err
	})
	handle("GET /first-p99", "", func(int) (string, error) {
		latency, err := p99(firstCycleLatencies(workers))
		return latency.String(), err
	})
	handle("POST /requests", "", func(int) (string, error) { return drainAll(sources) })
	handle("POST /seek", "ms", func(n int) (string, error) {
		seek(workers, time.Duration(n)*time.Millisecond)
		return "", nil
	})
	handle("POST /thin", "every", func(n int) (string, error) {
		for _, log := range logsAmong(sources) {
			log.every.Store(int64(n))
		}
		return "", nil
	})
	mux.Handle("GET /metrics", newHistogram(sources))
	handle("POST /resume", "program", func(n int) (string, error) { return "", b.resume(n) })
	handle("POST /pause", "", func(int) (string, error) { return "", b.pause() })
	handle("POST /fork", "seconds", func(n int) (string, error) { return "", startForking(n) })
	handle("POST /pulse", "ms", func(n int) (string, error) {
		pulse(time.Duration(n) * time.Millisecond)
		return "", nil
	})
	handle("POST /hold", "mib", func(n int) (string, error) { return "", h.resize(n) })
	handle("POST /scan", "", func(int) (string, error) {
		h.scanning.Store(true)
		go h.scan()
		return "", nil
	})
	handle("POST /verify", "", func(int) (string, error) {
		h.scanning.Store(false)
		return "", h.verify()
	})
	handle("POST /stream", "mib", func(n int) (string, error) { return "", readThrough(streamFile, n) })
	handle("POST /cache", "mib", func(n int) (string, error) { return "", readThrough(cacheFile, n) })
	handle("GET /cache", "", func(int) (string, error) {
		percent, err := cachedPercent(cacheFile)
		return fmt.Sprint(percent), err
	})
	handle("POST /direct", "seconds", func(n int) (string, error) {
		rate, err := writeDirect(time.Duration(n) * time.Second)
		return fmt.Sprint(rate), err
	})
	mux.HandleFunc("POST /spin", func(w http.ResponseWriter, r *http.Request) {
		threads, err := strconv.Atoi(r.FormValue("threads"))
		cpu, cpuErr := strconv.Atoi(cmp.Or(r.FormValue("cpu"), strconv.Itoa(anyCPU)))
		if err != nil || cpuErr != nil || threads < 0 {
			http.Error(w, "threads and cpu must be numbers", http.StatusBadRequest)
			return
		}
		s.resize(threads, cpu)
	})
	server := http.Server{Addr: ":8080", Handler: mux, ReadHeaderTimeout: time.Minute}
	return server.ListenAndServe()
}
