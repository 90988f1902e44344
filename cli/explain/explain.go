// Package explain says what happened to a pod, and whether it was Headroom's doing.
package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/internal/plan"
)

// Question names the pod to explain. Node, if set, is the only node whose agent is asked, which saves searching for a
// deleted pod. Until, if set, leaves out what came later. Since, if set, is where the pod's history starts.
type Question struct {
	Namespace, Name, Node string
	Since, Until          time.Time
}

// Verdict is whether Headroom has acted on the pod.
type Verdict string

// The verdicts. It is Unknown if a source that might say otherwise could not be read.
const (
	Evicted Verdict = "Evicted"
	Changed Verdict = "Changed"
	NotUs   Verdict = "NotUs"
	Unknown Verdict = "Unknown"
	// Waiting is for a pod that waits for lent capacity.
	Waiting Verdict = "Waiting"
)

// Account is what is known to have happened to a pod.
type Account struct {
	Namespace string    `json:"namespace"`
	Name      string    `json:"name"`
	Node      string    `json:"node,omitempty"`
	Class     api.Class `json:"class,omitempty"`
	// State is the pod's phase, or Gone.
	State   string  `json:"state"`
	Verdict Verdict `json:"verdict"`
	Summary string  `json:"summary"`
	// Fared says whether the pod was slowed, and by what. It is nil for a batch pod.
	Fared *Slowdown `json:"fared,omitempty"`
	// Admission says whether its requests were moved to lent capacity.
	Admission string `json:"admission,omitempty"`
	// Waiting lists what keeps it from lent capacity.
	Waiting []string `json:"waiting,omitempty"`
	// Priority says how much of the time a realtime pod has had priority, and what request would have kept it.
	Priority string `json:"priority,omitempty"`
	// TailLatency is that feature's state on the pod's node: how it restricts batch work now, and why.
	TailLatency string `json:"tailLatency,omitempty"`
	// Steering has the other features that hold batch work back for this pod's sake, each with its reason.
	Steering []string `json:"steering,omitempty"`
	// InForce is the last change to each file that has not been restored.
	InForce []decisions.Entry `json:"inForce,omitempty"`
	Records []decisions.Entry `json:"records,omitempty"`
	// Others is what the kernel and the rest of Kubernetes did.
	Others []Cause `json:"others,omitempty"`
	// Gaps says what could not be read.
	Gaps []string `json:"gaps,omitempty"`
}

// Cause is something that was done to the pod, other than by an agent.
type Cause struct {
	Time  time.Time `json:"time,omitzero"`
	Actor string    `json:"actor"`
	What  string    `json:"what"`
}

// evidence is all that could be read about a pod.
type evidence struct {
	pod       *corev1.Pod
	use       *api.PodUse
	features  []api.Feature
	events    []corev1.Event
	histories []remote.History
	gaps      []string
	// home is Headroom's namespace.
	home string
}

// Pod explains a pod from what the API server and the agents know of it.
func Pod(ctx context.Context, c *remote.Cluster, q Question) (Account, error) {
	e := evidence{home: c.Home(ctx)}
	pod, err := c.CoreV1().Pods(q.Namespace).Get(ctx, q.Name, metav1.GetOptions{})
	if err == nil {
		e.pod = pod
	} else if !apierrors.IsNotFound(err) {
		return Account{}, err
	}
	if e.pod != nil && waitsForLentCapacity(pod) && q.Until.IsZero() && q.Node == "" {
		causes, err := findWhyWaiting(ctx, c, pod)
		return waitingAccount(pod, causes), err
	}
	about := fields.Set{"involvedObject.kind": "Pod", "involvedObject.name": q.Name}
	events, err := c.CoreV1().Events(q.Namespace).List(ctx, metav1.ListOptions{FieldSelector: about.String()})
	if err == nil {
		e.events = events.Items
	} else {
		e.gaps = append(e.gaps, "the pod's Events: "+err.Error())
	}
	// An earlier pod of the same name may have run elsewhere. With no node known, every agent is asked.
	var nodes []string
	for _, event := range e.events {
		nodes = append(nodes, event.Source.Host)
	}
	if e.pod != nil {
		nodes = append(nodes, pod.Spec.NodeName)
		if reports, err := c.Metrics(ctx, cmp.Or(pod.Spec.NodeName, "-")); err == nil && len(reports) == 1 {
			e.features = reports[0].Status.Features
			if use, found := reports[0].Status.Pods[pod.UID]; found {
				e.use = &use
			}
		}
	}
	nodes = slices.Compact(slices.Sorted(slices.Values(nodes)))
	nodes = slices.DeleteFunc(nodes, func(n string) bool { return n == "" })
	if q.Node != "" {
		nodes = []string{q.Node}
	} else if e.pod != nil && !q.Until.IsZero() && q.Until.Before(pod.CreationTimestamp.Time) {
		nodes = nil
	}
	e.askAgents(ctx, c, q, nodes)
	return e.account(q)
}

