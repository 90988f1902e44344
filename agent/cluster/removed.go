package cluster

import (
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/agent/state"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

// A pod's processes can outlive its Pod object: after a force deletion, the kubelet still gives them their
// grace period. Such a pod stays in the list, in its last known state, until its cgroup is empty.

// stillRuns reports whether a pod's cgroup has processes. It assumes so until the cgroups have been found.
func (v *View) stillRuns(pod *workload.Pod) bool {
	layout := v.layout.Load()
	return layout == nil || layout.Populated(layout.Pod(pod.Key))
}

func (k knownPod) markedRemoved(now time.Time) knownPod {
	if k.pod.Removed {
		return k
	}
	pod := *k.pod
	pod.Removed = true
	if pod.EndsBy.IsZero() {
		pod.EndsBy = now.Add(pod.Grace)
	}
	k.pod = &pod
	return k
}

// RecheckRemoved makes the next call to Pods check whether the removed pods still run. It is called on each
// full tick, since no event announces that such a pod has ended.
func (v *View) RecheckRemoved() {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.stale = v.stale || slices.ContainsFunc(v.list, func(pod *workload.Pod) bool { return pod.Removed })
}

// trimmedForStore encodes the parts of a Pod that determine its limits and pins. meta must be trimmed already.
func trimmedForStore(p *corev1.Pod, meta metav1.ObjectMeta) []byte {
	containers := func(all []corev1.Container) (kept []corev1.Container) {
		for _, c := range all {
			essential := corev1.Container{Name: c.Name, Resources: c.Resources, RestartPolicy: c.RestartPolicy}
			if _, limited := meta.Annotations[api.LimitsKey]; limited {
				essential.VolumeMounts = c.VolumeMounts
				essential.VolumeDevices = c.VolumeDevices
			}
			kept = append(kept, essential)
		}
		return kept
	}
	statuses := func(all []corev1.ContainerStatus) (kept []corev1.ContainerStatus) {
		for _, s := range all {
			kept = append(kept, corev1.ContainerStatus{
				Name:        s.Name,
				ContainerID: s.ContainerID,
				Resources:   s.Resources,
			})
		}
		return kept
	}
	// With the resourceVersion in it, every change to a pod would cost a disk write.
	meta.ResourceVersion = ""
	pod := corev1.Pod{
		ObjectMeta: meta,
		Spec: corev1.PodSpec{
			Containers: containers(p.Spec.Containers), InitContainers: containers(p.Spec.InitContainers),
			Resources: p.Spec.Resources, Overhead: p.Spec.Overhead, RuntimeClassName: p.Spec.RuntimeClassName,
			TerminationGracePeriodSeconds: p.Spec.TerminationGracePeriodSeconds,
		},
		Status: corev1.PodStatus{
			QOSClass:              p.Status.QOSClass,
			StartTime:             p.Status.StartTime,
			ContainerStatuses:     statuses(p.Status.ContainerStatuses),
			InitContainerStatuses: statuses(p.Status.InitContainerStatuses),
		},
	}
	data, _ := pod.Marshal()
	return data
}

// withGoodOverrides gives each annotation of an encoded Pod that has a mistake its value in the earlier one.
func withGoodOverrides(encoded, earlier []byte) []byte {
	var pod, before corev1.Pod
	if pod.Unmarshal(encoded) != nil || before.Unmarshal(earlier) != nil {
		return encoded
	}
	for key, good := range before.Annotations {
		text, set := pod.Annotations[key]
		if _, mistake := (api.Overrides{}).Update(map[string]string{key: text}); set && mistake != nil {
			pod.Annotations[key] = good
		}
	}
	data, _ := pod.Marshal()
	return data
}

// ToStore returns the pods to save in the state folder. It leaves out static pods, since the kubelet recreates
// their mirror pods.
func (v *View) ToStore() (pods []state.Pod) {
	v.mu.Lock()
	defer v.mu.Unlock()
	for _, pod := range v.list {
		if !pod.Static {
			pods = append(pods, state.Pod{Class: pod.Class, Pod: v.known[pod.Owner.UID].stored})
		}
	}
	return pods
}

// Resume loads the pods that the previous agent saved. Those that still exist are replaced once the API server
// lists them.
func (v *View) Resume(stored []state.Pod) {
	for _, s := range stored {
		var object corev1.Pod
		if object.Unmarshal(s.Pod) != nil {
			continue
		}
		if !workload.IsPodUID(string(object.UID)) || !slices.Contains(api.Classes(), s.Class) {
			continue
		}
		qos := []corev1.PodQOSClass{corev1.PodQOSGuaranteed, corev1.PodQOSBurstable, corev1.PodQOSBestEffort}
		if !slices.Contains(qos, object.Status.QOSClass) {
			continue
		}
		source := newPodObject(&object)
		pod := source.pod
		pod.Class = s.Class
		// It may have been resized since it was stored.
		pod.ResourcesUncertain = true
		pod.Overrides, _ = pod.Overrides.Update(source.Annotations)
		v.known[source.UID] = knownPod{source: source, pod: &pod, stored: source.trimmedForStore}
	}
}
