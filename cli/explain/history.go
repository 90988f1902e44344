package explain

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"
	"time"

	"github.com/headroom-dev/headroom/cli/remote"
	"github.com/headroom-dev/headroom/metrics/harm"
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
	Cause   harm.Cause `json:"cause,omitempty"`
	Summary string     `json:"summary"`
	// Latency describes its requests, or says why they are not timed.
	Latency string `json:"latency,omitempty"`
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
	s.Latency = describeLatency(s.Served, s.Untimed)
	if q.Until.IsZero() || !q.Since.IsZero() {
		s.Cause, s.Summary = sumUp(health.Worst(s.Incidents), "from "+Clock(s.From)+" to "+Clock(s.To))
	} else {
		s.answerFor(q.Until.Truncate(time.Minute))
	}
	return s, best.Node
}

// answerFor goes by one minute alone. If that was calm, it points to a bad one nearby.
func (s *Slowdown) answerFor(minute time.Time) {
	distance := func(step health.Step) time.Duration { return step.Start.Sub(minute).Abs() }
	near := slices.DeleteFunc(slices.Clone(s.Timeline), func(step health.Step) bool {
		return step.Minutes == 0 || distance(step) > nearAt
	})
	slices.SortStableFunc(near, func(a, b health.Step) int { return cmp.Compare(distance(a), distance(b)) })
	s.Summary = "Unknown: its node has no history of it at " + Clock(minute)
	if len(near) > 0 && distance(near[0]) == 0 {
		s.Cause, s.Summary = sumUp(near[0].Worst, "at "+Clock(minute))
		if step := near[0]; step.P99 > 0 {
			s.Latency = fmt.Sprintf("p99 %v at %s, with %s requests a second. Around then: %s",
				step.P99, Clock(minute), rate(float64(step.PerSecond)), s.Latency)
		}
	}
	if i := slices.IndexFunc(near, func(step health.Step) bool { return step.Worst != nil }); i >= 0 && s.Cause == "" {
		s.Summary += fmt.Sprintf(". At %s it was slowed by %s", Clock(near[i].Start), Blamed(*near[i].Worst))
	}
}

func sumUp(worst *health.Incident, when string) (harm.Cause, string) {
	switch {
	case worst == nil:
		return "", "No: the node saw nothing hold it up " + when
	case worst.Cause == harm.Batch:
		return worst.Cause, fmt.Sprintf("Yes, by %s: %s", Blamed(*worst), Suffered(*worst))
	}
	return worst.Cause, fmt.Sprintf("Yes, but not by batch work. It was %s: %s", Blamed(*worst), Suffered(*worst))
}

func describeLatency(served *health.Served, untimed string) string {
	if served == nil {
		return untimed
	}
	text := fmt.Sprintf("p99 %v in its median minute and %v in its worst, at %s requests a second",
		served.P99, served.WorstP99, rate(served.PerSecond))
	if served.TargetMinutes > 0 {
		text += fmt.Sprintf("; its target, %v, was met in %v of %d minutes",
			served.Target, served.Met(), served.TargetMinutes)
	}
	if untimed != "" {
		text += "; of late, " + untimed
	}
	return text
}

func rate(perSecond float64) string {
	if perSecond < 10 {
		return fmt.Sprintf("%.2g", perSecond)
	}
	return fmt.Sprintf("%.0f", perSecond)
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
