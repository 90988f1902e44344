package hotspot

import (
	"errors"
	"fmt"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/scheduler/load"
)

type args struct {
	metav1.TypeMeta `json:",inline"`
	load.Signal     `json:",inline"`
	// A node is hot above any of Thresholds. A destination must stay under all of Targets.
	Thresholds load.Thresholds `json:"thresholds"`
	Targets    load.Thresholds `json:"targets"`
	// These limit the evictions in one cycle.
	MaxPerNode     int             `json:"maxPerNode"`
	MaxPerWorkload int             `json:"maxPerWorkload"`
	MaxPerCycle    int             `json:"maxPerCycle"`
	Cooldown       metav1.Duration `json:"cooldown"`
}

// defaultArgs returns the defaults. The descheduler copies them, and decodes a policy's arguments over the copy.
func defaultArgs() *args {
	return &args{
		Signal:     load.DefaultSignal("p50"),
		Thresholds: load.Thresholds{CPU: new(api.Percent(80)), Memory: new(api.Percent(90))},
		Targets:    load.Thresholds{CPU: new(api.Percent(65)), Memory: new(api.Percent(80))},
		MaxPerNode: 2, MaxPerWorkload: 1, MaxPerCycle: 10, Cooldown: metav1.Duration{Duration: 6 * time.Hour},
	}
}

// DeepCopyObject implements runtime.Object.
func (a *args) DeepCopyObject() runtime.Object {
	clone := *a
	pointers := []**api.Percent{
		&clone.Thresholds.CPU, &clone.Thresholds.Memory, &clone.Targets.CPU, &clone.Targets.Memory,
	}
	for _, p := range pointers {
		if *p != nil {
			*p = new(**p)
		}
	}
	return &clone
}

func (a *args) validate() error {
	below := func(resource string, target, threshold *api.Percent) error {
		if threshold != nil && (target == nil || *target >= *threshold) {
			return fmt.Errorf("targets.%s must be set below thresholds.%[1]s, which is %g, "+
				"or a moved pod could make its new node hot", resource, float64(*threshold))
		}
		return nil
	}
	positive := func(key string, n int) error {
		if n < 1 {
			return fmt.Errorf("%s: %d is under 1", key, n)
		}
		return nil
	}
	errs := []error{
		a.Validate(),
		a.Thresholds.Validate("thresholds"),
		a.Targets.Validate("targets"),
		below("cpu", a.Targets.CPU, a.Thresholds.CPU),
		below("memory", a.Targets.Memory, a.Thresholds.Memory),
		positive("maxPerNode", a.MaxPerNode),
		positive("maxPerWorkload", a.MaxPerWorkload),
		positive("maxPerCycle", a.MaxPerCycle),
	}
	if a.Cooldown.Duration < time.Minute {
		errs = append(errs, fmt.Errorf("cooldown: %v is under a minute", a.Cooldown.Duration))
	}
	if err := errors.Join(errs...); err != nil {
		return fmt.Errorf("the args of %s: %w", Name, err)
	}
	return nil
}
