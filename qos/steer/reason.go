package steer

import (
	"slices"
	"strings"

	"github.com/headroom-dev/headroom/internal/plan"
	"github.com/headroom-dev/headroom/metrics/harm"
)

// describe says who suffered, by how much, and what was tried.
func (c *Controller) describe(s *search, action string) plan.Reason {
	victim := s.victim
	parts := []string{map[harm.Symptom]string{
		harm.CPUWait:      "a protected pod waited for a CPU",
		harm.DiskStall:    "a service stalled on a disk",
		harm.NetworkDelay: "a service's packets were delayed",
		harm.SlowRequests: "a service's requests were slow",
		harm.TargetMissed: "a service was about to miss its latency target",
	}[victim.Symptom]}
	var unhelpful []string
	for key, other := range c.searches {
		if key.victim == victim && other != s && other.finding == harm.NoHelp {
			unhelpful = append(unhelpful, other.lever.Name)
		}
	}
	slices.Sort(unhelpful)
	if len(unhelpful) > 0 {
		parts = append(parts, strings.Join(unhelpful, " and ")+" did not help")
	}
	return plan.Reason{
		Rule: strings.Join(append(parts, action), "; "), Pod: s.pod,
		Measured: describeExcess(victim.Symptom, s.bad.excess), Threshold: victim.Symptom.Format(s.tolerance()),
	}
}

func describeExcess(symptom harm.Symptom, excess harm.Level) string {
	if symptom.HasUsual() {
		return symptom.Describe(excess) + " above its usual level"
	}
	return symptom.Describe(excess)
}

func describeRelief(symptom harm.Symptom, before, after reading) string {
	if after.weight == 0 {
		return describeExcess(symptom, before.excess)
	}
	return describeExcess(symptom, before.excess) + ", and then " + symptom.Format(after.excess)
}

// Unhelpful reports whether a lever has been tried without effect, and waits for its next try.
func (c *Controller) Unhelpful(id LeverID) bool {
	for key, s := range c.searches {
		if key.lever == id && s.finding == harm.NoHelp {
			return true
		}
	}
	return false
}

// Findings says what the experiments have shown. That a switch did not help says nothing of batch work.
func (c *Controller) Findings() harm.Findings {
	findings := harm.Findings{}
	for _, s := range c.searches {
		if !s.lever.Switch {
			findings[s.victim] = max(findings[s.victim], s.finding)
		}
	}
	for _, s := range c.searches {
		if s.kept > 0 && (!s.lever.Switch || findings[s.victim] == harm.Untried) {
			findings[s.victim] = harm.Helped
		}
	}
	if c.try != nil && findings[c.try.lead.victim] != harm.Helped {
		findings[c.try.lead.victim] = harm.Trying
	}
	return findings
}
