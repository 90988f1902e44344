package health

import (
	"errors"
	"time"

	"github.com/headroom-dev/headroom/internal/decisions"
)

// Reply is all that a node knows of a pod. An operator gets it through a port-forward, and the pod's owner through an
// api.HistoryRequest.
type Reply struct {
	Account Account          `json:"account"`
	Records decisions.Answer `json:"records"`
}

// Reply answers a question, with the pod's latest decision records up to a limit.
func (s Source) Reply(q Question, limit int, now time.Time) (Reply, error) {
	account, accountErr := s.Account(q, now)
	query := decisions.Query{Namespace: q.Namespace, Name: q.Name, Until: q.RecordsUntil, Limit: limit}
	records, recordsErr := decisions.Read(s.Dir, query)
	return Reply{account, records}, errors.Join(accountErr, recordsErr)
}

// For returns what someone with rights in only one namespace may read of a reply.
func (r Reply) For(namespace string) Reply {
	return Reply{r.Account.For(namespace), r.Records.For(namespace)}
}
