package health

import (
	"errors"
	"time"

	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
)

// Reply is all that a node knows of a pod. An operator gets it through a port-forward, and the pod's owner through an
// api.HistoryRequest.
type Reply struct {
	Account Account          `json:"account"`
	Records decisions.Answer `json:"records"`
	// Gap says why either may be incomplete.
	Gap string `json:"gap,omitempty"`
}

// Reply answers a question, with the pod's latest decision records up to a limit.
func (s Source) Reply(q Question, limit int, now time.Time) (Reply, error) {
	account, accountErr := s.Account(q, now)
	query := decisions.Query{Namespace: q.Namespace, Name: q.Name, Until: q.RecordsUntil, Limit: limit}
	records, recordsErr := decisions.Read(s.Dir, query, s.Unsaved...)
	return Reply{account, records, s.Gap}, errors.Join(accountErr, recordsErr)
}

// For returns what someone with rights in only one namespace may read of a reply.
func (r Reply) For(namespace string) Reply {
	return Reply{r.Account.For(namespace), r.Records.For(namespace), r.Gap}
}

// Overview answers an api.HistoryRequest that names no pod.
type Overview struct {
	Pods map[types.UID]api.PodUse `json:"pods"`
	// Summary is empty unless the request spans some time.
	Summary Summary `json:"summary"`
}
