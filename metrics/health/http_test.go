package health

import (
	"encoding/json"
	"net/http"
	"net/http/httptest"
	"testing"
	"time"

	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

func TestOneReplyHoldsAPodsMinutesAndItsRecords(t *testing.T) {
	n := newNode(t)
	from := time.Now().Add(-time.Hour).Truncate(time.Minute)
	n.Time = from
	other := n.add("shop", "other", n.service.Class)
	for range 3 {
		for _, r := range []plan.Record{{Owner: n.service.Owner}, {Owner: other.Owner}} {
			r.Time = n.Time
			r.Action = plan.ActionSet
			if err := decisions.Append(n.writer.Dir, decisions.NewEntry(r, "")); err != nil {
				t.Fatal(err)
			}
		}
		n.seconds(60)
	}
	for until, want := range map[time.Time]int{{}: 3, from.Add(time.Minute): 2} {
		q := Question{Namespace: "shop", Name: "web", From: from, To: n.Time, RecordsUntil: until}
		response := httptest.NewRecorder()
		Handler(n.source).ServeHTTP(response, httptest.NewRequest(http.MethodGet, q.URI(), nil))
		var reply Reply
		err := json.Unmarshal(response.Body.Bytes(), &reply)
		if err != nil || reply.Account.Minutes != 3 || len(reply.Records.Entries) != want {
			t.Errorf("until %v, got %s", until, response.Body)
		}
	}
}
