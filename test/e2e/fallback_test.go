package e2e

import (
	"fmt"
	"net/http"
	"slices"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

func fallbackCases() []testCase {
	return []testCase{
		{"a Job falls back", aJobFallsBack},
		{"a Job borrows again", aJobBorrowsAgain},
		{"a bare pod is lent its placeholder's room", aBarePodIsLentItsPlaceholdersRoom},
		{"placeholders leave slots for their borrowers", placeholdersLeaveSlots},
		{"another node is tried", anotherNodeIsTried},
		{"a converted manifest falls back", aConvertedManifestFallsBack},
		{"a fallback that would not help", aFallbackThatWouldNotHelp},
		{"gated time is not waiting", gatedTimeIsNotWaiting},
		{"every borrower has a wait", everyBorrowerHasAWait},
		{"a runner's build borrows on its node", aRunnersBuildBorrowsOnItsNode},
		{"a Job that was evicted twice is ordinary", aJobEvictedTwiceIsOrdinary},
		{"the ledger outlasts a node", theLedgerOutlastsANode},
		{"a queue decides", aQueueDecides},
	}
}

// lendingFleet has one node of 4 CPUs that lends one, and a namespace that borrows.
func (e *env) lendingFleet() *fleet.Fleet {
	e.Helper()
	f := e.fleet(1, amount(4000, 16<<10))
	e.must(f.Offer(e.ctx, f.Nodes[0], amount(1000, 1024)))
	e.team(f.Name, borrowLabel)
	return f
}

func onFleet(f *fleet.Fleet, restartPolicy string, cpus int) string {
	return fmt.Sprintf("restartPolicy: %s, nodeSelector: {fleet: %s}, tolerations: [{operator: Exists}], %s",
		restartPolicy, f.Name, strings.Replace(oneContainer, "cpu: 1", fmt.Sprint("cpu: ", cpus), 1))
}

func waitFor(wait string) string { return "annotations: {" + api.BorrowWaitKey + ": " + wait + "}" }

func barePod(name, metadata, spec string) string {
	return fmt.Sprintf("{apiVersion: v1, kind: Pod, metadata: {name: %s, %s}, spec: {%s}}", name, metadata, spec)
}

func requestsQuota(cpu string) string {
	return "{apiVersion: v1, kind: ResourceQuota, metadata: {name: team}, spec: {hard: {requests.cpu: " + cpu + "}}}"
}

func isPlaceholder(pod *corev1.Pod) bool { return pod.Labels[workload.PlaceholderLabel] != "" }

func hasBorrowed(pod *corev1.Pod) bool { return borrow.Converted(pod) && pod.Spec.NodeName != "" }

func lendsRoom(pod *corev1.Pod) bool { return pod.Annotations[workload.PlaceholderLendsKey] != "" }

// awaitPod returns one of a namespace's pods that matches.
func (e *env) awaitPod(namespace, what string, matches func(*corev1.Pod) bool) (found *corev1.Pod) {
	e.Helper()
	e.await(func() error {
		for _, pod := range e.podsIn(namespace) {
			if matches(&pod) {
				found = &pod
				return nil
			}
		}
		return fmt.Errorf("no pod %s: %s", what, e.kubectl("get", "pods", "--output=wide", "--namespace", namespace))
	})
	return found
}

func (e *env) awaitNoPlaceholder(namespace string) {
	e.Helper()
	e.await(func() error {
		left := e.kubectl("get", "pods", "--namespace", namespace, "-o=name", "--selector="+workload.PlaceholderLabel)
		return unless(left == "", "%s is left", left)
	})
}

// Two pods each want the node's whole offer.
func aJobFallsBack(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, jobManifest("job", "", "parallelism: 2, backoffLimit: 0,", onFleet(f, "OnFailure", 1)))
	before, err := f.Settle(e.ctx, 2)
	e.must(err)
	running := before[slices.IndexFunc(before, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })]

	e.kubectl("annotate", "job", "job", "--namespace", f.Name, api.BorrowWaitKey+"=10")
	e.awaitEvent("job,involvedObject.namespace="+f.Name, "InvalidAnnotation", "such as 90s")
	e.kubectl("annotate", "job", "job", "--namespace", f.Name, "--overwrite", api.BorrowWaitKey+"=2s")
	ordinary := e.awaitPod(f.Name, "is ordinary and bound", func(pod *corev1.Pod) bool {
		return pod.Spec.NodeName != "" && strings.Contains(summarise(pod), "main cpu=1; not borrowing: its Job waited")
	})
	e.awaitNoPlaceholder(f.Name)
	e.awaitPod(f.Name, "still borrows", func(pod *corev1.Pod) bool { return pod.UID == running.UID })
	e.says("headroom explain job "+f.Name+"/job", "2 active, 0 succeeded, 0 failed", "found no lent capacity in 2s")

	token := e.token(borrow.ControllerName)
	for _, c := range []struct{ method, path, want string }{
		{http.MethodDelete, cluster.PodPath(ordinary), "may touch only the pods of Jobs that were moved"},
		{http.MethodPatch, cluster.PodPath(running), "may change only a pod's finalizers"},
		{http.MethodPatch, cluster.PodPath(running) + "/status", "only of a batch pod that waits for a node"},
	} {
		err := e.cluster.Send(e.ctx, token, c.method, c.path, `{"metadata":{"labels":{"a":"b"}}}`)
		e.must(unless(strings.Contains(fmt.Sprint(err), c.want), "%s gave %v", c.method, err))
	}

	e.kubectl("delete", "job", "job", "--namespace", f.Name, "--wait=false")
	e.await(func() error {
		listed := e.kubectl("get", "priorityclass", borrow.PriorityClass, "--output=jsonpath={.metadata.annotations}")
		return unless(!strings.Contains(listed, string(running.OwnerReferences[0].UID)), "the class has %s", listed)
	})
}

