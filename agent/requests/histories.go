package requests

import (
	"context"
	"encoding/json"
	"errors"
	"log/slog"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/pause"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	// pauseFactor is how many times as long as an answer has taken the agent waits before the next.
	pauseFactor = 20
	// keepFor is how long a request stays. The command has given up by then.
	keepFor = time.Minute
	// mostRemovals bounds a turn, since the node's reports share the client's rate limit.
	mostRemovals = 2
)

// Histories answers HistoryRequests, and deletes those that their makers have left behind.
type Histories struct {
	inbox *inbox[*api.HistoryRequest]
	from  Sources
	known map[types.UID]*historyState
}

// Sources is what the answers come from.
type Sources struct {
	History func() health.Source
	// Pods gives the present use of a namespace's pods.
	Pods func(namespace string) map[types.UID]api.PodUse
}

type historyState struct {
	// seenAt is by the node's clock, which need not agree with the API server's.
	seenAt time.Time
	// answered is set before the watch shows the answer.
	answered bool
}

func (s *historyState) expired() bool { return time.Since(s.seenAt) >= keepFor }

// NewHistories watches nothing until Run is called.
func NewHistories(client *kube.Client, node string, from Sources, log *slog.Logger) *Histories {
	return &Histories{
		inbox: newInbox(client, &api.HistoryRequest{}, "historyrequests", node, trimHistoryRequest, log),
		from:  from,
	}
}

// trimHistoryRequest keeps only whether there is an answer.
func trimHistoryRequest(r *api.HistoryRequest) runtime.Object {
	trimmed := &api.HistoryRequest{ObjectMeta: trimMeta(r.ObjectMeta), Spec: r.Spec}
	if r.Status != (api.HistoryRequestStatus{}) {
		trimmed.Status.Answer = "given"
	}
	return trimmed
}

// Run answers until ctx ends.
func (h *Histories) Run(ctx context.Context) {
	h.inbox.run(ctx, server[*api.HistoryRequest]{waiting: h.waiting, serve: h.serve})
}

func (h *Histories) waiting(all []*api.HistoryRequest) (waiting []*api.HistoryRequest) {
	known := make(map[types.UID]*historyState, len(all))
	for _, request := range all {
		state := h.known[request.UID]
		if state == nil {
			state = &historyState{seenAt: time.Now(), answered: request.Status.Answer != ""}
		}
		known[request.UID] = state
		if !state.answered || state.expired() {
			waiting = append(waiting, request)
		}
	}
	h.known = known
	return waiting
}

// serve answers the newest request, since someone is likeliest to be waiting for that.
func (h *Histories) serve(ctx context.Context, waiting []*api.HistoryRequest) (err error) {
	isOpen := func(request *api.HistoryRequest) bool { return !h.known[request.UID].expired() }
	expired := slices.DeleteFunc(slices.Clone(waiting), isOpen)
	for _, request := range expired[:min(len(expired), mostRemovals)] {
		err = errors.Join(err, h.inbox.remove(ctx, request))
	}
	for _, request := range slices.Backward(waiting) {
		if isOpen(request) {
			return errors.Join(err, h.answerAndPause(ctx, request))
		}
	}
	return err
}

func (h *Histories) answerAndPause(ctx context.Context, request *api.HistoryRequest) error {
	started := time.Now()
	status := h.answer(request)
	took := time.Since(started)
	err := setStatus(ctx, h.inbox, request, status)
	h.known[request.UID].answered = err == nil
	pause.For(ctx, pauseFactor*took)
	return err
}

func (h *Histories) answer(request *api.HistoryRequest) api.HistoryRequestStatus {
	if request.Spec.PodName == "" {
		return statusOf(h.overview(request.Namespace, request.Spec))
	}
	return statusOf(h.reply(request.Namespace, request.Spec))
}

func (h *Histories) overview(namespace string, spec api.HistoryRequestSpec) (o health.Overview, err error) {
	o.Pods = h.from.Pods(namespace)
	if spec.From < spec.To {
		o.Summary, err = h.from.History().SummaryFor(namespace, time.Now())
	}
	return o, err
}

func (h *Histories) reply(namespace string, spec api.HistoryRequestSpec) (health.Reply, error) {
	const mostRecords = 100
	question := health.Question{
		Namespace: namespace, Name: spec.PodName, From: time.Unix(spec.From, 0), To: time.Unix(spec.To, 0),
	}
	// To is a whole second, all of which counts.
	question.RecordsUntil = question.To.Add(time.Second)
	reply, err := h.from.History().Reply(question, mostRecords, time.Now())
	return reply.For(namespace), err
}

func statusOf[T health.Reply | health.Overview](answer T, readErr error) api.HistoryRequestStatus {
	text, err := json.Marshal(answer)
	if err := errors.Join(readErr, err); err != nil {
		return api.HistoryRequestStatus{Error: err.Error()}
	}
	return api.HistoryRequestStatus{Answer: string(text)}
}
