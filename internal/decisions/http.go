package decisions

import (
	"cmp"
	"encoding/json"
	"fmt"
	"net/http"
	"strconv"
	"sync"
)

const (
	route    = "/records"
	maxLimit = 1000
)

// URI is the path at which Handler serves the latest records, up to a limit.
func URI(limit int) string { return route + "?limit=" + strconv.Itoa(limit) }

// Handler serves the records in a folder. It does not authenticate callers, so it must listen on the pod's loopback
// address, which only a port-forward that Kubernetes has authorised can reach.
func Handler(dir string) http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+route, func(w http.ResponseWriter, r *http.Request) {
		limit, err := strconv.Atoi(cmp.Or(r.FormValue("limit"), "100"))
		if err != nil || limit < 1 || limit > maxLimit {
			http.Error(w, fmt.Sprintf("limit is not a number from 1 to %d", maxLimit), http.StatusBadRequest)
			return
		}
		oneAtATime.Lock()
		answer, err := Read(dir, Query{Limit: limit})
		oneAtATime.Unlock()
		if err != nil {
			http.Error(w, err.Error(), http.StatusInternalServerError)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_ = json.NewEncoder(w).Encode(answer)
	})
	return mux
}
