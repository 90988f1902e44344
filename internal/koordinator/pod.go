// Package koordinator translates what was written for Koordinator, or for Alibaba's ACK, into Headroom's names. No
// other package knows their names. docs/rollout/koordinator.md has the tables.
package koordinator

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
	"strconv"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/api"
)

const (
	maxAnnotationBytes = 16 << 10
	qosClassLabel      = "koordinator.sh/qosClass"
	ackQoSClassKey     = "alibabacloud.com/qosClass"
	evictionPolicyKey  = "koordinator.sh/eviction-policy"
	memoryQoSKey       = "koordinator.sh/memoryQOS"
	ackMemoryQoSKey    = "alibabacloud.com/memoryQOS"
)

// BatchClasses maps each key that names a class to its name for batch work.
func BatchClasses() map[string]string {
	return map[string]string{qosClassLabel: "BE", ackQoSClassKey: "BE"}
}

// EvictionAndMemoryKeys lists the annotations that stand for api.EvictionKey or api.MemoryQoSKey.
func EvictionAndMemoryKeys() []string {
	return []string{evictionPolicyKey, memoryQoSKey, ackMemoryQoSKey}
}

// Translate returns a pod's metadata with Headroom's equivalents of Koordinator's keys added. Headroom keys that the
// pod already has win. The result is usable even with an error, which is meant for the pod's owner.
func Translate(pod *corev1.Pod) (metav1.ObjectMeta, error) {
	t := translation{pod: pod, meta: pod.ObjectMeta}
	t.burst()
	t.memory()
	t.pinning()
	t.eviction()
	t.class()
	return t.meta, errors.Join(t.mistakes...)
}

// NeverMove reports whether a pod has opted out of Koordinator's descheduler.
func NeverMove(pod *corev1.Pod) bool {
	_, ours := pod.Annotations[api.EvictionKey]
	return !ours && pod.Annotations["scheduling.koordinator.sh/eviction-cost"] == strconv.Itoa(math.MaxInt32)
}

func qosClass(pod *corev1.Pod) string {
	return cmp.Or(pod.Labels[qosClassLabel], pod.Annotations[ackQoSClassKey])
}

type translation struct {
	pod      *corev1.Pod
	meta     metav1.ObjectMeta
	mistakes []error
	// needsLatencyClass is set if the pod asks for a feature that Headroom gives to the class latency.
	needsLatencyClass bool
}

// set adds an annotation, unless the pod has it or the value is empty. It copies the map, which is the pod's.
func (t *translation) set(key, value string) {
	if _, has := t.meta.Annotations[key]; !has && value != "" {
		annotations := map[string]string{key: value}
		maps.Copy(annotations, t.meta.Annotations)
		t.meta.Annotations = annotations
	}
}

// read decodes the first valid annotation that the pod has among keys. It returns nil if there is none, or if the pod
// has Headroom's equivalent annotation, ours.
func read[T burst | memoryQoS | bindPolicy | numaPolicy](t *translation, ours string, keys ...string) *T {
	if _, has := t.pod.Annotations[ours]; has {
		return nil
	}
	for _, key := range keys {
		text, has := t.pod.Annotations[key]
		if !has {
			continue
		}
		into := new(T)
		err := fmt.Errorf("it is %d bytes; the most is 16 KiB", len(text))
		if len(text) <= maxAnnotationBytes {
			err = json.Unmarshal([]byte(strings.TrimPrefix(text, "\ufeff")), into)
		}
		if err == nil {
			return into
		}
		t.mistakes = append(t.mistakes, fmt.Errorf("annotation %s is ignored: %w", key, err))
	}
	return nil
}

func (t *translation) unknown(what, value, allowed string) {
	t.mistakes = append(t.mistakes, fmt.Errorf("%s is ignored: %.64q is not one of %s", what, value, allowed))
}

// setting is one key of Headroom's, with its value as JSON.
type setting struct{ key, value string }

