package api

import (
	"fmt"
	"strings"
	"testing"
)

func TestLatencyTargetsAsPeopleWriteThem(t *testing.T) {
	const usual = "p99 under 50ms rpc_seconds 1s 8080 /metrics"
	for text, want := range map[string]string{
		`{metric: rpc_seconds, port: 8080, target: 50ms}`:                                       usual,
		`{"metric": "rpc_seconds_bucket", "port": "8080", "target": "0.05s"}`:                   usual,
		"metric: rpc_seconds\r\nport: 8080\r\npercentile: P99\r\ntarget: 50ms\r\npath: metrics": usual,

		`{metric: rpc_ms, port: http, percentile: 99.9%, target: 1s}`: "p99.9 under 1s rpc_ms 1ms http",

		`50ms`:                                  "expected keys",
		`{metric: a, port: 1}`:                  "needs a port and a target",
		`{port: 6379, target: 1ms}`:             "p99 under 1ms  1s 6379",
		`{port: 1, target: 1s, labels: {a: b}}`: "are for a metric",
		`{metric: a, port: 1, target: 1s, unit: nanoseconds}`:           "a 1ns 1",
		`{metric: a, port: 1, target: 1s, labels: {uri: /cart/{id}}}`:   "needs quotes, as in '/cart/{id}'",
		`{metric: a, port: 1, target: 1s, labels: {uri: '/cart/{id}'}}`: "p99 under 1s",
		`{metric: a, port: 1, target: 50}`:                              "is not a duration",
		`{metric: a, port: 1, targt: 1s}`:                               "target",
		`{metric: a, port: 70000, target: 1s}`:                          "neither a number from 1 to 65535",
		`{metric: a, port: "example.com:80", target: 1s}`:               "neither a number from 1 to 65535",
		`{metric: a, port: 1, target: 1s, percentile: 0.99}`:            "from 50 to 99.99",
		`{metric: 'a{b="c"}', port: 1, target: 1s}`:                     "with labels",
		`{metric: a, port: 1, target: 1s, path: "@example/"}`:           "is not a path",
	} {
		o, err := (Overrides{}).Update(map[string]string{LatencyTargetKey: text})
		got := fmt.Sprint(err)
		if target := o.LatencyTarget; target != nil {
			got = fmt.Sprintf("%v %s %v %s %s", target, target.Metric, target.Unit, target.Port, target.Path)
		}
		if !strings.Contains(got, want) {
			t.Errorf("%s gives %q, not %q", text, got, want)
		}
	}
}
