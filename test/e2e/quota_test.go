package e2e

import (
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
)

func (j job) quota(name, parent, spec string) {
	j.Helper()
	j.apply("---\n{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, "+
		"metadata: {name: %s, labels: {quota.scheduling.koordinator.sh/parent: %q}}, spec: {%s}}",
		name, parent, spec)
}

// The nodes have room to spare, so it is the parent's maximum that is full, and each victim is on a node of its own.
func borrowingAndReclaim(j job) {
	j = j.on(8, 16)
	j.example("quota")
	j.bound("vision", 8)
	j.shows("elasticquota/research", ".status.used.cpu", "8")
	j.scale("vision", 9)
	j.stands("vision", 8, 1, "/vision uses 8 of its maximum of 8 cpu, and this pod needs 1")
	j.scale("vision", 8)
	j.bound("vision", 8)

	j.create(j.pods("large", 1, 3, quotaKey+"=speech"))
	j.bound("large", 1)
	j.stands("vision", 5, 3, "/research uses")
	j.says("kubectl get events --field-selector=reason=QuotaReclaimed --namespace="+j.f.Name,
		"/vision uses more than its minimum")

	// Beyond its own minimum a team takes nothing back.
	j.scale("speech", 3)
	j.stands("speech", 1, 2, "/research uses")
	j.stands("vision", 4, 4, "/research uses")
	j.shows("elasticquota/vision", ".status.used.cpu", "4")
	j.shows("elasticquota/speech", ".status.used.cpu", "4")
}

// The borrower has the higher priority, and its Deployment replaces each victim at once.
func reclaimOnFullNodes(j job) {
	j = j.on(3, 2)
	for _, name := range []string{"greedy", "modest", "owner"} {
		j.quota(name, "", "min: {cpu: 2}, max: {cpu: 6}")
	}
	j.create(j.pods("modest", 1, 2, quotaKey+"=modest", "priority=low"))
	j.bound("modest", 1)
	greedy := j.pods("greedy", 1, 1, quotaKey+"=greedy", "priority=high")[0]
	greedy.Name = "greedy"
	j.must(j.f.Deploy(j.ctx, greedy, 5))
	j.stands("greedy", 4, 1, "Insufficient cpu")
	j.create(j.pods("owner", 2, 1, gangOf("owner", 2, quotaKey+"=owner")...))
	j.bound("owner", 2)
	j.stands("greedy", 2, 3, "")
	j.bound("modest", 1)
	victims := j.k("get", "events", "--field-selector=reason=Preempted", "--output=jsonpath={range .items[*]}x{end}")
	j.must(unless(len(victims) <= 2, "%d pods were preempted for two", len(victims)))
}

// The gang may never be bound, and then the running pod is all of its team's minimum.
func unboundPodsAreNoMinimum(j job) {
	j = j.on(3, 4)
	j.label("side", "first")
	for _, name := range []string{"borrower", "claimant"} {
		j.quota(name, "", "min: {cpu: 4}, max: {cpu: 12}")
	}
	onFirst := func(name, quota string) []*corev1.Pod {
		pods := j.pods(name, 1, 4, quotaKey+"="+quota)
		pods[0].Spec.NodeSelector["side"] = "first"
		return pods
	}
	j.create(onFirst("running", "borrower"))
	j.bound("running", 1)
	provision := j.slowGang(quotaKey + "=borrower")
	j.create(onFirst("claimant", "claimant"))
	j.stands("claimant", 0, 1, "No preemption victims")
	j.bound("running", 1)
	provision()
	j.bound("slow", 4)
	j.bound("claimant", 1)
}

// The quota is the namespace's only one, so the pods need no label.
func quotaCountsLentResourcesAndGPUs(j job) {
	j = j.on(1, 16)
	capacity := fmt.Sprintf(`{"status":{"capacity":{%q:"8000"},"allocatable":{%[1]q:"8000"}}}`, api.BatchCPU)
	j.must(j.cluster.Patch(j.ctx, "/api/v1/nodes/"+j.f.Nodes[0]+"/status", capacity))
	j.quota("team", "", fmt.Sprintf("max: {%s: 3000, %s: 2}", api.BatchCPU, api.GPUResource))
	j.shows("elasticquota/team", ".status.conditions[0].status", "True")
	for _, c := range []struct{ name, resource, each, cause string }{
		{"lent", api.BatchCPU, "1500", "uses 3k of its maximum of 3k " + api.BatchCPU},
		{"gpu", api.GPUResource, "1", "uses 2 of its maximum of 2 " + api.GPUResource},
	} {
		pods := j.pods(c.name, 3, 0)
		for _, pod := range pods {
			pod.Spec.PriorityClassName = borrow.PriorityClass
			pod.Spec.Containers[0].Resources.Limits = corev1.ResourceList{
				corev1.ResourceName(c.resource): resource.MustParse(c.each),
			}
		}
		j.create(pods)
		j.stands(c.name, 2, 1, c.cause)
	}
	j.shows("elasticquota/team", ".status.used", `{"headroom.dev/gpu":"2","kubernetes.io/batch-cpu":"3k"}`)
}

func runningPodsAlwaysCount(j job) {
	j = j.on(1, 16)
	j.quota("first", "", "max: {cpu: 4}")
	j.shows("elasticquota/first", ".status.conditions[0].status", "True")
	elsewhere := j.pods("elsewhere", 1, 1)
	elsewhere[0].Spec.NodeName = j.f.Nodes[0]
	j.create(elsewhere, j.pods("running", 3, 1))
	j.bound("running", 3)

	j.quota("second", "", "max: {cpu: 4}")
	j.shows("elasticquota/second", ".status.conditions[0].status", "True")
	j.k("label", "pod/running-0", quotaKey+"=second")
	j.k("label", "pod/running-1", quotaKey+"=nobody")
	j.create(j.pods("more", 4, 1, quotaKey+"=first"))
	j.stands("more", 0, 4, "uses 4 of its maximum of 4")
	j.shows("elasticquota/first", ".status.used.cpu", "4")

	// This is how an operator moves a running pod.
	j.k("annotate", "pod/running-0", "scheduler.headroom.dev/quota-")
	j.stands("more", 1, 3, "uses 4 of its maximum of 4")
	j.shows("elasticquota/second", ".status.used.cpu", "1")
}

func shieldedPodsDoNotBorrow(j job) {
	j = j.on(1, 8)
	const shield = "quota.scheduling.koordinator.sh/preemptible=false"
	for _, name := range []string{"shy", "other"} {
		j.quota(j.f.Name+name, "", "min: {cpu: 4}, max: {cpu: 8}")
	}
	shy, other := quotaKey+"="+j.f.Name+"shy", quotaKey+"="+j.f.Name+"other"
	j.create(j.pods("shielded", 8, 1, shy, shield))
	j.stands("shielded", 4, 4, "use 4 of the minimum of 4 cpu")

	// Nor does it help to add the label later.
	j.create(j.pods("late", 4, 1, shy))
	j.bound("late", 4)
	j.k("label", "pods", "--selector=app=late", shield)
	j.k("delete", "pods", "--field-selector=spec.nodeName=")
	j.create(j.pods("other", 4, 1, other))
	j.bound("other", 4)
}