// flowMapping formats settings as a YAML flow mapping. It is empty if there are none.
func flowMapping(settings []setting) string {
	if len(settings) == 0 {
		return ""
	}
	parts := make([]string, len(settings))
	for i, s := range settings {
		parts[i] = s.key + ": " + s.value
	}
	return "{" + strings.Join(parts, ", ") + "}"
}

type burst struct {
	Policy  string `json:"policy"`
	Percent *int64 `json:"cfsQuotaBurstPercent"`
	Seconds *int64 `json:"cfsQuotaBurstPeriodSeconds"`
}

// settings returns the equivalent keys under cpu.burst, and whether the policy is known.
func (b burst) settings() (all []setting, known bool) {
	percent := int64(300)
	if b.Percent != nil {
		percent = min(max(*b.Percent, 100), 1000)
	}
	switch b.Policy {
	case "":
	case "none":
		return []setting{{"enabled", "false"}}, true
	case "cpuBurstOnly":
		return []setting{{"enabled", "true"}, {"kernelBurst", "true"}, {"ceilingPercent", "100"}}, true
	case "auto", "cfsQuotaBurstOnly":
		all = []setting{{"enabled", "true"}, {"kernelBurst", strconv.FormatBool(b.Policy == "auto")}}
	default:
		return nil, false
	}
	if b.Percent != nil {
		all = append(all, setting{"ceilingPercent", fmt.Sprint(percent)})
	}
	// Koordinator limits how long a pod may stay at the ceiling. Our credit is the CPU time above the limit that the
	// pod would use in that time.
	if b.Seconds != nil && *b.Seconds >= 0 {
		creditSeconds := min(*b.Seconds, 1e6) * (percent - 100) / 100
		all = append(all, setting{"credit", fmt.Sprintf(`"%ds"`, min(max(creditSeconds, 1), 3600))})
	}
	return all, true
}

func (t *translation) burst() {
	b := read[burst](t, api.CPUBurstKey, "koordinator.sh/cpuBurst", "alibabacloud.com/cpuBurst")
	if b == nil {
		return
	}
	settings, known := b.settings()
	if !known {
		t.unknown("the cpuBurst annotation", b.Policy, "none, cpuBurstOnly, cfsQuotaBurstOnly, auto")
	}
	t.needsLatencyClass = t.needsLatencyClass || known && b.Policy != "none"
	t.set(api.CPUBurstKey, flowMapping(settings))
}

type memoryQoS struct {
	Policy     string `json:"policy"`
	Min        *int64 `json:"minLimitPercent"`
	Low        *int64 `json:"lowLimitPercent"`
	Throttling *int64 `json:"throttlingPercent"`
}

func (t *translation) memory() {
	m := read[memoryQoS](t, api.MemoryQoSKey, memoryQoSKey, ackMemoryQoSKey)
	switch {
	case m == nil:
	case m.Policy == "none":
		t.set(api.MemoryQoSKey, "off")
	case slices.Contains([]string{"", "default", "auto"}, m.Policy):
		var settings []setting
		if m.Throttling != nil && *m.Throttling == 0 {
			m.Throttling = new(int64(100))
		}
		keys := []string{"minPercent", "lowPercent", "highPercent"}
		for i, percent := range []*int64{m.Min, m.Low, m.Throttling} {
			if percent != nil {
				settings = append(settings, setting{keys[i], fmt.Sprint(*percent)})
			}
		}
		t.needsLatencyClass = t.needsLatencyClass || m.Policy == "auto" || m.Min != nil || m.Low != nil
		t.set(api.MemoryQoSKey, flowMapping(settings))
	default:
		t.unknown("the memoryQOS annotation", m.Policy, "default, none, auto")
	}
}

type bindPolicy struct {
	Required  string `json:"requiredCPUBindPolicy"`
	Preferred string `json:"preferredCPUBindPolicy"`
}

type numaPolicy struct {
	Policy string `json:"numaTopologyPolicy"`
}

