package workload

import (
	"testing"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
)

func resources(request, limit string) corev1.ResourceRequirements {
	r := corev1.ResourceRequirements{Requests: corev1.ResourceList{"cpu": resource.MustParse(request)}}
	if limit != "" {
		r.Limits = corev1.ResourceList{"cpu": resource.MustParse(limit)}
	}
	return r
}

func TestPodResourcesAsTheKubeletSumsThem(t *testing.T) {
	app := corev1.Container{Name: "app", Resources: resources("500m", "1")}
	for _, c := range []struct {
		name           string
		change         func(*corev1.Pod)
		request, limit api.Millicores
	}{
		{"one container", func(*corev1.Pod) {}, 500, 1000},
		{"a larger init container", func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{{Resources: resources("2", "3")}}
		}, 2000, 3000},
		{"a sidecar with no limit", func(p *corev1.Pod) {
			p.Spec.InitContainers = []corev1.Container{{
				Resources:     resources("100m", ""),
				RestartPolicy: new(corev1.ContainerRestartPolicyAlways),
			}}
		}, 600, 0},
		{"overhead", func(p *corev1.Pod) { p.Spec.Overhead = resources("50m", "").Requests }, 550, 1050},
		{"pod-level resources", func(p *corev1.Pod) { p.Spec.Resources = new(resources("2", "4")) }, 2000, 4000},
		{"a resize that is not granted yet", func(p *corev1.Pod) {
			p.Status.ContainerStatuses = []corev1.ContainerStatus{{Name: "app", Resources: new(resources("200m", ""))}}
		}, 200, 0},
	} {
		source := &corev1.Pod{Spec: corev1.PodSpec{Containers: []corev1.Container{app}}}
		c.change(source)
		if got := FromPod(source); got.Request != c.request || got.Limit != c.limit || !got.HasCPULimit {
			t.Errorf("%s: got %+v", c.name, got)
		}
	}
}

func TestOnlyAPlainUIDRedirectsAPodsCgroup(t *testing.T) {
	const hash = "0123456789abcdef0123456789abcdef"
	for annotation, want := range map[string]string{
		hash:      hash,
		"my-etcd": "my-etcd",
		"my_etcd": "own",
		"../..":   "own",
	} {
		pod := &corev1.Pod{}
		pod.UID = "own"
		pod.Annotations = map[string]string{corev1.MirrorPodAnnotationKey: annotation}
		if got := kubeletUID(pod); got != want {
			t.Errorf("%s gave %s", annotation, got)
		}
	}
}
