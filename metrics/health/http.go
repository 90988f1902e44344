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
	Route      = "/history/"
	SummaryURI = Route + "summary"
	replyRoute = Route + "reply"
)

const mostRecords = 200

// Handler serves a history. Like the records, it must be reachable only through a port-forward.
func Handler(source func() Source) http.Handler {
	var oneAtATime sync.Mutex
	mux := http.NewServeMux()
	mux.HandleFunc("GET "+SummaryURI, func(w http.ResponseWriter, _ *http.Request) {
		oneAtATime.Lock()
		summary, err := source().Summary(time.Now())
		oneAtATime.Unlock()
		respond(w, summary, err)
	})
	mux.HandleFunc("GET "+replyRoute, func(w http.ResponseWriter, r *http.Request) {
		q, err := parseQuestion(r.URL.Query())
		if err != nil {
			http.Error(w, err.Error(), http.StatusBadRequest)
			return
		}
		oneAtATime.Lock()
		reply, err := source().Reply(q, mostRecords, time.Now())
		oneAtATime.Unlock()
		respond(w, reply, err)
	})
	return mux
}

func respond[T Summary | Reply](w http.ResponseWriter, answer T, err error) {
	if err != nil {
		http.Error(w, err.Error(), http.StatusInternalServerError)
		return
	}
	w.Header().Set("Content-Type", "application/json")
	_ = json.NewEncoder(w).Encode(answer)
}

// URI is the path at which Handler answers a question.
func (q Question) URI() string {
	return replyRoute + "?" + url.Values{
		"namespace": {q.Namespace},
		"name":      {q.Name},
		"from":      {q.From.Format(time.RFC3339)},
		"to":        {q.To.Format(time.RFC3339)},
		"until":     {q.RecordsUntil.Format(time.RFC3339Nano)},
	}.Encode()
}

func parseQuestion(values url.Values) (Question, error) {
	from, fromErr := time.Parse(time.RFC3339, values.Get("from"))
	to, toErr := time.Parse(time.RFC3339, values.Get("to"))
	until, untilErr := time.Parse(time.RFC3339, values.Get("until"))
	q := Question{Namespace: values.Get("namespace"), Name: values.Get("name"), From: from, To: to, RecordsUntil: until}
	return q, errors.Join(fromErr, toErr, untilErr)
}