// The node has ordinary room for one of the two pods.
func aJobBorrowsAgain(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, jobManifest("job", waitFor("0s"), "parallelism: 2, backoffLimit: 0,", onFleet(f, "Never", 3)))
	e.awaitPod(f.Name, "is ordinary and waits", func(pod *corev1.Pod) bool {
		return pod.Annotations[api.NotBorrowingKey] == borrow.JobFellBack && fleet.Refusal(pod) != ""
	})
	e.must(f.Offer(e.ctx, f.Nodes[0], amount(3000, 1024)))
	e.awaitPod(f.Name, "borrows", hasBorrowed)
	e.says("headroom explain job "+f.Name+"/job", "2 active, 0 succeeded, 0 failed")
}

// The test stands in for the agent, which raises the offer.
func aBarePodIsLentItsPlaceholdersRoom(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, requestsQuota("3"))
	e.says("kubectl describe quota --namespace "+f.Name, "requests.cpu 0")
	e.kubectl("label", "namespace", f.Name, "pod-security.kubernetes.io/enforce=baseline")
	e.apply(f.Name, barePod("older", waitFor("never"), onFleet(f, "Never", 2)))
	e.awaitRefusal(f, "older", api.BatchCPU)
	const alone = `, affinity: {podAntiAffinity: {requiredDuringSchedulingIgnoredDuringExecution: [
		{topologyKey: kubernetes.io/hostname, labelSelector: {matchLabels: {app: build}}}]}}`
	e.apply(f.Name, barePod("build", "labels: {app: build}, "+waitFor("1s"), onFleet(f, "Never", 2)+alone))
	placeholder := e.awaitPod(f.Name, "lends its room", lendsRoom)
	e.must(unless(*placeholder.Spec.PreemptionPolicy == corev1.PreemptNever, "it could preempt a borrower"))
	e.says("kubectl describe quota --namespace "+f.Name, "requests.cpu 2")
	e.says("headroom explain pod "+f.Name+"/build", "ordinary room is held for it on "+f.Nodes[0])
	e.awaitEvent("build,involvedObject.namespace="+f.Name, "FellBack", "a placeholder holds ordinary room")

	e.must(f.Offer(e.ctx, f.Nodes[0], workload.FromPod(placeholder).Held.Lent))
	build := e.awaitPod(f.Name, "has the room", func(pod *corev1.Pod) bool {
		return !isPlaceholder(pod) && pod.Spec.NodeName != ""
	})
	e.must(unless(build.Name == "build", "%s took the room", build.Name))
	e.must(f.Exit(e.ctx, build, 0, "Completed"))
	e.awaitNoPlaceholder(f.Name)

	_, err := admit[corev1.Pod](e, f.Name,
		barePod("forged", "labels: {"+workload.PlaceholderLabel+": x}", onFleet(f, "Always", 1)))
	e.must(unless(strings.Contains(fmt.Sprint(err), "only headroom-controller may"), "a forgery gave %v", err))
	_, err = admit[corev1.Pod](e, f.Name, barePod("other", "", onFleet(f, "Always", 1)),
		"--as=system:serviceaccount:"+cluster.Namespace+":"+borrow.ControllerName, "--validate=false")
	e.must(unless(strings.Contains(fmt.Sprint(err), "may create only a placeholder"), "another pod gave %v", err))
}

