package e2e

import (
	"fmt"
	"slices"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/equality"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/test/fleet"
)

const (
	exitCodeRule   = `podFailurePolicy: {rules: [{action: FailJob, onExitCodes: {operator: NotIn, values: [1]}}]},`
	disruptionRule = `podFailurePolicy: {rules: [{action: FailJob, onPodConditions: [{type: DisruptionTarget}]}]},`
)

// Argo CD reports a Job as out of sync for good if a list in it differs from the manifest's.
func jobsKeepTheirManifests(e *env) {
	const never = "restartPolicy: Never, " + oneContainer
	e.team("unlabelled", "")
	for _, fields := range []string{"", "podReplacementPolicy: TerminatingOrFailed,", exitCodeRule, disruptionRule} {
		manifest := jobManifest("job", "", fields, never)
		plain, err := admit[batchv1.Job](e, "unlabelled", manifest)
		e.must(err)
		labelled, err := admit[batchv1.Job](e, "labelled", manifest)
		e.must(err)
		same := equality.Semantic.DeepEqual(labelled.Spec.PodFailurePolicy, plain.Spec.PodFailurePolicy) &&
			*labelled.Spec.PodReplacementPolicy == *plain.Spec.PodReplacementPolicy
		e.must(unless(same, "%s became %+v", manifest, labelled.Spec))
	}
}

// ending is how a kubelet reports that a pod has ended.
type ending func(*env, *fleet.Fleet, *corev1.Pod)

func exits(code int32, reason string) ending {
	return func(e *env, f *fleet.Fleet, pod *corev1.Pod) {
		e.must(f.Start(e.ctx, pod))
		e.must(f.Exit(e.ctx, pod, code, reason))
	}
}

func isEvictedAndExits(code int32) ending {
	return func(e *env, f *fleet.Fleet, pod *corev1.Pod) {
		e.must(f.Start(e.ctx, pod))
		e.must(f.Evict(e.ctx, pod))
		e.must(f.Exit(e.ctx, pod, code, ""))
		ended, err := f.Kube.CoreV1().Pods(f.Name).Get(e.ctx, pod.Name, metav1.GetOptions{})
		e.must(err)
		e.must(unless(ended.Status.Phase == corev1.PodFailed, "the evicted pod has %s", ended.Status.Phase))
	}
}

func isRejected(e *env, f *fleet.Fleet, pod *corev1.Pod) { e.must(f.Reject(e.ctx, pod)) }

// Each Job has one pod and no retry to spend.
func whatABorrowersEndMeans(e *env) {
	const (
		again      = "runs again"
		supervised = `ownerReferences: [
			{apiVersion: jobset.x-k8s.io/v1alpha2, kind: JobSet, name: a, uid: a, controller: true}]`
		limit = "resources: {limits: {memory: 64Mi}, "
	)
	var cases []testCase
	for _, c := range []struct {
		name, metadata, jobFields string
		// edit replaces a text in the pod's spec.
		edit    [2]string
		convert bool
		end     ending
		want    string
	}{
		{name: "success", end: exits(0, ""), want: "Complete"},
		{name: "its own failure", end: exits(1, ""), want: "Failed"},
		{name: "its own rule", jobFields: exitCodeRule, end: exits(2, ""), want: "Failed"},
		{name: "its own limit", edit: [2]string{"resources: {", limit}, end: exits(137, "OOMKilled"), want: "Failed"},
		{name: "the node's memory", end: exits(137, "OOMKilled"), want: again},
		{name: "a graceful shutdown", end: isEvictedAndExits(0), want: again},
		{name: "converted", convert: true, end: isEvictedAndExits(0), want: again},
		{name: "OnFailure", edit: [2]string{"Never", "OnFailure"}, end: isEvictedAndExits(143), want: again},
		{name: "a rule for exit codes", jobFields: exitCodeRule, end: isEvictedAndExits(0), want: again},
		{name: "a rule for its exit code", jobFields: exitCodeRule, end: isEvictedAndExits(143), want: again},
		{name: "that rule and the node's memory", jobFields: exitCodeRule, end: exits(137, "OOMKilled"), want: again},
		{name: "a rule for disruptions", jobFields: disruptionRule, end: isEvictedAndExits(0), want: "Failed"},
		{name: "a falling offer", end: isRejected, want: again},
		{name: "supervised", metadata: supervised, end: isEvictedAndExits(143), want: "Failed"},
		{
			name: "supervised and graceful", metadata: supervised, jobFields: exitCodeRule,
			end: isEvictedAndExits(0), want: "Failed",
		},
		{name: "supervised and rejected", metadata: supervised, end: isRejected, want: again},
	} {
		cases = append(cases, testCase{c.name, func(e *env) {
			f := e.lendingFleet()
			spec := strings.Replace(onFleet(f, "Never", 1), c.edit[0], c.edit[1], 1)
			manifest := jobManifest("job", c.metadata, "backoffLimit: 0, "+c.jobFields, spec)
			if c.convert {
				manifest, _ = e.convert(manifest, "")
			}
			e.apply(f.Name, manifest)
			e.placed(f, 1)
			pods, err := f.Pods(e.ctx)
			e.must(err)
			c.end(e, f, pods[0])
			var got string
			e.await(func() error {
				job, err := f.Kube.BatchV1().Jobs(f.Name).Get(e.ctx, "job", metav1.GetOptions{})
				e.must(err)
				now, err := f.Pods(e.ctx)
				e.must(err)
				got = verdict(job)
				if got == "" && slices.ContainsFunc(now, func(pod *corev1.Pod) bool { return pod.UID != pods[0].UID }) {
					got = again
				}
				return unless(got != "", "the Job has %+v", job.Status)
			})
			e.must(unless(got == c.want, "the Job %s, not %s", got, c.want))
		}})
	}
	e.sideBySide(cases...)
}

// verdict is Complete or Failed, and empty for a Job that has not ended.
func verdict(job *batchv1.Job) string {
	for _, c := range job.Status.Conditions {
		if c.Type == batchv1.JobComplete || c.Type == batchv1.JobFailed {
			return fmt.Sprint(c.Type)
		}
	}
	return ""
}
