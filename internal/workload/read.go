package workload

import (
	"cmp"
	"math"
	"net/netip"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
)

// FromPod converts a Pod. It leaves out the class and the overrides, which depend on more than the Pod.
func FromPod(p *corev1.Pod) Pod {
	grace := cmp.Or(p.DeletionGracePeriodSeconds, p.Spec.TerminationGracePeriodSeconds)
	graceSeconds := min(ptr.Deref(grace, corev1.DefaultTerminationGracePeriodSeconds), math.MaxInt32)
	pod := Pod{
		Owner:    Owner{UID: p.UID, Namespace: p.Namespace, Name: p.Name},
		Version:  p.ResourceVersion,
		Key:      PodKey{UID: kubeletUID(p), QoS: p.Status.QOSClass},
		Priority: ptr.Deref(p.Spec.Priority, 0),
		Created:  p.CreationTimestamp.Time,
		Started:  ptr.Deref(p.Status.StartTime, metav1.Time{}).Time,
		Grace:    time.Duration(graceSeconds) * time.Second,
		EndsBy:   ptr.Deref(p.DeletionTimestamp, metav1.Time{}).Time,
		Ending:   readEnding(p),
		Held:     readHeld(p),
	}
	_, pod.Static = p.Annotations[corev1.MirrorPodAnnotationKey]
	if owner := metav1.GetControllerOfNoCopy(p); owner != nil {
		pod.DaemonSet = owner.Kind == "DaemonSet"
		pod.Controller = owner.UID
	}
	pod.Preempted = slices.ContainsFunc(p.Status.Conditions, func(c corev1.PodCondition) bool {
		return c.Type == corev1.DisruptionTarget && c.Status == corev1.ConditionTrue &&
			c.Reason == corev1.PodReasonPreemptionByScheduler
	})
	pod.Addresses = addresses(p.Status)
	pod.Workload = NameOf(p)
	pod.RunsToCompletion = RunsToCompletion(p)
	pod.WhyNoPause = whyNoPause(p)
	pod.HostNetwork = p.Spec.HostNetwork
	pod.Listening = listening(p)
	pod.ReadResources(p)
	pod.Starting = !pod.HasStartedContainer()
	if _, limited := p.Annotations[api.LimitsKey]; limited {
		pod.Mounts = mounts(p)
	}
	return pod
}

func addresses(status corev1.PodStatus) (all []netip.Addr) {
	add := func(text string) {
		if address, err := netip.ParseAddr(text); err == nil {
			all = append(all, address.Unmap())
		}
	}
	for _, ip := range status.PodIPs {
		add(ip.IP)
	}
	for _, ip := range status.HostIPs {
		add(ip.IP)
	}
	return all
}

func mounts(p *corev1.Pod) (all []Mount) {
	for _, c := range slices.Concat(p.Spec.Containers, p.Spec.InitContainers) {
		for _, m := range c.VolumeMounts {
			all = append(all, Mount{Container: c.Name, Volume: m.Name, Path: m.MountPath})
		}
		for _, d := range c.VolumeDevices {
			all = append(all, Mount{Container: c.Name, Volume: d.Name, Path: d.DevicePath, Block: true})
		}
	}
	return all
}