func (t *translation) pinning() {
	var settings []setting
	if b := read[bindPolicy](t, api.PinningKey, "scheduling.koordinator.sh/resource-spec"); b != nil {
		switch policy := cmp.Or(b.Required, b.Preferred); policy {
		case "", "Default", "ConstrainedBurst":
		case "FullPCPUs":
			settings = append(settings, setting{"threads", "pack"})
		case "SpreadByPCPUs":
			settings = append(settings, setting{"threads", "spread"})
		default:
			t.unknown("the CPU bind policy", policy, "Default, FullPCPUs, SpreadByPCPUs")
		}
	}
	numa := read[numaPolicy](t, api.PinningKey, "scheduling.koordinator.sh/numa-topology-spec")
	if numa != nil && numa.Policy == "SingleNUMANode" {
		settings = append(settings, setting{"singleNUMANode", "true"})
	}
	if t.cpusetScheduler() && t.pod.Annotations["cpu-policy"] == "static-burst" {
		settings = append(settings, setting{"wholeL3", "true"})
	}
	t.set(api.PinningKey, flowMapping(settings))
}

func (t *translation) cpusetScheduler() bool {
	return strings.EqualFold(strings.TrimSpace(t.pod.Annotations["cpuset-scheduler"]), "true")
}

// eviction turns eviction off unless the pod allows both of Koordinator's evictors for batch pods, since Headroom has
// only one switch. As in Koordinator, a list that cannot be parsed allows none.
func (t *translation) eviction() {
	if text, has := t.pod.Annotations[evictionPolicyKey]; has {
		var allowed []string
		readable := len(text) <= maxAnnotationBytes && json.Unmarshal([]byte(text), &allowed) == nil
		if !readable || !slices.Contains(allowed, "BECPUEvict") || !slices.Contains(allowed, "BEMemoryEvict") {
			t.set(api.EvictionKey, "off")
		}
	}
}

func (t *translation) class() {
	if _, labelled := t.pod.Labels[api.ClassKey]; labelled {
		return
	}
	var class api.Class
	theirs := qosClass(t.pod)
	switch strings.ToUpper(strings.TrimSpace(theirs)) {
	case "":
		class = t.impliedClass()
	case "LSE":
		class = api.ClassExclusive
	case "LSR":
		class = api.ClassPinned
	case "LS":
		class = api.ClassLatency
		if t.cpusetScheduler() {
			class = api.ClassPinned
		}
	case "BE":
		class = api.ClassBatch
	case "SYSTEM":
		class = api.ClassNone
	default:
		// A service with a misspelt class must not fall back to its namespace's default.
		if _, ours := t.pod.Annotations[api.ClassKey]; !ours {
			t.unknown("the qosClass", theirs, "LSE, LSR, LS, BE, SYSTEM")
		}
		class = api.ClassNone
	}
	t.set(api.ClassKey, string(class))
}

// impliedClass returns the class of a pod that has no qosClass. It uses the priority class's name, never the priority's
// number: 5000 means nothing on a cluster that has never had Koordinator.
func (t *translation) impliedClass() api.Class {
	borrows := slices.ContainsFunc(t.pod.Spec.Containers, func(c corev1.Container) bool {
		requests := c.Resources.Requests
		return !requests.Name(api.BatchCPU, "").IsZero() || !requests.Name(api.BatchMemory, "").IsZero()
	})
	priorityClass := cmp.Or(t.pod.Labels["koordinator.sh/priority-class"], t.pod.Spec.PriorityClassName)
	switch {
	case borrows:
		return ""
	case priorityClass == "koord-batch" || priorityClass == "koord-free":
		return api.ClassBatch
	case t.cpusetScheduler():
		return api.ClassPinned
	case priorityClass == "koord-prod" || t.needsLatencyClass:
		return api.ClassLatency
	case priorityClass == "koord-mid":
		return api.ClassNone
	}
	return ""
}
