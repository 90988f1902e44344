package e2e

import (
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/test/cluster"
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
		e.sideBySide(append(fallbackCases(),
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
		)...)
		e.run("bare pods run while the controller is down", barePodsRunWhileTheControllerIsDown)
		e.run("bare pods run where there is no agent", barePodsRunWhereThereIsNoAgent)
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
