package trial

import (
	"fmt"
	"maps"
	"slices"
	"time"

	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/qos/policy"
)

// Each second for which a namespace's trials hold other namespaces' pods takes secondCosts to pay off, and no trial
// starts while more than mostOwed is left. So they get ten minutes at once, and then a quarter of the time.
const secondCosts, mostOwed = 4 * time.Second, 30 * time.Minute

// paidOffAt is, for each namespace, when it will have paid for its trials.
type paidOffAt map[string]time.Time

// charge is called for each second of a trial.
func (p paidOffAt) charge(in *policy.Input, namespace string) {
	maps.DeleteFunc(p, func(_ string, at time.Time) bool { return at.Before(in.Time) })
	if holdsOthers(in, namespace) {
		owed := max(0, p[namespace].Sub(in.Time))
		p[namespace] = in.Time.Add(owed + secondCosts)
	}
}

// check says why a namespace may not start a trial yet.
func (p paidOffAt) check(in *policy.Input, namespace string) error {
	owed := p[namespace].Sub(in.Time)
	if owed <= mostOwed || !holdsOthers(in, namespace) {
		return nil
	}
	return fmt.Errorf("this namespace's trials have held others' batch work down for their share of the time; "+
		"try again in %v", (owed - mostOwed).Round(time.Second))
}

func holdsOthers(in *policy.Input, namespace string) bool {
	return slices.ContainsFunc(in.BatchPods(), func(pod *metrics.PodSample) bool {
		return pod.Owner.Namespace != namespace
	})
}
