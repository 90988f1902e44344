package health

import (
	"cmp"
	"maps"
	"slices"
	"time"

	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// Incident is a stretch of minutes in which a pod had one symptom, from one cause. A new culprit starts a new one.
type Incident struct {
	Pod     workload.Owner `json:"pod"`
	Symptom harm.Symptom   `json:"symptom"`
	// Start and End enclose the minutes that have bad seconds.
	Start   time.Time `json:"start"`
	End     time.Time `json:"end"`
	Seconds int       `json:"badSeconds"`
	// Level is the mean of the bad seconds, and Usual is the pod's level before them.
	Level harm.Level `json:"level"`
	Usual harm.Level `json:"usual"`
	// Cause is the one that most of the bad seconds were blamed on, and Causes has the seconds of each.
	Cause  harm.Cause         `json:"cause"`
	Causes map[harm.Cause]int `json:"causes"`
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
	Seconds int        `json:"seconds"`
	Level   harm.Level `json:"level"`
	// Before is its mean over the bad seconds with no limit.
	Before harm.Level `json:"before"`
	// Helped is set if Level is at least half of the way back from that to the usual level.
	Helped bool `json:"helped"`
}

// joiner joins the harms of consecutive minutes into incidents.
type joiner struct {
	all  []*openIncident
	last map[incidentKey]*openIncident
	// Minutes before from are left out of the incidents, except that they fix the usual level.
	from time.Time
}

type incidentKey struct {
	pod     workload.Owner
	symptom harm.Symptom
	cause   harm.Cause
}

type openIncident struct {
	Incident
	bad, unlimited, limited Tally
	blame                   map[neighbour]float32
	// blamed and calmFrom cover the minutes that are left out too.
	blamed   sets.Set[workload.Owner]
	calmFrom time.Time
}

type neighbour struct {
	workload.Owner
	batch bool
}

func (j *joiner) add(minute time.Time, pod workload.Owner, h Harm, pods map[Number]Pod) {
	key := incidentKey{pod, h.Symptom, h.cause()}
	open := j.last[key]
	if open == nil || minute.Sub(open.calmFrom) >= calmToEnd || open.isNewCulprit(h, pods) {
		if h.Bad.Seconds == 0 {
			return
		}
		open = &openIncident{
			Incident: Incident{Pod: pod, Symptom: h.Symptom, Usual: h.Usual, Causes: map[harm.Cause]int{}},
			blame:    map[neighbour]float32{}, blamed: sets.New[workload.Owner](),
		}
		if j.last == nil {
			j.last = map[incidentKey]*openIncident{}
		}
		j.last[key] = open
		j.all = append(j.all, open)
	}
	if h.Bad.Seconds > 0 {
		open.calmFrom = minute.Add(time.Minute)
	}
	for number := range h.Blame {
		open.blamed.Insert(pods[number].Owner)
	}
	if !minute.Before(j.from) {
		open.add(minute, h, pods)
	}
}

// usual is that of the incident to which a harm has just been added.
func (j *joiner) usual(pod workload.Owner, h Harm) harm.Level {
	if open := j.last[incidentKey{pod, h.Symptom, h.cause()}]; open != nil {
		return open.Usual
	}
	return h.Usual
}

// isNewCulprit reports whether the neighbour most to blame in a minute has had no part in the incident.
func (o *openIncident) isNewCulprit(h Harm, pods map[Number]Pod) bool {
	ranked := byScore(h.Blame)
	return len(ranked) > 0 && !o.blamed.Has(pods[ranked[0]].Owner)
}

func (o *openIncident) add(minute time.Time, h Harm, pods map[Number]Pod) {
	if h.Bad.Seconds > 0 {
		o.Start = cmp.Or(o.Start, minute)
		o.End = minute.Add(time.Minute)
	}
	o.bad = o.bad.plus(h.Bad)
	o.unlimited = o.unlimited.plus(h.Unlimited)
	for cause, seconds := range h.Causes {
		o.Causes[cause] += seconds
	}
	for number, score := range h.Blame {
		if pod, known := pods[number]; known {
			o.blame[neighbour{pod.Owner, pod.Class == api.ClassBatch}] += score
		}
	}
	if h.Limited.Seconds == 0 {
		return
	}
	// What was enforced replaces what was only observed before it.
	if o.Response == nil || o.Response.Observed && !h.Observed {
		o.Response = &Response{Observed: h.Observed}
		o.limited = Tally{}
	}
	if o.Response.Observed == h.Observed {
		o.limited = o.limited.plus(h.Limited)
		o.Response.Policies = union(o.Response.Policies, h.By)
	}
}

func (j *joiner) incidents() (all []Incident) {
	for _, open := range j.all {
		if open.bad.Seconds > 0 {
			all = append(all, open.finish())
		}
	}
	return all
}

func (o *openIncident) finish() Incident {
	in := o.Incident
	in.Seconds = o.bad.Seconds
	in.Level = o.bad.mean()
	in.Cause = (&Harm{Causes: in.Causes}).cause()
	if in.Cause == harm.Batch || in.Cause == harm.OtherServices {
		in.Suspects = o.suspects(in.Cause == harm.Batch)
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
