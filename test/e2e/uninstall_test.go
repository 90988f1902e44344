package e2e

import (
	"slices"
	"testing"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

// The long run's TestOperatorsWeek compares much more, on both nodes.
func TestUninstall(t *testing.T) {
	on(t, "host", func(e *env) {
		e.step("Helm restores the node", uninstallRestoresTheNode)
		e.step("rendered manifests install and clean up", renderedManifestsInstall)
	})
}

func uninstallRestoresTheNode(e *env) {
	original := e.stockFiles()
	unshaped := e.shaping(e.shapes()...)
	e.configure(statedLink + fixed(api.MethodCPUSet))
	e.farClient()
	e.mark(e.shapes()...)
	e.spin(1, e.burstable)
	e.awaitLimited()
	e.awaitShaped(e.burstable)

	e.uninstall()
	if now := e.cpuFiles(); !slices.Equal(now, original) {
		e.Errorf("the uninstall left files changed:\n%s", only(now, original))
	}
	if now := e.shaping(e.shapes()...); now != unshaped {
		e.Errorf("the uninstall left\n%s\nin place of\n%s", now, unshaped)
	}
	e.awaitFree(e.burstable)
	e.expectUndisturbed(append(e.shapes(), e.service)...)
}

func renderedManifestsInstall(e *env) {
	rendered, err := cluster.Run(e.ctx, "helm", "template", "headroom", e.cluster.Chart,
		"--namespace", cluster.Namespace, "--set", "image.repository=lab.local/headroom-agent,image.tag=dev")
	e.must(err)
	manifests := e.file(rendered)
	e.kubectl("apply", "--filename", manifests)
	e.Cleanup(func() {
		e.kubectl("delete", "--filename", manifests)
		e.kubectl("wait", "--for=delete", "--timeout=2m", "pods", "--namespace", cluster.Namespace,
			"--selector=app.kubernetes.io/part-of=headroom")
	})
	// It is not tried again: it must wait for the agents by itself.
	e.must(e.outcome(true, []string{"headroom", "doctor"}, "1 of 1 nodes report"))
	e.kubectl("apply", "--filename", manifests)
	e.mark(e.burstable)
	e.awaitFile(e.node.WeightFile(e.burstable.Cgroup), e.lowestWeight())

	e.must(e.outcome(true, []string{"headroom", "cleanup"}, "Nothing of Headroom's is left"))
	e.awaitFile(e.node.WeightFile(e.burstable.Cgroup), e.node.Either("614", "24"))
	e.says("headroom status", "host NoAgent")
	e.refuses("headroom doctor", "headroom cleanup has stopped the agents")
}
