package decisions

import (
	"slices"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/plan"
)

// For returns what someone with rights in only one namespace may read of an answer.
func (a Answer) For(namespace string) Answer {
	a.Entries = entriesFor(namespace, a.Entries)
	a.InForce = entriesFor(namespace, a.InForce)
	return a
}

func entriesFor(namespace string, all []Entry) (own []Entry) {
	for _, e := range all {
		if e.Owner.Namespace != namespace {
			continue
		}
		e.Reason = e.Reason.For(namespace)
		if e.ruleMayNameOthers() {
			e.Reason = plan.Reason{Rule: "an older agent recorded this, so only an operator may read why"}
		}
		own = append(own, e)
	}
	return own
}

// ruleMayNameOthers reports an entry of version 1, in which these policies wrote of other pods in the rule itself.
func (e Entry) ruleMayNameOthers() bool {
	policies := []api.FeatureName{
		api.FeatureCPUSuppress, api.FeatureDiskQoS, api.FeatureNetworkQoS, api.FeatureTrial, api.FeatureCPUPinning,
	}
	return e.Version < 2 && slices.Contains(policies, e.Policy)
}
