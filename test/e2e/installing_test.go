package e2e

import (
	"fmt"
	"os"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/test/cluster"
)

// TestInstalling has an API server that limits the critical classes, as GKE's does.
func TestInstalling(t *testing.T) {
	onPlane(t, planeOptions{limitCriticalPods: true}, func(e *env) {
		e.run("deleting rendered manifests leaves no role", deletingRenderedManifestsLeavesNoRole)
		e.run("no upgrade undoes an edit", noUpgradeUndoesAnEdit)
		e.run("the agents start on the nodes that take them", agentsStartWhereTheyCan)
		e.run("an edit outlasts an upgrade", anEditOutlastsAnUpgrade)
		e.run("the hook runs only in an uninstall", theHookRunsOnlyInAnUninstall)
		e.run("the cleanup loses no work", theCleanupLosesNoWork)
		e.run("rendered manifests", renderedManifestsSuitTheirTools)
		e.prepareConversions()
		e.run("convert gives the expected pods", convertGivesTheExpectedPods)
		if os.Getenv("KUBERNETES") == "" {
			e.run("the chart says that the label has no effect", func(e *env) {
				e.says("helm get notes headroom --namespace "+cluster.Namespace,
					"headroom.dev/borrow has no effect here", "needs Kubernetes 1.36, and this is v1.34")
				e.doctorPrints("the label headroom.dev/borrow has no effect on: labelled")
			})
		}
	})
}

// A controller that fills in a role can create it again while it is being deleted. That is a race, hence the rounds.
func deletingRenderedManifestsLeavesNoRole(e *env) {
	rendered, _, err := e.pipe("", "helm", "template", "headroom", e.cluster.Chart, "--namespace=default",
		"--show-only=templates/rbac.yaml")
	e.must(err)
	const roles = "clusterroles,clusterrolebindings"
	for range 10 {
		_, _, err := e.pipe(rendered, "kubectl", "create", "--filename=-")
		e.must(err)
		e.kubectl("delete", roles, "--selector=app.kubernetes.io/instance=headroom", "--cascade=foreground",
			"--wait=false")
		e.kubectl("delete", "serviceaccounts,roles,rolebindings", "--selector=app.kubernetes.io/instance=headroom")
		e.await(func() error {
			left := e.kubectl("get", roles, "--selector=app.kubernetes.io/instance=headroom", "--output=name")
			return unless(left == "", "these are still being deleted: %s", left)
		})
		left := e.kubectl("get", roles, "--output=name")
		e.must(unless(!strings.Contains(left, "headroom-agent"), "a role of the agent's is left: %s", left))
	}
}

