package main

import (
	"cmp"
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// listen serves the controls: GET /p99, and POST /spin?threads=N with an optional &cpu=N.
func listen(workers []*worker, s *spinners) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /p99", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, p99(workers))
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
