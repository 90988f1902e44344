package load

import (
	"context"
	"math"

	corev1 "k8s.io/api/core/v1"
	fwk "k8s.io/kube-scheduler/framework"

	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// A node's merit is its headroom, or with typeAware the result of shape.rate. resolution scales it to an integer.
	// In whole percent, a small pod would not change a large node's score.
	resolution = 1e6
	// minRange is the smallest difference in merit that is stretched over the whole score range. Without it, noise
	// between equal nodes would outweigh the spreading of replicas.
	minRange = 0.15 * resolution
	// unmatched is added to the score of a node that is not of the pod's type, to put it far below any merit.
	unmatched int64 = -1000 * resolution
)

// Share is a fraction of a node for each resource: 1 is all of it.
type Share struct{ CPU, Memory float64 }

// ShareOf divides an amount by the whole.
func ShareOf(a, whole workload.Amount) Share {
	return Share{float64(a.CPU / whole.CPU), float64(a.Memory) / float64(whole.Memory)}
}

// Score returns the node's merit times resolution. NormalizeScore maps that to the scheduler's range.
func (p *Plugin) Score(_ context.Context, state fwk.CycleState, _ *corev1.Pod, info fwk.NodeInfo) (int64, *fwk.Status) {
	c, status := cycleOf(state)
	if status != nil {
		return 0, status
	}
	n := p.loadCache.get(info)
	merit := p.args.Weights.headroom(ShareOf(n.load(c.batch).Plus(c.need), n.allocatable))
	matched := true
	if c.shape != nil {
		merit, matched = c.shape.rate(n, merit)
	}
	if !n.fresh {
		merit = min(merit, merit/2)
	}
	score := int64(max(merit, -100) * resolution)
	if !matched {
		score += unmatched
	}
	return score, nil
}

// headroom is 1 minus the weighted root mean square of the shares, so that an idle resource does not hide a full one.
func (w weights) headroom(s Share) float64 {
	return 1 - math.Sqrt((float64(w.CPU)*s.CPU*s.CPU+float64(w.Memory)*s.Memory*s.Memory)/float64(w.CPU+w.Memory))
}

// ScoreExtensions implements fwk.ScorePlugin.
func (p *Plugin) ScoreExtensions() fwk.ScoreExtensions { return p }

// NormalizeScore gives the best node, and no other, the top score. If only some
// nodes are of the pod's type, they share the upper half and the rest get nothing.
func (*Plugin) NormalizeScore(
	_ context.Context, _ fwk.CycleState, _ *corev1.Pod, scores fwk.NodeScoreList,
) *fwk.Status {
	best := int64(math.MinInt64)
	for _, s := range scores {
		best = max(best, s.Score)
	}
	outside := func(score int64) bool { return score-best < unmatched/2 }
	worst := best
	points := fwk.MaxScore
	for _, s := range scores {
		if outside(s.Score) {
			points = fwk.MaxScore / 2
		} else {
			worst = min(worst, s.Score)
		}
	}
	span := max(best-worst, minRange)
	for i, s := range scores {
		scores[i].Score = 0
		if !outside(s.Score) {
			scores[i].Score = fwk.MaxScore - ((best-s.Score)*points+span-1)/span
		}
	}
	return nil
}
