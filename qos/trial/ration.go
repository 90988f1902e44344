package trial

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Each second for which a namespace's trials hold other namespaces' pods adds perSecond to its cooldown, and no trial
// starts while more than mostCooldown is left. So they get ten minutes at once, and then a quarter of the time.
const perSecond, mostCooldown = 4 * time.Second, 30 * time.Minute

// cooldowns holds the time at which each namespace's ends.
type cooldowns map[string]time.Time

// charge is called for each second of a trial.
func (c cooldowns) charge(in *policy.Input, namespace string) {
	maps.DeleteFunc(c, func(_ string, at time.Time) bool { return at.Before(in.Time) })
	if holdsOthers(in, namespace) {
		left := max(0, c[namespace].Sub(in.Time))
		c[namespace] = in.Time.Add(left + perSecond)
	}
}

// check says why a namespace may not start a trial yet.
func (c cooldowns) check(in *policy.Input, namespace string) error {
	left := c[namespace].Sub(in.Time)
	if left <= mostCooldown || !holdsOthers(in, namespace) {
		return nil
	}
	return fmt.Errorf("this namespace's trials have held others' batch work down for their share of the time; "+
		"try again in %v", (left - mostCooldown).Round(time.Second))
}

func holdsOthers(in *policy.Input, namespace string) bool {
	return slices.ContainsFunc(in.BatchPods(), func(pod *metrics.PodSample) bool {
		return pod.Owner.Namespace != namespace
	})
}