func agentsStartWhereTheyCan(e *env) {
	node := func(name, label, taint string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Node, spec: {taints: [%s]},
			metadata: {name: %s, labels: {kubernetes.io/os: linux, %s}}}`, taint, name, label)
	}
	e.apply("default",
		node("ordinary", "", ""),
		node("fargate", "eks.amazonaws.com/compute-type: fargate", ""),
		node("tainted", "", "{key: dedicated, effect: NoSchedule}"))
	e.must(e.cluster.InstallWithoutNodes(e.ctx, e.file("agent: {tolerations: []}")))
	const target = "{.items[*].spec.affinity.nodeAffinity.*.nodeSelectorTerms[0].matchFields[0].values[0]}"
	e.await(func() error {
		nodes := e.kubectl("get", "pods", "--namespace", cluster.Namespace, "--output=jsonpath="+target)
		return unless(nodes == "ordinary", "there are agents for %q", nodes)
	})
	e.says("headroom cleanup --dry-run --skip-unreachable", "their state folder: [ordinary]")
	e.kubectl("delete", "nodes", "--all")
}

func anEditOutlastsAnUpgrade(e *env) {
	r := release{env: e}
	r.edit(stoppedByHand)
	r.upgrade(e.cluster.Chart, "--set agent.logLevel=debug", stoppedByHand)
	stop := func(value string) {
		e.kubectl("patch", "daemonset", "headroom-agent", "--namespace", cluster.Namespace, "--patch",
			`{"spec":{"template":{"spec":{"nodeSelector":{"cleanup.headroom.dev/agents-stopped":`+value+`}}}}}`)
	}
	stop(`"true"`)
	r.refusesUpgrade(e.cluster.Chart, "", "headroom cleanup has stopped the agents")
	stop("null")
	// Every other test relies on this.
	e.must(e.cluster.InstallWithoutNodes(e.ctx))
	r.holds("# Every key has a default.")
}

func theHookRunsOnlyInAnUninstall(e *env) {
	e.says("helm get hooks headroom --namespace "+cluster.Namespace, "--helm-release=headroom")
	e.says("helm template headroom "+e.cluster.Chart+" --dry-run=server --set cleanup.force=true --namespace "+
		cluster.Namespace, "--timeout=4m - --force")
	e.says("headroom cleanup --helm-release=headroom", "Helm is not uninstalling")
	selector := e.kubectl("get", "daemonset", "headroom-agent", "--namespace", cluster.Namespace,
		"--output=jsonpath={.spec.template.spec.nodeSelector}")
	e.must(unless(!strings.Contains(selector, "stopped"), "the agents were stopped: %s", selector))
}

func theCleanupLosesNoWork(e *env) {
	e.apply("default", `{apiVersion: v1, kind: Node, metadata: {name: lender}}`,
		`{apiVersion: v1, kind: Namespace, metadata: {name: borrowing, labels: {headroom.dev/borrow: allowed}}}`)
	e.kubectl("patch", "node", "lender", "--subresource=status", "--field-manager=headroom-agent",
		"--patch", `{"status":{"capacity":{"kubernetes.io/batch-cpu":"1000"}}}`)
	const spec = `spec: {nodeName: lender, priorityClassName: headroom-borrower, restartPolicy: Never,
		containers: [{name: main, image: none, resources: {limits: {kubernetes.io/batch-cpu: 100}}}]}`
	e.says("kubectl get serviceaccount default --namespace=borrowing")
	e.apply("borrowing", `{apiVersion: v1, kind: Pod, metadata: {name: bare}, `+spec+`}`,
		`{apiVersion: batch/v1, kind: Job, metadata: {name: converted}, spec: {template: {`+spec+`}}}`)
	e.says("kubectl get pods --namespace=borrowing", "converted-")

	e.must(e.outcome(false, []string{"headroom", "cleanup"}, "nothing was changed", "cleanup --force",
		"borrowing/bare: it has no controller", "its manifest requests lent resources itself"))
	changes := e.kubectl("get", "daemonsets,priorityclasses,pods", "--all-namespaces", "--output=json")
	e.must(unless(!strings.Contains(changes, "cleanup.headroom.dev/") && !strings.Contains(changes, "DisruptionTarget"),
		"the refused cleanup changed something"))

	// No kubelet ends the pods, so it gives up.
	e.must(e.outcome(false, strings.Fields("headroom cleanup --force --timeout=1s"), "evict borrowing/bare"))
	e.kubectl("delete", "jobs,pods", "--all", "--namespace=borrowing", "--force", "--wait=false")
	e.kubectl("delete", "node", "lender")
}

func renderedManifestsSuitTheirTools(e *env) {
	render := "helm template headroom " + e.cluster.Chart + " --namespace " + cluster.Namespace +
		" --set scheduler.enabled=true,scheduler.plugins.gang.enabled=true "
	const policy, privileged = "kind: MutatingAdmissionPolicy", "resourceNames: [privileged]"
	for flags, c := range map[string]struct{ has, lacks string }{
		"":                         {"argocd.argoproj.io/sync-options: Prune=false", "helm.sh/hook"},
		"--kube-version 1.35.3":    {"its admission policy is left out", policy},
		"--kube-version 1.37.0":    {policy, privileged},
		"--set borrow.policy=true": {policy, "policy is left out"},
		"--api-versions security.openshift.io/v1": {privileged, policy},
	} {
		words := strings.Fields(render + flags)
		out, ok := e.attempt(words[0], words[1:]...)
		if !ok || !strings.Contains(out, c.has) || strings.Contains(out, c.lacks) {
			e.Errorf("with %q, the output should have %q and lack %q: %.300s", flags, c.has, c.lacks, out)
		}
	}
}