func (e evidence) account(q Question) (Account, error) {
	a := Account{Namespace: q.Namespace, Name: q.Name, State: "Gone", Gaps: e.gaps, Others: e.causes(q.Until)}
	var since, latest time.Time
	for _, h := range e.histories {
		if h.Err != nil {
			a.Gaps = append(a.Gaps, fmt.Sprintf("the records of the node %s: %v", h.Node, h.Err))
		}
		if h.Answer.Gap != "" {
			a.Gaps = append(a.Gaps, fmt.Sprintf("all the records of the node %s: %s", h.Node, h.Answer.Gap))
		}
		r := h.Answer.Records
		if r.Since.After(since) {
			since = r.Since
		}
		a.Records = append(a.Records, r.Entries...)
		if len(r.Entries) > 0 && r.Entries[len(r.Entries)-1].Time.After(latest) {
			a.Node = h.Node
			latest = r.Entries[len(r.Entries)-1].Time
		}
	}
	slices.SortStableFunc(a.Records, func(a, b decisions.Entry) int { return a.Time.Compare(b.Time) })
	slowdown, node := e.slowdown(q)
	a.Node = cmp.Or(a.Node, node)
	if e.pod == nil && len(e.events)+len(a.Records)+len(a.Gaps) == 0 && node == "" {
		return a, fmt.Errorf("there is no pod %s/%s, and no Event or record of one. "+
			"If a Job cannot create it, use: headroom explain job NAME", q.Namespace, q.Name)
	}
	if e.pod != nil {
		a.State = string(e.pod.Status.Phase)
		a.Admission = admission(e.pod)
		a.Node = cmp.Or(e.pod.Spec.NodeName, a.Node)
		for _, h := range e.histories {
			r := h.Answer.Records
			a.InForce = append(a.InForce, inForce(r, e.pod)...)
			if r.Rotated && e.pod.CreationTimestamp.Time.Before(r.Since) {
				a.Gaps = append(a.Gaps, fmt.Sprintf(
					"the records of the node %s from before %s, which may hold more changes that are in force",
					h.Node, r.Since.Format(time.RFC3339)))
			}
		}
	}
	if e.use != nil {
		a.Class = e.use.Class
	}
	if e.use != nil && e.use.Realtime != nil && q.Until.IsZero() {
		a.Priority = describePriority(e.use.Realtime)
	}
	if slowdown != nil {
		a.Class = cmp.Or(a.Class, slowdown.Class)
	}
	if a.Class != api.ClassBatch {
		a.Fared = slowdown
	}
	for _, f := range e.features {
		if f.Name == api.FeatureTailLatency && q.Until.IsZero() {
			a.TailLatency = fmt.Sprintf("%s: %s", f.State, f.Reason)
		} else if q.Until.IsZero() && strings.Contains(f.Reason, "("+q.Namespace+"/"+q.Name+" ") {
			a.Steering = append(a.Steering, fmt.Sprintf("%s is %s: %s", f.Name, f.State, f.Reason))
		}
	}
	a.Verdict, a.Summary = a.verdict(e.pod, since)
	return a, nil
}

func describePriority(use *api.RealtimeUse) string {
	text := fmt.Sprintf("it had strict priority for %d%% of the last 5 minutes", use.PriorityPercent)
	if use.Reason != "" {
		text += "; " + use.Reason
	}
	if use.NeededCPU != nil {
		text += fmt.Sprintf("; a CPU request of %s would have kept it", use.NeededCPU)
	}
	return text
}

func (a Account) verdict(pod *corev1.Pod, since time.Time) (Verdict, string) {
	var policies []string
	for _, r := range a.InForce {
		policies = append(policies, string(r.Policy))
	}
	for _, r := range slices.Backward(a.Records) {
		switch {
		case r.Action == plan.ActionEvict:
			which := "it"
			if pod != nil && pod.UID != r.Owner.UID {
				which = "an earlier pod of this name"
			}
			return Evicted, fmt.Sprintf("Headroom evicted %s at %s: %v", which, r.Time.Format(time.RFC3339), r.Reason)
		case decisions.Changes(r.Action) || r.Action == plan.ActionReclaim || r.Action == plan.ActionRelease:
			policies = append(policies, string(r.Policy))
		}
	}
	byHeadroom := func(c Cause) bool { return c.Actor == ourDescheduler || c.Actor == ourAgent || c.Actor == ourPod }
	if i := slices.IndexFunc(a.Others, byHeadroom); i >= 0 {
		cause := a.Others[i]
		return Evicted, fmt.Sprintf("%s evicted it at %s: %s", cause.Actor, cause.Time.Format(time.RFC3339), cause.What)
	}
	if pod != nil && borrow.Converted(pod) {
		policies = append(policies, "Borrowing")
	}
	policies = slices.Compact(slices.Sorted(slices.Values(policies)))
	switch {
	case len(policies) > 0:
		return Changed, fmt.Sprintf("Headroom did not evict it, but has acted on it: %s. Changes in force: %d",
			strings.Join(policies, ", "), len(a.InForce))
	case len(a.Gaps) > 0:
		return Unknown, "Nothing shows that Headroom acted on it, but not all could be read"
	case !since.IsZero() && (pod == nil || pod.CreationTimestamp.Time.Before(since)):
		return NotUs, "Not us: Headroom has not evicted it, and has changed nothing of it " +
			"since the records begin, at " + since.Format(time.RFC3339)
	}
	return NotUs, "Not us: Headroom has neither evicted it nor changed anything of it"
}

// inForce returns those changes in the agent's list that still apply to a pod.
func inForce(answer decisions.Answer, pod *corev1.Pod) []decisions.Entry {
	if pod.Status.Phase == corev1.PodSucceeded || pod.Status.Phase == corev1.PodFailed {
		return nil
	}
	ofEarlierPod := func(e decisions.Entry) bool { return e.Owner.UID != pod.UID }
	return slices.DeleteFunc(slices.Clone(answer.InForce), ofEarlierPod)
}