func placeholdersLeaveSlots(e *env) {
	const builds = 8
	f := e.lendingFleet()
	e.kubectl("patch", "node", f.Nodes[0], "--subresource=status", `--patch={"status":{"allocatable":{"pods":"5"}}}`)
	e.must(f.Offer(e.ctx, f.Nodes[0], workload.Amount{}))
	small := strings.Replace(onFleet(f, "Never", 1), "cpu: 1", "cpu: 100m", 1)
	small = strings.Replace(small, "nodeSelector: {", "nodeSelector: {pool: later, ", 1)
	var manifests []string
	for i := range builds {
		manifests = append(manifests, barePod(fmt.Sprint("build-", i), waitFor("0s"), small))
	}
	e.apply(f.Name, manifests...)
	_, err := f.Settle(e.ctx, 2*builds)
	e.must(err)
	nodes := e.simulateNodes(f, workload.Amount{}, time.Second)
	e.must(f.Label(e.ctx, f.Nodes[0], map[string]string{"pool": "later"}))
	e.await(func() error {
		isLeft := func(pod corev1.Pod) bool { return pod.Status.Phase != corev1.PodSucceeded }
		return unless(!slices.ContainsFunc(e.podsIn(f.Name), isLeft), "%s", e.kubectl("get", "pods", "-n", f.Name))
	})
	if wait := nodes.longestWait(); wait >= 90*time.Second {
		e.Errorf("a build waited %v", wait)
	}
}

func aConvertedManifestFallsBack(e *env) {
	f := e.lendingFleet()
	converted, _ := e.convert(jobManifest("large", "", "", onFleet(f, "Never", 3)), "")
	e.apply(f.Name, converted)
	pods, err := f.Settle(e.ctx, 1)
	e.must(err)
	const why = "it needs 3000m of CPU and 0Mi, and the largest offer is 1000m of CPU and 1024Mi"
	e.says("headroom explain pod "+f.Name+"/"+pods[0].Name, why, "Insufficient "+api.BatchCPU)
	e.says("headroom explain job "+f.Name+"/large", why)
	e.kubectl("annotate", "job", "large", "--namespace", f.Name, api.BorrowWaitKey+"=0s")
	held := workload.FromPod(e.awaitPod(f.Name, "lends its room", lendsRoom)).Held
	e.must(unless(held == workload.Held{For: pods[0].UID, Lent: amount(3000, 0)}, "it holds %+v", held))
}

func aFallbackThatWouldNotHelp(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, requestsQuota("1"))
	e.says("kubectl describe quota --namespace "+f.Name, "requests.cpu 0")
	elsewhere := strings.Replace(onFleet(f, "Never", 1), "nodeSelector: {", "nodeSelector: {pool: later, ", 1)
	e.apply(f.Name, jobManifest("quota", waitFor("0s"), "", onFleet(f, "Never", 2)),
		jobManifest("selector", waitFor("0s"), "", elsewhere))
	e.says("headroom explain job "+f.Name+"/quota", "1 active", "it cannot fall back", "exceeded quota: team")
	e.says("headroom explain job "+f.Name+"/selector", "1 active", "as soon as there is ordinary room")

	e.must(f.Offer(e.ctx, f.Nodes[0], amount(3000, 1024)))
	e.awaitPod(f.Name, "borrows", hasBorrowed)
	e.must(unless(e.fellBack(f.Name).Len() == 0, "a Job fell back"))
}

func gatedTimeIsNotWaiting(e *env) {
	const wait = 4 * time.Second
	f := e.lendingFleet()
	e.apply(f.Name, barePod("gated", waitFor(wait.String()),
		"schedulingGates: [{name: example.com/queue}], "+onFleet(f, "Never", 2)))
	e.awaitPod(f.Name, "is old", func(pod *corev1.Pod) bool { return time.Since(pod.CreationTimestamp.Time) > 2*wait })
	ungated := time.Now().Truncate(time.Second)
	e.kubectl("patch", "pod", "gated", "--namespace", f.Name, `--patch={"spec":{"schedulingGates":null}}`)
	if waited := e.awaitPod(f.Name, "is a placeholder", isPlaceholder).CreationTimestamp.Sub(ungated); waited < wait {
		e.Errorf("it fell back %v after its gate went", waited)
	}
}

