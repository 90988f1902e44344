package simulation

import (
	"context"
	"slices"

	corev1 "k8s.io/api/core/v1"
	resourceapi "k8s.io/api/resource/v1"
	"k8s.io/component-helpers/scheduling/corev1/nodeaffinity"
)

// The plugins for devices and volumes cannot be told of a pod that a simulation adds. They learn of it only by Reserve,
// in memory that the whole scheduler shares, and read that memory in PreFilter. So a simulation reserves for real, and
// undoes that before its scheduling cycle ends.
type reservation struct {
	pod  *Pod
	node string
}

// Renew runs a pod's pre-filters again if it needs devices or volumes, so that it sees those that the simulation has
// taken.
func (s *Simulation) Renew(ctx context.Context, p *Pod) *Pod {
	if !p.reserves {
		return p
	}
	// The plugin refuses a claim that another pod is allocating. The pod then only has to be where the claim is usable.
	reach := slices.Clone(p.reach)
	pod := *p.Pod
	claims := slices.Clone(pod.Spec.ResourceClaims)
	pod.Spec.ResourceClaims = slices.DeleteFunc(claims, func(c corev1.PodResourceClaim) bool {
		allocation := s.allocationOf(pod.Namespace, c.ResourceClaimName)
		if allocation != nil && allocation.NodeSelector != nil {
			reach = append(reach, nodeaffinity.NewLazyErrorNodeSelector(allocation.NodeSelector))
		}
		return allocation != nil
	})
	renewed := Prepare(ctx, p.handle, &pod)
	renewed.reach = reach
	return renewed
}

// allocationOf returns the allocation that is under way for a shared claim, or nil.
func (s *Simulation) allocationOf(namespace string, name *string) *resourceapi.AllocationResult {
	if name == nil || len(s.reserved) == 0 || s.handle.SharedDRAManager() == nil {
		return nil
	}
	claims := s.handle.SharedDRAManager().ResourceClaims()
	claim, err := claims.Get(namespace, *name)
	if err != nil {
		return nil
	}
	return claims.GetPendingAllocation(claim.UID)
}

func (p *Pod) reaches(node *corev1.Node) bool {
	return !slices.ContainsFunc(p.reach, func(selector *nodeaffinity.LazyErrorNodeSelector) bool {
		matches, _ := selector.Match(node)
		return !matches
	})
}

// Place puts a renewed pod on a node whose filters it has passed, with its devices and volumes.
func (s *Simulation) Place(ctx context.Context, p *Pod, node string) error {
	if p.reserves {
		s.reserved = append(s.reserved, reservation{p, node})
		if err := p.handle.RunReservePluginsReserve(ctx, p.state, p.Pod, node).AsError(); err != nil {
			return err
		}
	}
	s.Add(p.Pod, node)
	return nil
}

// Close gives back the devices and volumes.
func (s *Simulation) Close(ctx context.Context) {
	for _, r := range slices.Backward(s.reserved) {
		r.pod.handle.RunReservePluginsUnreserve(ctx, r.pod.state, r.pod.Pod, r.node)
	}
	s.reserved = nil
}
