package reports

import (
	"time"

	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/api"
)

// Usage is the part of a NodeMetric that the Ledgers need.
type Usage struct {
	Made     time.Time
	Counters map[string]api.UsageCounter
}

// Usages is the source of those.
func Usages(config *rest.Config) (*Source[Usage], error) {
	return newSource(config, "nodemetrics", new(api.NodeMetric), func(report *api.NodeMetric) *Usage {
		return &Usage{report.Status.UpdateTime.Time, report.Status.Usage}
	})
}
