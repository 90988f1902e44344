package main

import (
	"fmt"
	"net/http"
	"strconv"
	"time"
)

// listen serves the controls: GET /p99, and POST /spin?threads=N.
func listen(workers []*worker, s *spinners) error {
	mux := http.NewServeMux()
	mux.HandleFunc("GET /p99", func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, p99(workers))
	})
	mux.HandleFunc("POST /spin", func(w http.ResponseWriter, r *http.Request) {
		threads, err := strconv.Atoi(r.FormValue("threads"))
		if err != nil || threads < 0 || threads > s.most {
			http.Error(w, fmt.Sprintf("threads must be 0 to %d", s.most), http.StatusBadRequest)
			return
		}
		s.resize(threads)
	})
	server := http.Server{Addr: ":8080", Handler: mux, ReadHeaderTimeout: time.Minute}
	return server.ListenAndServe()
}