func everyBorrowerHasAWait(e *env) {
	f := e.lendingFleet()
	byHand := strings.Replace(onFleet(f, "Never", 0), "cpu: 0", api.BatchCPU+": 9000", 1)
	e.apply(f.Name, jobManifest("job", "", "", onFleet(f, "Never", 9)),
		barePod("patient", waitFor("never"), onFleet(f, "Never", 9)), barePod("bare", "", onFleet(f, "Never", 9)),
		barePod("by-hand", "labels: {headroom.dev/borrow: 'false'}, "+waitFor("0s"),
			"priorityClassName: headroom-borrower, "+byHand))
	e.says("headroom explain pod "+f.Name+"/bare", "falls back to ordinary capacity in", "after waiting 1m0s")
	e.says("headroom explain job "+f.Name+"/job", "after waiting 10m0s")
	e.says("headroom explain pod "+f.Name+"/patient", "it never falls back")
	e.says("headroom explain pod "+f.Name+"/by-hand", "as soon as there is ordinary room", "Insufficient cpu")
}

// The fleet's node has a taint, which a pod that names its node need not tolerate.
func aRunnersBuildBorrowsOnItsNode(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, barePod("workflow", "labels: {runner-pod: runner}",
		"restartPolicy: Never, nodeName: "+f.Nodes[0]+", "+oneContainer))
	pod := e.awaitPod(f.Name, "is bound", func(pod *corev1.Pod) bool { return pod.Spec.NodeName == f.Nodes[0] })
	e.must(unless(strings.HasPrefix(summarise(pod), borrower), "it is %s", summarise(pod)))
}

func aQueueDecides(e *env) {
	e.awaitAdmitted("labelled", conversionCase{
		metadata: `labels: {kueue.x-k8s.io/managed: "true"}`, spec: oneContainer, want: leftAlone + "Kueue manages it",
	})
	e.awaitAdmitted("labelled", conversionCase{
		spec: "tolerations: [{key: " + borrow.OrdinaryToleration + ", operator: Exists}], " + oneContainer,
		want: leftAlone + "its queue admitted it on ordinary capacity",
	})
}

func barePodsRunWhileTheControllerIsDown(e *env) {
	alive := e.kubectl("get", "priorityclass", borrow.PriorityClass, "--output=jsonpath={.metadata.annotations}")
	e.must(unless(strings.Contains(alive, borrow.AliveKey), "the class has %s", alive))
	e.plane.stop(borrow.ControllerName)
	past := time.Now().Add(-2 * time.Second).UTC().Format(time.RFC3339)
	e.kubectl("annotate", "--overwrite", "priorityclass", borrow.PriorityClass, borrow.AliveKey+"="+past)
	e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: leftAlone + "headroom-controller is down"})
	e.awaitAdmitted("labelled", conversionCase{metadata: waitFor("never"), spec: oneContainer, want: borrower})
	e.startDeployment(borrow.ControllerName)
	e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: borrower})
}

// The chart's agents select Linux nodes with the label nowhere=x, and leave out virtual ones.
func barePodsRunWhereThereIsNoAgent(e *env) {
	const stays = leftAlone + "it selects no node that has an agent"
	f := e.fleet(3, amount(4000, 16<<10))
	e.team(f.Name, borrowLabel)
	e.plane.stop(borrow.ControllerName)
	e.startDeploymentWith(borrow.ControllerName)
	e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: stays})

	e.kubectl("label", "node", f.Nodes[0], "pool=plain", corev1.LabelOSStable+"=linux")
	e.kubectl("label", "node", f.Nodes[1], "nowhere=x", "type=virtual-kubelet", corev1.LabelOSStable+"=linux")
	e.kubectl("label", "node", f.Nodes[2], "nowhere=x", "pool=canary", corev1.LabelOSStable+"=linux")
	pools := func(terms ...string) string {
		return "affinity: {nodeAffinity: {requiredDuringSchedulingIgnoredDuringExecution: {nodeSelectorTerms: [" +
			"{matchExpressions: [{key: pool, operator: " +
			strings.Join(terms, "}]}, {matchExpressions: [{key: pool, operator: ") + "}]}]}}}, "
	}
	for _, c := range []conversionCase{
		{spec: "nodeSelector: {pool: canary}, ", want: borrower},
		{spec: "", want: borrower},
		{spec: "nodeSelector: {pool: plain}, ", want: stays},
		{spec: "nodeSelector: {pool: scaled-to-zero}, ", want: stays},
		{spec: "nodeSelector: {type: virtual-kubelet}, ", want: stays},
		{spec: "nodeSelector: {pool: plain}, ", metadata: waitFor("never"), want: borrower},
		{spec: pools("In, values: [plain]"), want: stays},
		{spec: pools("In, values: [plain, canary]"), want: borrower},
		{spec: pools("In, values: [plain]", "NotIn, values: [other]"), want: borrower},
		{spec: "nodeSelector: {pool: plain}, " + pools("Exists"), want: stays},
	} {
		c.spec += oneContainer
		e.awaitAdmitted("labelled", c)
	}

	// The agent's node is the fullest, so the scheduler would choose another.
	e.apply(f.Name, barePod("filler", "labels: {headroom.dev/borrow: 'false'}",
		"nodeName: "+f.Nodes[2]+", "+onFleet(f, "Never", 2)), barePod("build", waitFor("0s"), onFleet(f, "Never", 1)))
	held := e.awaitPod(f.Name, "lends its room", lendsRoom)
	e.must(unless(held.Spec.NodeName == f.Nodes[2], "room is held on %s, which has no agent", held.Spec.NodeName))

	e.plane.stop(borrow.ControllerName)
	e.startDeployment(borrow.ControllerName)
	e.awaitAdmitted("labelled", conversionCase{spec: "nodeSelector: {pool: plain}, " + oneContainer, want: borrower})
}

