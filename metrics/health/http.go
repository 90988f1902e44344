package health

import (
	"encoding/json"
	"errors"
	"net/http"
	"net/url"
	"sync"
	"time"
)

// The routes, all of which start with Route.
const (
	Route        = "/history/"
	SummaryURI   = Route + "summary"
	accountRoute = Route + "pod"
)

// Handler serves a history. Like the records, it must be reachable only through a port-forward.
func Handler(source func() Source) http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+SummaryURI, func(w http.ResponseWriter, _ *http.Request) {
		oneAtATime.Lock()
		summary, err := source().Summary(time.Now())
		oneAtATime.Unlock()
		reply(w, summary, err)
	})
	mux.HandleFunc("GET "+accountRoute, func(w http.ResponseWriter, r *http.Request) {
		from, fromErr := time.Parse(time.RFC3339, r.FormValue("from"))
		to, toErr := time.Parse(time.RFC3339, r.FormValue("to"))
		if err := errors.Join(fromErr, toErr); err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		oneAtATime.Lock()
		account, err := source().Account(Question{r.FormValue("namespace"), r.FormValue("name"), from, to}, time.Now())
		oneAtATime.Unlock()
		reply(w, account, err)
	})
	return mux
}

func reply[T Summary | Account](w http.ResponseWriter, answer T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

// URI is the path at which Handler answers a question.
func (q Question) URI() string {
	return accountRoute + "?" + url.Values{
		"namespace": {q.Namespace},
		"name":      {q.Name},
		"from":      {q.From.Format(time.RFC3339)},
		"to":        {q.To.Format(time.RFC3339)},
	}.Encode()
}
