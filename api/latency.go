package api

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"time"

	"k8s.io/apimachinery/pkg/util/validation"
)

// LatencyTargetKey is the annotation with which a service states a target for its latency.
const LatencyTargetKey = Group + "/latency-target"

// LatencyTarget is what a pod asks for with LatencyTargetKey.
type LatencyTarget struct {
	// Metric is a Prometheus histogram's name, without "_bucket". Only its series that have all of Labels count.
	// If it is empty, the latency is the one that the agent measures at Port.
	Metric string
	Labels map[string]string
	// Unit is what the histogram's bounds count.
	Unit time.Duration
	// Port is a number, or the name of a container's port.
	Port, Path string

	// Percentile of the requests are to take no longer than Target.
	Percentile Percent
	Target     time.Duration
}

// LatencyTargetSettings is the latencyTarget block.
type LatencyTargetSettings struct {
	Enabled bool
}

// String is as in "p99 under 50ms".
func (t *LatencyTarget) String() string {
	return fmt.Sprintf("p%g under %v", float64(t.Percentile), t.Target)
}

func parseLatencyTarget(annotation string) (*LatencyTarget, error) {
	t := &LatencyTarget{Path: "/metrics", Percentile: 99}
	var unit string
	keys := []key{
		{"metric", text(&t.Metric)},
		{"labels", entries(t.readLabel)},
		{"unit", word(&unit, "seconds", "milliseconds", "microseconds", "nanoseconds")},
		{"port", text(&t.Port)},
		{"path", text(&t.Path)},
		{"percentile", percentile(&t.Percentile)},
		{"target", duration(&t.Target, 10*time.Microsecond, time.Minute)},
	}
	if _, err := parseOverride(annotation, keys); err != nil {
		return nil, explainBraces(annotation, err)
	}
	if t.Metric == "" && (unit != "" || len(t.Labels) > 0 || t.Path != "/metrics") {
		return nil, errors.New("labels, unit and path are for a metric; name one, or leave them out")
	}
	t.Metric = strings.TrimSuffix(strings.TrimSpace(t.Metric), "_bucket")
	t.Port = strings.TrimSpace(t.Port)
	t.Path = "/" + strings.TrimPrefix(strings.TrimSpace(t.Path), "/")
	t.Unit = unitOf(cmp.Or(unit, t.Metric))
	return t, t.validate()
}

// explainBraces replaces the parser's error for a route such as /cart/{id}, whose braces YAML takes for its own.
func explainBraces(annotation string, err error) error {
	route := regexp.MustCompile(`: +([^\s"'{},:]+\{\w+\}[^\s{},]*)`).FindStringSubmatch(annotation)
	if route == nil || !strings.HasPrefix(err.Error(), "yaml:") {
		return err
	}
	return fmt.Errorf("a value with braces needs quotes, as in '%.64s'", route[1])
}

func (t *LatencyTarget) readLabel(name string, v value) error {
	var label string
	if t.Labels == nil {
		t.Labels = map[string]string{}
	}
	err := text(&label)(v)
	t.Labels[name] = label
	return err
}

// unitOf reads a unit's name, or the end of a metric's. Prometheus's convention is seconds.
func unitOf(name string) time.Duration {
	switch name[strings.LastIndex(name, "_")+1:] {
	case "milliseconds", "ms":
		return time.Millisecond
	case "microseconds", "us":
		return time.Microsecond
	case "nanoseconds", "ns":
		return time.Nanosecond
	}
	return time.Second
}

func (t *LatencyTarget) validate() error {
	number, notNumber := strconv.Atoi(t.Port)
	isPort := notNumber == nil && len(validation.IsValidPortNum(number)) == 0
	switch {
	case t.Port == "" || t.Target == 0:
		return errors.New("it needs a port and a target, as in {port: 8080, target: 50ms}")
	case t.Metric != "" && !regexp.MustCompile(`^[a-zA-Z_:][a-zA-Z0-9_:]{0,199}$`).MatchString(t.Metric):
		return fmt.Errorf("metric: %.64q is not a metric's name; choose among its series with labels", t.Metric)
	case !isPort && len(validation.IsValidPortName(t.Port)) > 0:
		return fmt.Errorf("port: %.64q is neither a number from 1 to 65535 nor a port's name", t.Port)
	case !regexp.MustCompile(`^[\w./~?=&-]{1,200}$`).MatchString(t.Path):
		return fmt.Errorf("path: %.64q is not a path such as /metrics", t.Path)
	}
	return nil
}

// percentile takes 99, p99 and 99%. It refuses 0.99, which is under its range.
func percentile(into *Percent) reader {
	read := percentIn(into, 50, 99.99)
	return func(v value) error {
		plain := *v.Node
		plain.Value = strings.TrimLeft(strings.TrimSpace(plain.Value), "pP")
		v.Node = &plain
		return read(v)
	}
}
