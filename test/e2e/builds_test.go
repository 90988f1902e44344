package e2e

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/util/sets"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

// TestBuildsInBursts makes bare pods as a CI manager does. Borrowing has its default values, and the test swings the
// offer through the node's configuration.
func TestBuildsInBursts(t *testing.T) {
	if !long() {
		t.Skip("it waits for the default borrow-wait; set LONG=1")
	}
	onNewest(t, func(e *env) {
		e.kubectl("delete", "pods", e.service.Name, e.burstable.Name)
		e.team("builds", borrowLabel, deploymentManifest("manager", podFields("Always", "", "")))
		e.Cleanup(func() { e.kubectl("delete", "namespace", "builds") })
		manager := e.awaitOnlyPod("builds", corev1.PodRunning)
		e.must(unless(!borrow.IsBorrower(manager), "the manager is %s", summarise(manager)))
		nothing := func() {
			e.configure("lending: {cpu: {rule: request, thresholdPercent: 1}}")
			e.awaitLent(func(l corev1.ResourceList) bool { return workload.Lent(l).CPU == 0 })
		}
		for i, burst := range []struct {
			builds       int
			before, then func()
			mustBorrow   bool
		}{
			{60, e.awaitRoom, func() {}, true},
			{30, nothing, func() {}, false},
			{30, e.awaitRoom, nothing, false},
			{20, nothing, e.awaitRoom, true},
			{60, e.awaitRoom, func() {}, true},
			{200, nothing, func() {}, false},
		} {
			burst.before()
			names := e.startBuilds(i, burst.builds)
			burst.then()
			longest, borrowed := e.awaitBuilds(names)
			e.Logf("of %d builds, %d borrowed, and the longest wait for a node was %v", burst.builds, borrowed, longest)
			// With their placeholders, these are more than the node has slots for, so its ordinary room is not free.
			fillsNode := burst.builds > 100
			if longest > 90*time.Second && !fillsNode || burst.mustBorrow && 10*borrowed < 9*burst.builds {
				e.Errorf("burst %d missed its targets", i)
			}
		}
		e.awaitNoPlaceholder("builds")
	})
}

func (e *env) startBuilds(burst, count int) (names []string) {
	spec := podFields("Never", "-job=2s", "resources: {requests: {cpu: 20m, memory: 16Mi}}")
	var manifests []string
	for i := range count {
		names = append(names, fmt.Sprintf("build-%d-%d", burst, i))
		manifests = append(manifests, barePod(names[i], "", spec))
	}
	e.apply("builds", manifests...)
	return names
}

func (e *env) awaitBuilds(names []string) (longestWait time.Duration, borrowed int) {
	e.Helper()
	patient := *e
	patient.patience = 5 * time.Minute
	var builds []corev1.Pod
	patient.await(func() error {
		isOther := func(p corev1.Pod) bool { return !slices.Contains(names, p.Name) }
		builds = slices.DeleteFunc(e.podsIn("builds"), isOther)
		for _, pod := range builds {
			e.must(unless(pod.Status.Phase != corev1.PodFailed, "%s failed: %s", pod.Name, pod.Status.Message))
			if pod.Status.Phase != corev1.PodSucceeded {
				return fmt.Errorf("%s is %s: %s", pod.Name, pod.Status.Phase, borrow.Scheduled(&pod).Message)
			}
		}
		return unless(len(builds) == len(names), "%d builds are left", len(builds))
	})
	fellBack := e.fellBack("builds")
	for _, pod := range builds {
		longestWait = max(longestWait, borrow.Scheduled(&pod).LastTransitionTime.Sub(pod.CreationTimestamp.Time))
		if borrow.Converted(&pod) && !fellBack.Has(pod.Name) {
			borrowed++
		}
	}
	return longestWait, borrowed
}

// fellBack names the objects that have the Event.
func (e *env) fellBack(namespace string) sets.Set[string] {
	return sets.New(strings.Fields(e.kubectl("get", "events", "--namespace", namespace,
		"--field-selector=reason=FellBack", "--output=jsonpath={.items[*].involvedObject.name}"))...)
}
