package enforce

import (
	"maps"
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// observation is a setting that observe mode has left unwritten.
type observation struct {
	policy api.FeatureName
	value  plan.Value
	text   string
}

// observe records each setting that would change its knob, once for each value.
func (t *tick) observe(wanted map[key]*plan.Setting) {
	observed := make(map[key]observation, len(wanted))
	for k, o := range t.observed {
		if slices.Contains(t.plan.KeepPrevious, o.policy) || slices.Contains(t.plan.NotRunThisTick, o.policy) {
			observed[k] = o
		}
	}
	for _, k := range slices.SortedFunc(maps.Keys(wanted), compareKeys) {
		if o, ok := t.observeOne(k, wanted[k]); ok {
			observed[k] = o
		}
	}
	t.observed = observed
}

// observeOne reports false if the knob cannot be read.
func (t *tick) observeOne(k key, setting *plan.Setting) (observation, bool) {
	before, again := t.observed[k]
	if again && before.value == setting.Value {
		return observation{setting.Policy, before.value, before.text}, true
	}
	control := t.control(k.knob)
	if control == nil {
		return observation{}, false
	}
	e := newEntry(k, control)
	defer e.reader.Close()
	e.setting = *setting
	current, err := e.read()
	if err != nil {
		return observation{}, false
	}
	text := control.Encode(k.cgroup, setting.Value, current)
	switch {
	case !e.goesFurther(text, current):
	case !again:
		t.records = append(t.records, e.record(t.plan.Time, plan.ActionObserve, current, text))
	case text != before.text:
		t.records = append(t.records, e.record(t.plan.Time, plan.ActionObserveAdjust, current, text))
	}
	return observation{setting.Policy, setting.Value, text}, true
}
