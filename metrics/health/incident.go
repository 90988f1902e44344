package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Incident is a stretch of minutes in which a pod had one symptom.
type Incident struct {
	Pod     workload.Owner `json:"pod"`
	Symptom Symptom        `json:"symptom"`
	// Start and End enclose the minutes that have bad seconds.
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	Seconds int       `json:"badSeconds"`
	// Level is the mean of the bad seconds, and Usual is the pod's level before them.
	Level Level `json:"level"`
	Usual Level `json:"usual"`
	// Cause is the one that most of the bad seconds were blamed on, and Causes has the seconds of each.
	Cause  Cause         `json:"cause"`
	Causes map[Cause]int `json:"causes"`
	// Suspects lists neighbours of the kind that Cause names, the most to blame first.
	Suspects []Suspect `json:"suspects,omitempty"`
	Response *Response `json:"response,omitempty"`
}

// Suspect is a neighbour with its share of the blame. It is empty if the reader may not see it.
type Suspect struct {
	Pod   workload.Owner `json:"pod,omitzero"`
	Share api.Percent    `json:"sharePercent,omitempty"`
}

// Response is what the agent did to batch work during an incident.
type Response struct {
	Policies []api.FeatureName `json:"policies"`
	// Observed is set if it only decided the limits, in observe mode.
	Observed bool `json:"observed,omitempty"`
	// Level is the pod's mean over the Seconds in which busy batch work was limited.
	Seconds int   `json:"seconds"`
	Level   Level `json:"level"`
	// Before is its mean over the bad seconds with no limit.
	Before Level `json:"before"`
	// Helped is set if Level is at least half of the way back from that to the usual level.
	Helped bool `json:"helped"`
}

// joiner joins the harms of consecutive minutes into incidents.
type joiner struct {
	all  []*openIncident
	last map[incidentKey]*openIncident
}

type incidentKey struct {
	pod     workload.Owner
	symptom Symptom
}

type openIncident struct {
	Incident
	bad, unlimited, limited Tally
	blame                   map[neighbour]float32
}

type neighbour struct {
	workload.Owner
	batch bool
}

func (j *joiner) add(minute time.Time, pod workload.Owner, harm Harm, pods map[Number]Pod) {
	key := incidentKey{pod, harm.Symptom}
	open := j.last[key]
	if open == nil || minute.Sub(open.End) >= calmToEnd {
		if harm.Bad.Seconds == 0 {
			return
		}
		open = &openIncident{blame: map[neighbour]float32{}, Incident: Incident{
			Pod: pod, Symptom: harm.Symptom, Start: minute, Usual: harm.Usual, Causes: map[Cause]int{},
		}}
		if j.last == nil {
			j.last = map[incidentKey]*openIncident{}
		}
		j.last[key] = open
		j.all = append(j.all, open)
	}
	open.add(minute, harm, pods)
}

func (o *openIncident) add(minute time.Time, harm Harm, pods map[Number]Pod) {
	if harm.Bad.Seconds > 0 {
		o.End = minute.Add(time.Minute)
	}
	o.bad = o.bad.plus(harm.Bad)
	o.unlimited = o.unlimited.plus(harm.Unlimited)
	for cause, seconds := range harm.Causes {
		o.Causes[cause] += seconds
	}
	for number, score := range harm.Blame {
		if pod, known := pods[number]; known {
			o.blame[neighbour{pod.Owner, pod.Class == api.ClassBatch}] += score
		}
	}
	if harm.Limited.Seconds == 0 {
		return
	}
	// What was enforced replaces what was only observed before it.
	if o.Response == nil || o.Response.Observed && !harm.Observed {
		o.Response = &Response{Observed: harm.Observed}
		o.limited = Tally{}
	}
	if o.Response.Observed == harm.Observed {
		o.limited = o.limited.plus(harm.Limited)
		o.Response.Policies = union(o.Response.Policies, harm.By)
	}
}

func (j *joiner) incidents() (all []Incident) {
	for _, open := range j.all {
		all = append(all, open.finish())
	}
	return all
}

func (o *openIncident) finish() Incident {
	in := o.Incident
	in.Seconds = o.bad.Seconds
	in.Level = o.bad.mean()
	for _, cause := range Causes() {
		if in.Causes[cause] > in.Causes[in.Cause] {
			in.Cause = cause
		}
	}
	if in.Cause == Batch || in.Cause == OtherServices {
		in.Suspects = o.suspects(in.Cause == Batch)
	}
	if in.Response != nil {
		in.Response.Seconds = o.limited.Seconds
		in.Response.Level = o.limited.mean()
		in.Response.Before = cmp.Or(o.unlimited.mean(), in.Level)
		in.Response.Helped = !in.Response.Observed && in.Response.Level <= (in.Response.Before+in.Usual)/2
	}
	return in
}

func (o *openIncident) suspects(batch bool) (all []Suspect) {
	const leastShare api.Percent = 10
	maps.DeleteFunc(o.blame, func(n neighbour, _ float32) bool { return n.batch != batch })
	var total float32
	for _, score := range o.blame {
		total += score
	}
	for n, score := range o.blame {
		all = append(all, Suspect{n.Owner, round(api.Percent(100 * score / total))})
	}
	slices.SortFunc(all, func(a, b Suspect) int {
		return cmp.Or(cmp.Compare(b.Share, a.Share), cmp.Compare(a.Pod.UID, b.Pod.UID))
	})
	if minor := slices.IndexFunc(all, func(s Suspect) bool { return s.Share < leastShare }); minor >= 0 {
		all = all[:max(1, minor)]
	}
	return all
}
