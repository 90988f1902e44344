package load

import (
	"errors"
	"fmt"
	"slices"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/reports"
	"github.com/headroom-dev/headroom/internal/workload"
)

// Signal selects the statistic of a report that counts as a node's load, and how long a report stays fresh.
type Signal struct {
	Statistic    reports.Statistic `json:"statistic"`
	Window       metav1.Duration   `json:"window"`
	MaxReportAge metav1.Duration   `json:"maxReportAge"`
}

// minReportAge is just over the longest that a running agent goes without reporting.
const minReportAge = 70 * time.Second

// DefaultSignal returns the given statistic over the last five minutes.
func DefaultSignal(statistic reports.Statistic) Signal {
	return Signal{statistic, metav1.Duration{Duration: 5 * time.Minute}, metav1.Duration{Duration: 3 * time.Minute}}
}

// Validate returns an error for every invalid key.
func (s Signal) Validate() error {
	var errs []error
	if !slices.Contains(reports.Statistics(), s.Statistic) {
		errs = append(errs, fmt.Errorf("statistic: %q is not one of avg, p50, p90, p95, p99", s.Statistic))
	}
	if !slices.Contains(reports.Spans(), s.Window.Duration) {
		errs = append(errs, fmt.Errorf("window: %v is not one of 5m, 30m, 24h", s.Window.Duration))
	}
	if s.MaxReportAge.Duration < minReportAge {
		err := fmt.Errorf("maxReportAge: %v is under %v, and a quiet node reports only once a minute",
			s.MaxReportAge.Duration, minReportAge)
		errs = append(errs, err)
	}
	return errors.Join(errs...)
}

func (s Signal) String() string {
	if hours := s.Window.Hours(); hours >= 1 {
		return fmt.Sprintf("%s over %.0fh", s.Statistic, hours)
	}
	return fmt.Sprintf("%s over %.0fm", s.Statistic, s.Window.Minutes())
}

// Thresholds are percentages of a node's allocatable resources. A nil threshold is disabled.
type Thresholds struct {
	CPU    *api.Percent `json:"cpu"`
	Memory *api.Percent `json:"memory"`
}

// Validate returns an error for every threshold that is out of range. key is the prefix for the messages.
func (t Thresholds) Validate(key string) error {
	check := func(resource string, p *api.Percent) error {
		if p != nil && (*p < 0 || *p > 100) {
			return fmt.Errorf("%s.%s: %g is not between 0 and 100", key, resource, float64(*p))
		}
		return nil
	}
	return errors.Join(check("cpu", t.CPU), check("memory", t.Memory))
}

// Excess returns how far a load is above each threshold, or zero where it is not above.
func (t Thresholds) Excess(load, allocatable workload.Amount) (excess workload.Amount) {
	if t.CPU != nil {
		excess.CPU = max(0, load.CPU-t.CPU.Of(allocatable.CPU))
	}
	if t.Memory != nil {
		excess.Memory = max(0, load.Memory-t.Memory.OfBytes(allocatable.Memory))
	}
	return excess
}

type args struct {
	// TypeMeta is accepted, since the in-tree plugins' arguments may have one.
	metav1.TypeMeta `json:",inline"`
	Signal          `json:",inline"`
	Thresholds      Thresholds `json:"thresholds"`
	// ThresholdWait is the age from which a pod is placed whatever the thresholds. Zero is never.
	ThresholdWait metav1.Duration `json:"thresholdWait"`
	Weights       weights         `json:"weights"`
	OnStale       onStale         `json:"onStale"`
	TypeAware     bool            `json:"typeAware"`
}

type weights struct {
	CPU    int `json:"cpu"`
	Memory int `json:"memory"`
}

// onStale says how a node with no fresh report is treated.
type onStale string

const (
	avoidStale  onStale = "avoid"
	rejectStale onStale = "reject"
)

func parseArgs(object runtime.Object) (args, error) {
	a := args{Signal: DefaultSignal("avg"), Weights: weights{1, 1}, OnStale: avoidStale}
	if given, ok := object.(*runtime.Unknown); ok {
		if err := yaml.UnmarshalStrict(given.Raw, &a); err != nil {
			return a, err
		}
	}
	weight := func(resource string, w int) error {
		if w < 1 || w > 100 {
			return fmt.Errorf("weights.%s: %d is not between 1 and 100", resource, w)
		}
		return nil
	}
	err := errors.Join(
		a.Validate(), a.Thresholds.Validate("thresholds"),
		weight("cpu", a.Weights.CPU), weight("memory", a.Weights.Memory),
	)
	if a.ThresholdWait.Duration < 0 {
		err = errors.Join(err, fmt.Errorf("thresholdWait: %v is below zero", a.ThresholdWait.Duration))
	}
	if a.OnStale != avoidStale && a.OnStale != rejectStale {
		err = errors.Join(err, fmt.Errorf("onStale: %q is not one of avoid, reject", a.OnStale))
	}
	return a, err
}
