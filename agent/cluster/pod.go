package cluster

import (
	"context"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"

	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/koordinator"
	"github.com/headroom-dev/headroom/internal/workload"
)

// podObject is the part of a Pod that the agent keeps.
type podObject struct {
	metav1.TypeMeta
	metav1.ObjectMeta
	phase corev1.PodPhase
	// koordinatorError is any error in the pod's Koordinator labels and annotations.
	koordinatorError error
	// pod lacks its class and its overrides, which depend on more than this object.
	pod workload.Pod
	// trimmedForStore is the encoded Pod that is saved in the state folder.
	trimmedForStore []byte
}

// DeepCopyObject makes a shallow copy, which is enough because a podObject is never modified.
func (p *podObject) DeepCopyObject() runtime.Object {
	clone := *p
	return &clone
}

func trimPod(p *corev1.Pod) runtime.Object { return newPodObject(p) }

func newPodObject(p *corev1.Pod) *podObject {
	meta, koordinatorError := koordinator.Translate(p)
	meta = trimMeta(meta)
	pod := workload.FromPod(p)
	pod.Koordlet = koordinator.IsKoordlet(p) && !pod.Starting
	pod.KoordletLimits = koordinator.KoordletLimits(p)
	return &podObject{
		ObjectMeta:       meta,
		koordinatorError: koordinatorError,
		phase:            p.Status.Phase,
		pod:              pod,
		trimmedForStore:  trimmedForStore(p, meta),
	}
}

func (p *podObject) finished() bool {
	return p.phase == corev1.PodSucceeded || p.phase == corev1.PodFailed
}

// trimMeta keeps an object's identity and Headroom's own keys.
func trimMeta(m metav1.ObjectMeta) metav1.ObjectMeta {
	headroomKeys := func(all map[string]string) map[string]string {
		kept := map[string]string{}
		for key, value := range all {
			if strings.HasPrefix(key, api.Group+"/") {
				kept[key] = value
			}
		}
		return kept
	}
	return metav1.ObjectMeta{
		Namespace: m.Namespace, Name: m.Name, UID: m.UID, ResourceVersion: m.ResourceVersion,
		Labels: headroomKeys(m.Labels), Annotations: headroomKeys(m.Annotations),
	}
}

// ListPods asks the API server once for a node's unfinished pods. Their classes are not filled in.
func ListPods(ctx context.Context, client *kube.Client, node string) ([]*workload.Pod, error) {
	var list corev1.PodList
	request := client.Core.Get().Resource("pods").Param("fieldSelector", "spec.nodeName="+node).
		Timeout(kube.RequestTimeout)
	if err := request.Do(ctx).Into(&list); err != nil {
		return nil, err
	}
	var pods []*workload.Pod
	for i := range list.Items {
		if p := newPodObject(&list.Items[i]); !p.finished() {
			pods = append(pods, &p.pod)
		}
	}
	return workload.OnePerCgroup(pods), nil
}
