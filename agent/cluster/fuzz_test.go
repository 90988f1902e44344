package cluster

import (
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/cgroup"
)

// Whatever a pod says of itself, it turns on nothing that its node has off, and asks for no negative limit.
func FuzzAnnotations(f *testing.F) {
	for _, seed := range [][2]string{
		{api.ClassKey, " Batch "},
		{api.CPUBurstKey, "{enabled: true, ceilingPercent: 200}"},
		{api.MemoryQoSKey, "on"},
		{api.PinningKey, "threads: spread"},
		{api.EvictionKey, "&a [*a]"},
		{api.LendingKey, "\x00"},
		{api.LimitsKey, `{"cpu":"1e30","containers":{"app":{"memory":"1Gi"}}}`},
		{api.LimitsKey, "cpu: 500m"},
		{"koordinator.sh/cpuBurst", `{"policy":"auto","cfsQuotaBurstPercent":-1}`},
		{"koordinator.sh/memoryQOS", `{"policy":"auto","minLimitPercent":9223372036854775807}`},
		{"scheduling.koordinator.sh/resource-spec", `{"preferredCPUBindPolicy":"SpreadByPCPUs"}`},
		{corev1.MirrorPodAnnotationKey, "../../.."},
	} {
		f.Add(seed[0], seed[1])
	}
	f.Fuzz(func(t *testing.T, key, value string) {
		_, update := onePod(t)
		pod := update(func(p *corev1.Pod) {
			p.Annotations[key] = value
			p.Labels = map[string]string{"koordinator.sh/qosClass": "LSR"}
			p.Spec.Containers[0].Resources.Requests = corev1.ResourceList{corev1.ResourceCPU: resource.MustParse("2")}
		})
		s := pod.Overrides.Apply(api.Settings{})
		if s.CPU.Burst.Enabled || s.CPU.Pinning.Enabled ||
			s.Memory.QoS.Enabled || s.Lending.Enabled || s.Eviction.Enabled {
			t.Errorf("it turned a feature on: %+v", s)
		}
		if limits := pod.Overrides.Limits; limits.CPU < 0 || limits.Memory < 0 {
			t.Errorf("its limits are %+v", limits)
		}
		if layout := (cgroup.Layout{Pods: "/kubepods"}); layout.Pod(pod.Key).Parent().Parent().Parent() != "/" {
			t.Errorf("its cgroup is %s", layout.Pod(pod.Key))
		}
	})
}

// Whatever a stored pod holds, its cgroup is below the pods' parent.
func FuzzStoredPod(f *testing.F) {
	for _, uid := range []types.UID{"uid", "../.."} {
		pod := &corev1.Pod{
			ObjectMeta: metav1.ObjectMeta{UID: uid},
			Status:     corev1.PodStatus{QOSClass: corev1.PodQOSBurstable},
		}
		f.Add(newPodObject(pod).trimmedForStore)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		c, _ := onePod(t)
		c.known = map[types.UID]knownPod{}
		c.stale = true
		c.Resume([]state.Pod{{Class: api.ClassBatch, Pod: data}})
		for _, pod := range c.Pods() {
			if path := (cgroup.Layout{Pods: "/kubepods"}).Pod(pod.Key); !strings.HasPrefix(string(path), "/kubepods/") {
				t.Errorf("a stored pod's cgroup is %s", path)
			}
		}
	})
}
