package e2e

import (
	"fmt"
	"net/http"
	"os"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

// TestBorrowing needs only the newest API server. TestUnmodifiedWorkloadsBorrow runs pods.
func TestBorrowing(t *testing.T) {
	onPlane(t, planeOptions{kubernetes: os.Getenv("HEADROOM_TEST_NEWEST")}, func(e *env) {
		// Argo CD leaves Leases out.
		e.deploy()
		e.plane.stop(borrow.ControllerName)
		e.kubectl("delete", "lease", borrow.ControllerName, "--namespace", cluster.Namespace)
		e.startDeployment(borrow.ControllerName)
		e.says("helm get notes headroom --namespace "+cluster.Namespace, "headroom.dev/borrow=true")
		e.prepareConversions()
		e.awaitAdmitted("labelled", conversionCase{spec: oneContainer, want: borrower})
		e.sideBySide(
			testCase{"the policy and convert agree", policyAndConvertAgree},
			testCase{"Jobs keep their manifests", jobsKeepTheirManifests},
			testCase{"what a borrower's end means", whatABorrowersEndMeans},
			testCase{"a namespace must allow borrowing", aNamespaceMustAllowBorrowing},
			testCase{"no pod is refused for the label", whatIsAdmittedWithoutTheLabelIsAdmittedWithIt},
			testCase{"a bare pod runs when its budget is spent", aBarePodRunsWhenItsBudgetIsSpent},
			testCase{"a borrower's weight is no request", aBorrowersWeightIsNoRequest},
			testCase{"a pod can be applied again", aPodCanBeAppliedAgain},
			testCase{"a webhook's defaults are borrowed", aWebhooksDefaultsAreBorrowed},
			testCase{"a pod's own label decides", aPodsOwnLabelDecides},
			testCase{"injected containers borrow too", injectedContainersBorrowToo},
			testCase{"a Job falls back", aJobFallsBack},
			testCase{"a converted manifest cannot fall back", aConvertedManifestCannotFallBack},
		)
		e.run("doctor names what is in the way", doctorNamesWhatIsInTheWay)
		e.run("the guard holds tenants", theGuardHoldsTenants)
		e.run("no pod is converted while no node lends", noPodIsConvertedWhileNoNodeLends)
		e.run("without the guard more pods borrow", withoutTheGuardMorePodsBorrow)
		e.run("infrastructure keeps its scheduler", infrastructureKeepsItsScheduler)
		e.run("a missing class blocks no pod", aMissingClassBlocksNoPod)
	})
}

// doctorPrints waits until headroom doctor prints some texts, whether or not it succeeds.
func (e *env) doctorPrints(wants ...string) {
	e.Helper()
	e.await(func() error {
		out, _ := e.attempt("headroom", "doctor")
		missing := slices.IndexFunc(wants, func(want string) bool { return !strings.Contains(out, want) })
		return unless(missing < 0, "doctor did not print all of %q: %s", wants, out)
	})
}

// lendingFleet has one node of 4 CPUs that lends one, and a namespace that borrows.
func (e *env) lendingFleet() *fleet.Fleet {
	e.Helper()
	f := e.fleet(1, amount(4000, 16<<10))
	const offer = `{"kubernetes.io/batch-cpu":"1000","kubernetes.io/batch-memory":"1Gi"}`
	e.kubectl("patch", "node", f.Nodes[0], "--subresource=status",
		fmt.Sprintf(`--patch={"status":{"capacity":%s,"allocatable":%[1]s}}`, offer))
	e.team(f.Name, borrowLabel)
	return f
}

func onFleet(f *fleet.Fleet, restartPolicy string) string {
	return fmt.Sprintf("restartPolicy: %s, nodeSelector: {fleet: %s}, tolerations: [{operator: Exists}], %s",
		restartPolicy, f.Name, oneContainer)
}

// Two pods each want the node's whole offer.
func aJobFallsBack(e *env) {
	f := e.lendingFleet()
	e.apply(f.Name, jobManifest("job", "", "parallelism: 2, backoffLimit: 0,", onFleet(f, "OnFailure")))
	before, err := f.Settle(e.ctx, 2)
	e.must(err)
	running := before[slices.IndexFunc(before, func(pod *corev1.Pod) bool { return pod.Spec.NodeName != "" })]

	e.kubectl("annotate", "job", "job", "--namespace", f.Name, api.BorrowWaitKey+"=10")
	e.awaitEvent("job,involvedObject.namespace="+f.Name, "InvalidAnnotation", "such as 90s")
	e.kubectl("annotate", "job", "job", "--namespace", f.Name, "--overwrite", api.BorrowWaitKey+"=2s")
	e.placed(f, 2)
	after, err := f.Pods(e.ctx)
	e.must(err)
	for _, pod := range after {
		kept := pod.UID == running.UID
		replaced := strings.Contains(summarise(pod), "main cpu=1; not borrowing: its Job waited")
		e.must(unless(kept != replaced, "%s is %s", pod.Name, summarise(pod)))
	}
	e.says("headroom explain job "+f.Name+"/job", "2 active, 0 succeeded, 0 failed", "found no lent capacity in 2s")

	token := e.token(borrow.ControllerName)
	for _, pod := range after {
		method, want := http.MethodDelete, "may touch only the pods of Jobs that were moved"
		if pod.UID == running.UID {
			method, want = http.MethodPatch, "may change only a pod's finalizers"
		}
		err := e.cluster.Send(e.ctx, token, method, cluster.PodPath(pod), `{"metadata":{"labels":{"a":"b"}}}`)
		e.must(unless(strings.Contains(fmt.Sprint(err), want), "%s gave %v", method, err))
	}

	e.kubectl("delete", "job", "job", "--namespace", f.Name, "--wait=false")
	e.await(func() error {
		listed := e.kubectl("get", "priorityclass", borrow.PriorityClass, "--output=jsonpath={.metadata.annotations}")
		return unless(!strings.Contains(listed, f.Name), "the class still has %s", listed)
	})
}

func aConvertedManifestCannotFallBack(e *env) {
	f := e.lendingFleet()
	big := strings.Replace(onFleet(f, "Never"), "cpu: 1", "cpu: 3", 1)
	converted, notes := e.convert(jobManifest("stuck", "annotations: {headroom.dev/borrow-wait: 0s}", "", big), "")
	e.must(unless(strings.Contains(notes, "cannot undo a conversion"), "convert said only %q", notes))
	e.apply(f.Name, converted)
	e.awaitEvent("stuck", "CannotFallBack", "pod template cannot change")
	pods, err := f.Settle(e.ctx, 1)
	e.must(err)
	e.must(unless(borrow.Amount(pods[0]) == workload.Amount{CPU: 3000}, "its pod is %s", summarise(pods[0])))
	const why = "it needs 3000m of CPU and 0Mi, and the largest offer is 1000m of CPU and 1024Mi"
	e.says("headroom explain pod "+f.Name+"/"+pods[0].Name, why, "Insufficient "+api.BatchCPU)
	e.says("headroom explain job "+f.Name+"/stuck", why)
}

func doctorNamesWhatIsInTheWay(e *env) {
	e.team("strict", borrowLabel+", annotations: {headroom.dev/borrow-wait: 1m}",
		borrowingDeployment("web", oneContainer),
		`{apiVersion: autoscaling/v2, kind: HorizontalPodAutoscaler, metadata: {name: web},
			spec: {maxReplicas: 2, scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: web}}}`,
		`{apiVersion: apps/v1, kind: Deployment, metadata: {name: scaler}, spec: {replicas: 0,
			selector: {matchLabels: {a: b}}, template: {metadata: {labels: {a: b}}, spec: {containers: [{name: main,
			image: "example.com/cluster-autoscaler:v1", args: [--balance-similar-node-groups]}]}}}}`)
	e.team("misspelt", `labels: {headroom.dev/borrow: "yes"}`)
	e.refuses("headroom doctor",
		"the DaemonSet has no pods",
		"LimitRanges limited these keep their namespace's pods from borrowing: ruled-0/rule",
		"HPAs limited these cannot scale pods that borrow: strict/web",
		"Controller failed headroom.dev/borrow-wait has no effect on: strict",
		"--balance-similar-node-groups finds no similar groups",
		`namespace misspelt: label headroom.dev/borrow: "yes" is not "true", "allowed" or "false"`)
}
