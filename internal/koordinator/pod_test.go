package koordinator

import (
	"fmt"
	"maps"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/api"
)

func TestTranslate(t *testing.T) {
	const qos = "koordinator.sh/qosClass"
	for _, c := range []struct {
		labels, annotations, spec string
		class                     api.Class
		change                    func(*api.Settings)
		mistake                   string
	}{
		{class: api.ClassNone, spec: "priority: 5000"},
		{labels: qos + ": LSE", class: api.ClassExclusive},
		{labels: qos + ": LSR", class: api.ClassPinned},
		{labels: qos + ": LS", spec: "priorityClassName: koord-batch", class: api.ClassLatency},
		{labels: qos + ": be", class: api.ClassBatch},
		{labels: qos + ": LSX", class: api.ClassNone, mistake: `"LSX" is not one of`},
		{annotations: "alibabacloud.com/qosClass: BE", class: api.ClassBatch},
		{labels: qos + ": BE, headroom.dev/qos: latency", class: api.ClassLatency},
		{labels: qos + ": BE", annotations: "headroom.dev/qos: ' None '", class: api.ClassNone},
		{spec: "priorityClassName: koord-free", class: api.ClassBatch},
		{
			labels: "koordinator.sh/priority-class: koord-prod",
			spec:   "priorityClassName: koord-batch",
			class:  api.ClassLatency,
		},
		// It is left to become batch work by what it borrows.
		{
			spec: "priorityClassName: koord-prod, " +
				"containers: [{resources: {requests: {kubernetes.io/batch-cpu: 1k}}}]",
			class: api.ClassNone,
		},
		{
			annotations: "cpuset-scheduler: 'true', cpu-policy: static-burst",
			class:       api.ClassPinned,
			change:      func(s *api.Settings) { s.CPU.Pinning.WholeL3 = true },
		},
		{
			labels: qos + ": LSR", class: api.ClassPinned, change: func(s *api.Settings) {
				s.CPU.Pinning.Threads = api.ThreadsSpread
				s.CPU.Pinning.SingleNUMANode = true
			},
			annotations: `scheduling.koordinator.sh/resource-spec: '{"preferredCPUBindPolicy": "SpreadByPCPUs"}', ` +
				`scheduling.koordinator.sh/numa-topology-spec: '{"numaTopologyPolicy": "SingleNUMANode"}'`,
		},
		{
			annotations: `koordinator.sh/cpuBurst: '{"policy": "auto", "cpuBurstPercent": 1000, ` +
				`"cfsQuotaBurstPercent": 5000, "cfsQuotaBurstPeriodSeconds": 10}'`,
			class: api.ClassLatency,
			change: func(s *api.Settings) {
				s.CPU.Burst.KernelBurst = true
				s.CPU.Burst.CeilingPercent = 1000
				s.CPU.Burst.Credit = 90e9
			},
		},
		{
			annotations: `koordinator.sh/cpuBurst: '{"policy": "none"}'`,
			class:       api.ClassNone,
			change:      func(s *api.Settings) { s.CPU.Burst.Enabled = false },
		},
		{
			annotations: `koordinator.sh/cpuBurst: '{"policy": "none"}', headroom.dev/cpu-burst: "on"`,
			class:       api.ClassNone,
		},
		{
			annotations: `koordinator.sh/cpuBurst: auto`,
			class:       api.ClassNone,
			mistake:     "koordinator.sh/cpuBurst is ignored",
		},
		{
			annotations: `koordinator.sh/cpuBurst: '{}` + strings.Repeat(" ", 16<<10) + `'`,
			class:       api.ClassNone,
			mistake:     "the most is 16 KiB",
		},
		{
			annotations: `koordinator.sh/memoryQOS: '{"policy": "auto", ` +
				`"minLimitPercent": 100, "throttlingPercent": 0}'`,
			class: api.ClassLatency,
			change: func(s *api.Settings) {
				s.Memory.QoS.MinPercent = 100
				s.Memory.QoS.HighPercent = 100
			},
		},
		{annotations: `koordinator.sh/eviction-policy: '["BECPUEvict", "BEMemoryEvict"]'`, class: api.ClassNone},
		{
			annotations: `koordinator.sh/eviction-policy: '[]'`,
			class:       api.ClassNone,
			change:      func(s *api.Settings) { s.Eviction.Enabled = false },
		},
		{
			annotations: `koordinator.sh/eviction-policy: nonsense`,
			class:       api.ClassNone,
			change:      func(s *api.Settings) { s.Eviction.Enabled = false },
		},
	} {
		pod := new(corev1.Pod)
		text := fmt.Sprintf("{metadata: {labels: {%s}, annotations: {%s}}, spec: {%s}}",
			c.labels, c.annotations, c.spec)
		if err := yaml.UnmarshalStrict([]byte(text), pod); err != nil {
			t.Fatal(err)
		}
		given := maps.Clone(pod.Annotations)
		meta, mistake := Translate(pod)
		class, classErr := api.ClassOf(&meta, nil)
		overrides, err := api.Overrides{}.Update(meta.Annotations)
		want := api.DefaultSettings()
		if c.change != nil {
			c.change(&want)
		}
		// On a node that allows just what it asks for, it gets that. On a default node, it does or is told.
		asksExactly := overrides.Apply(want) == want && len(overrides.Capped(want)) == 0
		hasEffect := overrides.Apply(api.DefaultSettings()) == want || len(overrides.Capped(api.DefaultSettings())) > 0
		if class != c.class || classErr != nil || err != nil || !asksExactly || !hasEffect ||
			!maps.Equal(given, pod.Annotations) ||
			(mistake == nil) != (c.mistake == "") || !strings.Contains(fmt.Sprint(mistake), c.mistake) {
			t.Errorf("%.200s gave %.300v: %v, %v, %v", text, fmt.Sprint(meta.Annotations), mistake, classErr, err)
		}
	}
}
