package e2e

import (
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/test/cluster"
)

// TestUpgradeFromTheLastRelease installs its chart and its image, and runs the commands in CHANGELOG.md.
func TestUpgradeFromTheLastRelease(t *testing.T) {
	released := os.Getenv("HEADROOM_TEST_RELEASED")
	if released == "" {
		t.Skip("needs the last release, which make e2e builds from the checkout's history")
	}
	onNewestUninstalled(t, func(e *env) {
		stock := e.cpuFiles()
		_, err := cluster.Run(e.ctx, "helm", "install", "headroom", filepath.Join(released, "chart"), "--wait",
			"--namespace", cluster.Namespace, "--create-namespace",
			"--set", "image.repository=lab.local/headroom-agent,image.tag=released")
		e.must(err)
		borrowers := e.startBorrowersOfEveryKind()

		e.mark(e.shapes()...)
		e.markAs("latency", e.service)
		e.configure(fixed(api.MethodCPUSet))
		e.spin(1, e.shapes()...)
		e.awaitLimited()
		e.awaitRecord(e.service, "set", "saved CPU credit")
		stop := e.watchGaps(e.node.WeightFile(e.burstable.Cgroup), e.node.WeightFile(e.guaranteed.Cgroup))

		e.refuses("headroom doctor",
			"since it does not run to completion, so it needs the label itself: old-labelled/Deployment/manager ",
			"to ordinary capacity, since its Namespace does not allow borrowing: old-plain/Deployment/worker ",
			"refuses the new pods of these, since its Namespace does not allow borrowing: old-plain/CronJob/nightly ")
		e.runChangelog("old-plain")
		e.awaitLimited()
		if gap := stop(); gap > 0 {
			e.Errorf("a limit lapsed for %v", gap)
		}
		out, _ := e.attempt("headroom", "doctor")
		e.must(unless(!strings.Contains(out, "Upgrade"), "after the upgrade, doctor says %s", out))
		for _, before := range borrowers {
			now := e.pod(&cluster.Pod{Pod: before})
			harmed := now.UID != before.UID || now.DeletionTimestamp != nil || now.Status.Phase != corev1.PodRunning ||
				now.Status.ContainerStatuses[0].RestartCount > 0
			e.must(unless(!harmed, "%s has %+v", now.Name, now.Status))
		}

		// The Job has the last release's failure rule, under which this would have completed it.
		e.spin(0, e.shapes()...)
		e.awaitRoom()
		e.evict(borrowers[0])
		next := e.awaitOnlyPod("old-jobs", corev1.PodRunning)
		if next.UID == borrowers[0].UID || !borrow.Converted(next) {
			e.Errorf("after its eviction, the Job's pod is %s", summarise(next))
		}
		e.configure("mode: observe")
		e.awaitFiles(stock)
	})
}

// startBorrowersOfEveryKind returns their pods, with a Job's first.
func (e *env) startBorrowersOfEveryKind() (pods []*corev1.Pod) {
	e.Helper()
	const small = "resources: {requests: {cpu: 10m, memory: 32Mi}}"
	nightly, _ := e.convert(`{apiVersion: batch/v1, kind: CronJob, metadata: {name: nightly}, spec: {suspend: true,
		schedule: "0 0 * * *", jobTemplate: {spec: {template: {spec: {`+podFields("Never", "", small)+`}}}}}}`, "")
	e.awaitRoom()
	e.ruledTeam("old-jobs", borrowLabel, jobManifest("job", "", "backoffLimit: 0,", podFields("Never", "", small)))
	e.ruledTeam("old-labelled", borrowLabel, deploymentManifest("manager", podFields("Always", "", small)))
	e.ruledTeam("old-plain", "", borrowingDeployment("worker", podFields("Always", "", small)), nightly)
	for _, namespace := range []string{"old-jobs", "old-labelled", "old-plain"} {
		pod := e.awaitOnlyPod(namespace, corev1.PodRunning)
		e.must(unless(borrow.Converted(pod), "under the last release, %s is %s", pod.Name, summarise(pod)))
		pods = append(pods, pod)
	}
	return pods
}

// runChangelog runs the first block of commands, which are the newest release's steps.
func (e *env) runChangelog(namespace string) {
	e.Helper()
	changelog, err := os.ReadFile(filepath.Join(e.cluster.Source, "CHANGELOG.md"))
	e.must(err)
	block := regexp.MustCompile("(?s)```sh\n(.*?)```").FindStringSubmatch(string(changelog))[1]
	local := strings.NewReplacer("charts/headroom", e.cluster.Chart, "NAMESPACE", namespace, "TAG", "dev")
	// The first doctor fails, to stop a pipeline, so only the last command must succeed.
	out, err := e.cluster.Command(e.ctx, "bash", "-xc", local.Replace(block)).CombinedOutput()
	e.must(unless(err == nil, "%v:\n%s", err, out))
}
