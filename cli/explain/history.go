package explain

import (
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	// defaultSpan is how far back a question looks, and aroundAt how far to each side of a time that it names.
	defaultSpan, aroundAt = time.Hour, 15 * time.Minute
	// nearAt allows for a time that was read off a graph.
	nearAt = 2 * time.Minute
)

// Slowdown says whether the pod was slowed, and by what.
type Slowdown struct {
	// Cause is that of the worst incident at the time in question. It is empty if there was none.
	Cause   health.Cause `json:"cause,omitempty"`
	Summary string       `json:"summary"`
	health.Account
}

func (q Question) history(now time.Time) health.Question {
	h := health.Question{
		Namespace: q.Namespace, Name: q.Name, From: now.Add(-defaultSpan), To: now, RecordsUntil: q.Until,
	}
	if !q.Until.IsZero() {
		h.From = q.Until.Add(-aroundAt)
		h.To = q.Until.Add(aroundAt)
	}
	if !q.Since.IsZero() {
		h.From = q.Since
	}
	if !q.Since.IsZero() && !q.Until.IsZero() {
		h.To = q.Until
	}
	return h
}

// askAgents reads the records and the histories of the named nodes, or of all if none is named.
func (e *evidence) askAgents(ctx context.Context, c *remote.Cluster, q Question, nodes []string) {
	var err error
	e.histories, err = c.Histories(ctx, q.history(time.Now()), nodes...)
	if err != nil {
		e.gaps = append(e.gaps, "the agents' records: "+err.Error())
	} else if len(e.histories) == 0 {
		e.gaps = append(e.gaps, "the agents' records: no agent runs in the namespace "+c.Home(ctx))
	}
}

// slowdown takes the node that has the most of the pod's history in the time asked about.
func (e evidence) slowdown(q Question) (s *Slowdown, node string) {
	if len(e.histories) == 0 {
		return nil, ""
	}
	best := slices.MaxFunc(e.histories, func(a, b remote.History) int {
		return a.Answer.Account.Minutes - b.Answer.Account.Minutes
	})
	s = &Slowdown{Account: best.Answer.Account}
	switch {
	case best.Err != nil:
		s.Summary = "Unknown: its history cannot be read: " + best.Err.Error()
		return s, ""
	case s.Minutes == 0:
		s.Summary = "Unknown: no node has a history of it for that time. A node keeps one day"
		return s, ""
	}
	incidents := slices.Clone(s.Incidents)
	when := "from " + Clock(s.From) + " to " + Clock(s.To)
	if !q.Until.IsZero() && q.Since.IsZero() {
		when = "at " + Clock(q.Until)
		incidents = slices.DeleteFunc(incidents, func(in health.Incident) bool {
			return in.Start.After(q.Until.Add(nearAt)) || in.End.Before(q.Until.Add(-nearAt))
		})
		isNear := func(step health.Step) bool { return step.Minutes > 0 && step.Start.Sub(q.Until).Abs() <= nearAt }
		if !slices.ContainsFunc(s.Timeline, isNear) {
			s.Summary = "Unknown: its node has no history of it " + when
			return s, best.Node
		}
	}
	s.Cause, s.Summary = sumUp(incidents, when)
	return s, best.Node
}

func sumUp(incidents []health.Incident, when string) (health.Cause, string) {
	if len(incidents) == 0 {
		return "", "No: the node saw nothing hold it up " + when
	}
	// Any incident that is blamed on batch work answers the question.
	rank := func(in health.Incident) int {
		if in.Cause == health.Batch {
			return in.Seconds + int(health.Span.Seconds())
		}
		return in.Seconds
	}
	worst := slices.MaxFunc(incidents, func(a, b health.Incident) int { return rank(a) - rank(b) })
	if worst.Cause == health.Batch {
		return worst.Cause, fmt.Sprintf("Yes, by %s: %s", Blamed(worst), Suffered(worst))
	}
	return worst.Cause, fmt.Sprintf("Yes, but not by batch work. It was %s: %s", Blamed(worst), Suffered(worst))
}

// Clock writes a time as people compare it with their own graphs: in their zone, to the minute.
func Clock(t time.Time) string { return t.Local().Format("15:04") }

// Suffered says how much a pod suffered in an incident.
func Suffered(in health.Incident) string {
	text := fmt.Sprintf("for %v it %s", time.Duration(in.Seconds)*time.Second, in.Symptom.Describe(in.Level))
	if in.Symptom.HasUsual() {
		text += ", against its usual " + in.Symptom.Format(in.Usual)
	}
	return text
}

// Blamed names an incident's cause, with the pods that are most to blame.
func Blamed(in health.Incident) string {
	var suspects []string
	for _, suspect := range in.Suspects {
		if suspect.Pod.Name == "" {
			suspects = append(suspects, "a pod of another namespace")
		} else {
			suspects = append(suspects, fmt.Sprintf("%s %v", suspect.Pod.PodName(), suspect.Share))
		}
	}
	if len(suspects) == 0 {
		return in.Cause.Describe()
	}
	return fmt.Sprintf("%s (%s)", in.Cause.Describe(), strings.Join(suspects, ", "))
}

// Responded says what the agent did about an incident, and whether that helped.
func Responded(in health.Incident) string {
	r := in.Response
	if r == nil {
		return "Headroom set no limit for it"
	}
	var policies []string
	for _, policy := range r.Policies {
		policies = append(policies, string(policy))
	}
	by := strings.Join(policies, " and ")
	change := fmt.Sprintf("it went from %s to %s", in.Symptom.Format(r.Before), in.Symptom.Format(r.Level))
	switch {
	case r.Observed:
		return by + " would have limited batch work, but the mode was observe"
	case r.Helped:
		return by + " limited batch work, and that helped: " + change
	}
	return by + " limited batch work, but that did not help enough: " + change
}