// The test stands in for the two minutes that the pod gets, by making the placeholder's loan older.
func anotherNodeIsTried(e *env) {
	f := e.fleet(2, amount(4000, 16<<10))
	e.team(f.Name, borrowLabel)
	e.apply(f.Name, barePod("build", waitFor("0s"), onFleet(f, "Never", 1)))
	first := e.awaitPod(f.Name, "lends its room", lendsRoom)
	past := time.Now().Add(-time.Hour).UTC().Format(time.RFC3339)
	e.must(e.cluster.Send(e.ctx, e.token(borrow.ControllerName), http.MethodPatch, cluster.PodPath(first),
		fmt.Sprintf(`{"metadata":{"annotations":{%q:%q}}}`, workload.PlaceholderLendsKey, past)))
	e.awaitEvent("build,involvedObject.namespace="+f.Name, "CannotFallBack", "another node is tried")
	second := e.awaitPod(f.Name, "lends another room", func(pod *corev1.Pod) bool {
		return lendsRoom(pod) && pod.UID != first.UID
	})
	e.must(unless(second.Spec.NodeName != first.Spec.NodeName, "%s was tried again", first.Spec.NodeName))
	e.must(f.Offer(e.ctx, second.Spec.NodeName, workload.FromPod(second).Held.Lent))
	e.awaitPod(f.Name, "has the room", hasBorrowed)
}

// bothKindsFallBack runs on a real node whose ordinary CPU the filler holds.
func bothKindsFallBack(e *env, filler *cluster.Pod) {
	e.configure("lending: {cpu: {rule: request, thresholdPercent: 1}}")
	e.awaitLent(func(l corev1.ResourceList) bool { return workload.Lent(l).CPU == 0 })
	half := filler.Spec.Containers[0].Resources.Requests.Cpu().MilliValue() / 2
	spec := podFields("Never", "-job=1s", fmt.Sprintf("resources: {limits: {cpu: %dm}}", half))
	e.ruledTeam("patient", borrowLabel)
	e.apply("patient", jobManifest("job", "", "backoffLimit: 0,", spec), barePod("bare", waitFor("1s"), spec))
	e.says("headroom explain job patient/job", "the largest offer is 0m of CPU", "count at their full requests")
	e.kubectl("annotate", "job", "job", "--namespace=patient", api.BorrowWaitKey+"=1s")
	e.says("headroom explain job patient/job", "as soon as there is ordinary room")

	// This is what an autoscaler buys a node for.
	waiting := e.awaitPod("patient", "is a placeholder", isPlaceholder)
	e.must(unless(*waiting.Spec.Priority == 0 && !borrow.IsBorrower(waiting), "it is %s", summarise(waiting)))
	e.awaitEvent(waiting.Name, "FailedScheduling", "Insufficient cpu")
	e.must(filler.Delete(e.ctx))
	e.awaitComplete("patient", "job")
	e.awaitPod("patient", "has run on held room", func(pod *corev1.Pod) bool {
		return pod.Name == "bare" && pod.Status.Phase == corev1.PodSucceeded
	})
	e.awaitNoPlaceholder("patient")
	e.awaitLent(func(l corev1.ResourceList) bool { return workload.Lent(l).CPU == 0 })
}
