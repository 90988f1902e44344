package e2e

import (
	"fmt"
	"strings"

	corev1 "k8s.io/api/core/v1"
)

// stranger makes a second namespace, with a pod named ledger-0 on the fleet.
func (j job) stranger(marks ...string) (namespace string) {
	j.Helper()
	namespace = "bank-" + j.f.Name
	j.kubectl("create", "namespace", namespace)
	pod := j.pods("ledger", 1, 1, marks...)[0]
	pod.Namespace = namespace
	j.kubectl("create", "serviceaccount", pod.Spec.ServiceAccountName, "--namespace="+namespace)
	j.must(j.cluster.Create(j.ctx, "/api/v1/namespaces/"+namespace+"/pods", pod))
	j.says("kubectl get pod ledger-0 --output=jsonpath={.spec.nodeName} --namespace="+namespace, j.f.Name)
	return namespace
}

func strangersWorkloadsAreHidden(j job) {
	j = j.on(1, 4)
	bank := j.stranger()
	j.env.apply(bank, `{apiVersion: batch/v1, kind: Job, metadata: {name: audit},
		spec: {completions: 0, template: {spec: {restartPolicy: Never, containers: [{name: main, image: none}]}}}}`)
	j.kubectl("wait", "--for=condition=Complete", "job/audit", "--namespace="+bank)
	near := func(name string) []*corev1.Pod {
		return j.pods(name, 1, 1, fmt.Sprintf("headroom.dev/data={namespace: %s, pods: [ledger-0, none]}", bank))
	}
	j.create(j.pods("after", 1, 1, "headroom.dev/after="+bank+"/job/audit"), near("outsider"))
	j.stands("after", 0, 1, "job/audit (it does not exist, or is not visible")
	j.awaitEvent("outsider-0", "DataNotFound", "for the pod ledger-0, or for the pod none")

	j.kubectl("annotate", "namespace", bank, "scheduler.headroom.dev/visible-to="+j.f.Name)
	j.bound("after", 1)
	j.create(near("insider"))
	j.awaitEvent("insider-0", "DataNotFound", "is known for the pod none")
}

func victimsLearnNoNames(j job) {
	j = j.on(1, 1)
	j.create(j.pods("victim", 2, 0.5, gangOf("victim", 2)...))
	j.bound("victim", 2)
	bank := j.stranger("priority=high")
	j.says("kubectl get events --namespace="+j.f.Name, "GangPreempted", "Preempted by")
	events := j.k("get", "events", "--output=json")
	j.must(unless(!strings.Contains(events, bank) && !strings.Contains(events, "ledger"),
		"the victim's Events name the stranger: %s", events))
}

func aNamespaceAcceptsAQuota(j job) {
	j = j.on(1, 4)
	admin := "admin-" + j.f.Name
	j.kubectl("create", "namespace", admin)
	j.env.apply(admin, `{apiVersion: scheduling.x-k8s.io/v1alpha1, kind: ElasticQuota, spec: {max: {cpu: 1}},
		metadata: {name: cover, annotations: {quota.scheduling.koordinator.sh/namespaces: '["`+j.f.Name+`"]'}}}`)
	status := "kubectl get elasticquota cover --output=jsonpath={.status} --namespace=" + admin
	j.says(status, "quotas-from")
	j.create(j.pods("before", 2, 1))
	j.bound("before", 2)

	j.kubectl("annotate", "namespace", j.f.Name, "scheduler.headroom.dev/quotas-from="+admin)
	j.says(status, "Accepted", `"cpu":"2"`)
	j.create(j.pods("after", 1, 1))
	j.stands("after", 0, 1, "/cover uses 2 of its maximum of 1 cpu")
	j.kubectl("annotate", "namespace", j.f.Name, "scheduler.headroom.dev/quotas-from-")
	j.bound("after", 1)
}
