package decisions

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/url"
	"strconv"
	"sync"
	"time"
)

const (
	route    = "/records"
	maxLimit = 1000
)

// Handler serves the records in a folder. It does not authenticate callers, so it must listen on the pod's loopback
// address, which only a port-forward that Kubernetes has authorised can reach.
func Handler(dir string) http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+route, func(w http.ResponseWriter, r *http.Request) {
		q, err := parseQuery(r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		oneAtATime.Lock()
		answer, err := Read(dir, q)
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

// URI is the path at which Handler answers a query.
func (q Query) URI() string {
	values := url.Values{"namespace": {q.Namespace}, "name": {q.Name}, "limit": {strconv.Itoa(q.Limit)}}
	if !q.Until.IsZero() {
		values.Set("until", q.Until.Format(time.RFC3339Nano))
	}
	return route + "?" + values.Encode()
}

func parseQuery(values url.Values) (q Query, err error) {
	q = Query{Namespace: values.Get("namespace"), Name: values.Get("name"), Limit: 100}
	if values.Has("limit") {
		q.Limit, err = strconv.Atoi(values.Get("limit"))
		if err != nil || q.Limit < 1 || q.Limit > maxLimit {
			return q, fmt.Errorf("limit is not a number from 1 to %d", maxLimit)
		}
	}
	if values.Has("until") {
		q.Until, err = time.Parse(time.RFC3339, values.Get("until"))
		if err != nil {
			return q, fmt.Errorf("until: %w", err)
		}
	}
	return q, nil
}
