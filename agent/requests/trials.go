package requests

import (
	"context"
	"log/slog"
	"sync/atomic"
	"time"

	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// staleAfter is the age from which a trial is not started, since nobody waits for it any more.
const staleAfter = 5 * time.Minute

// Trials hands the loop one trial at a time, and publishes its progress. It is safe for concurrent use.
type Trials struct {
	inbox *inbox[*api.Trial]
	// started is the trial that the loop is to run, or nil.
	started  atomic.Pointer[api.Trial]
	progress atomic.Pointer[plan.TrialProgress]
	known    map[types.UID]*trialState
}

type trialState struct {
	// taken is set once the trial has been started or refused.
	taken bool
	// status is the latest, and written the phase that the API server has. The watch may not show that yet.
	status  api.TrialStatus
	written api.TrialPhase
}

// NewTrials watches nothing until Run is called.
func NewTrials(client *kube.Client, node string, log *slog.Logger) *Trials {
	t := &Trials{inbox: newInbox(client, &api.Trial{}, "trials", node, trimTrial, log)}
	t.progress.Store(new(plan.TrialProgress))
	return t
}

func trimTrial(t *api.Trial) runtime.Object {
	return &api.Trial{ObjectMeta: trimMeta(t.ObjectMeta), Spec: t.Spec, Status: api.TrialStatus{Phase: t.Status.Phase}}
}

// Asked returns the trial to run, or nil. It reads the watch's cache, so a deletion ends a trial at the next tick.
func (t *Trials) Asked() *plan.Trial {
	started := t.started.Load()
	if started == nil {
		return nil
	}
	trial := kube.Lookup[*api.Trial](t.inbox.mirror, cache.MetaObjectToName(started).String())
	if trial == nil || trial.UID != started.UID || trial.DeletionTimestamp != nil {
		return nil
	}
	return &plan.Trial{
		UID:      trial.UID,
		Pod:      types.NamespacedName{Namespace: trial.Namespace, Name: trial.Spec.PodName},
		Duration: time.Duration(trial.Spec.Seconds) * time.Second,
		Turn:     time.Duration(max(1, trial.Spec.TurnSeconds)) * time.Second,
	}
}

// Submit takes the loop's progress, without blocking.
func (t *Trials) Submit(progress plan.TrialProgress) { t.progress.Store(&progress) }

// Run serves trials until ctx ends.
func (t *Trials) Run(ctx context.Context) {
	t.inbox.run(ctx, server[*api.Trial]{waiting: t.waiting, serve: t.serve})
}

func hasEnded(phase api.TrialPhase) bool { return phase != "" && phase != api.TrialRunning }

func (t *Trials) waiting(all []*api.Trial) (waiting []*api.Trial) {
	known := make(map[types.UID]*trialState, len(all))
	for _, trial := range all {
		state := t.known[trial.UID]
		if state == nil {
			state = &trialState{written: trial.Status.Phase}
		}
		known[trial.UID] = state
		if progress := t.progress.Load(); progress.UID == trial.UID {
			state.status = progress.Status
		}
		if !hasEnded(state.written) && (!state.taken || state.status.Phase != state.written) {
			waiting = append(waiting, trial)
		}
	}
	t.known = known
	// The node is free for the next trial even if this one's result cannot be written.
	if started := t.started.Load(); started != nil {
		if state := known[started.UID]; state == nil || hasEnded(state.status.Phase) {
			t.started.Store(nil)
		}
	}
	return waiting
}

// serve starts the oldest trial, or writes its status.
func (t *Trials) serve(ctx context.Context, waiting []*api.Trial) error {
	trial := waiting[0]
	state := t.known[trial.UID]
	if !state.taken {
		state.taken = true
		why := t.whyNotStart(trial)
		if why == "" {
			t.started.Store(trial)
			return nil
		}
		state.status = api.TrialStatus{Phase: api.TrialFailed, Message: why}
	}
	err := setStatus(ctx, t.inbox, trial, state.status)
	if err == nil {
		state.written = state.status.Phase
	}
	return err
}

func (t *Trials) whyNotStart(trial *api.Trial) string {
	switch {
	case trial.Status.Phase == api.TrialRunning:
		return "the agent restarted, which ended the trial and released what it held"
	case time.Since(trial.CreationTimestamp.Time) > staleAfter:
		return "the agent did not see it within five minutes"
	case t.Asked() != nil:
		return "another trial is running on its node"
	}
	return ""
}
