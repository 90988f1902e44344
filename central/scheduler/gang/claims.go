package gang

import (
	"context"
	"slices"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/dynamic-resource-allocation/resourceclaim"
	"k8s.io/klog/v2"
)

// hasItsClaims is false until the pod's ResourceClaims have been made from their templates.
func hasItsClaims(pod *corev1.Pod) bool {
	return !slices.ContainsFunc(pod.Spec.ResourceClaims, func(c corev1.PodResourceClaim) bool {
		_, _, err := resourceclaim.Name(pod, &c)
		return err != nil
	})
}

func claimNames(pod *corev1.Pod) (names []string) {
	for i := range pod.Spec.ResourceClaims {
		if name, _, _ := resourceclaim.Name(pod, &pod.Spec.ResourceClaims[i]); name != nil {
			names = append(names, *name)
		}
	}
	return names
}

func shareAClaim(members []*corev1.Pod) bool {
	seen := sets.New[string]()
	for _, pod := range members {
		names := claimNames(pod)
		if seen.HasAny(names...) {
			return true
		}
		seen.Insert(names...)
	}
	return false
}

// freeClaims deallocates what a failed plan has left allocated. That would keep the devices from others, and tie each
// member to its old node. kube-scheduler does the same for a single pod, but only once its filters have run.
func (p *Plugin) freeClaims(ctx context.Context, members []*corev1.Pod) {
	manager := p.handle.SharedDRAManager()
	if manager == nil {
		return
	}
	names := sets.New[string]()
	for _, pod := range members {
		names.Insert(claimNames(pod)...)
	}
	for name := range names {
		claim, err := manager.ResourceClaims().Get(members[0].Namespace, name)
		if err != nil || claim.Status.Allocation == nil || len(claim.Status.ReservedFor) > 0 {
			continue
		}
		claim = claim.DeepCopy()
		claim.Status.Allocation = nil
		claim.Status.Devices = nil
		go func() {
			ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), time.Minute)
			defer cancel()
			claims := p.client.ResourceV1().ResourceClaims(claim.Namespace)
			_, err := claims.UpdateStatus(ctx, claim, metav1.UpdateOptions{})
			if err != nil {
				klog.V(2).InfoS("Cannot free a gang's claim", "claim", klog.KObj(claim), "err", err)
			}
		}()
	}
}
