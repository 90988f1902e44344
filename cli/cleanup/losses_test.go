package cleanup

import (
	"context"
	"fmt"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/cli/remote"
)

// run returns what a cleanup of the cluster wrote, and its warnings and its error as one text.
func (c *lendingCluster) run(t *testing.T, cleanup *Cleanup) (writes, said string) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		cluster, err := remote.New(&rest.Config{Host: "http://api.invalid", Transport: c}, "home")
		if err != nil {
			t.Fatal(err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
		defer cancel()
		cleanup.Cluster = cluster
		cleanup.Tell = func(_, _ string) {}
		cleanup.Warn = func(text string) { said += "warning: " + text + "\n" }
		err = cleanup.Run(ctx)
		said += fmt.Sprint("error: ", err)
	})
	return strings.Join(c.writes, ", "), said
}

func ownedBy(apiVersion, kind string) string {
	return fmt.Sprintf("ownerReferences: [{apiVersion: %s, kind: %s, name: owner, controller: true}]", apiVersion, kind)
}

func TestWhatCannotComeBackStopsTheCleanup(t *testing.T) {
	ofService := ownedBy(appsv1.SchemeGroupVersion.String(), "ReplicaSet")
	ofJob := ownedBy(batchv1.SchemeGroupVersion.String(), "Job")
	const lent = `fieldsV1: {"f:kubernetes.io/batch-cpu": {}}`
	for name, c := range map[string]struct {
		metadata, job, why string
		restart            corev1.RestartPolicy
		count              int
	}{
		"a bare pod":   {metadata: "labels: {}", why: "no controller"},
		"a service's":  {metadata: ofService},
		"an opted-out": {metadata: ofService + `, annotations: {headroom.dev/eviction: "off"}`, why: "opted out"},
		"one opted out for Koordinator": {
			metadata: ofService + `, annotations: {koordinator.sh/eviction-policy: "[]"}`, why: "opted out",
		},
		"a pipeline's": {
			metadata: ownedBy("tekton.dev/v1", "TaskRun"), restart: corev1.RestartPolicyNever,
			why: "its TaskRun may not run it again",
		},
		"a converted manifest's": {
			metadata: ofService + ", managedFields: [{" + lent + "}]", why: "requests lent resources itself",
		},
		"one whose status has them": {metadata: ofService + ", managedFields: [{subresource: status, " + lent + "}]"},
		"a Job's with retries":      {metadata: ofJob, job: "spec: {backoffLimit: 2}, status: {failed: 1}"},
		"a Job's last": {
			metadata: ofJob, job: "spec: {backoffLimit: 2}, status: {failed: 2}", why: "too few retries",
		},
		"more than a Job's retries": {
			metadata: ofJob, job: "spec: {backoffLimit: 1}", count: 2, why: "too few retries",
		},
		"a Job's that is free": {
			metadata: ofJob + ", labels: {job.headroom.dev/retries: free}", job: "spec: {backoffLimit: 0}",
		},
		"an index's last": {
			metadata: ofJob + `, annotations: {batch.kubernetes.io/job-index-failure-count: "1"}`,
			job:      "spec: {backoffLimit: 9, backoffLimitPerIndex: 1}", why: "too few retries",
		},
		"a Job's with rules": {
			metadata: ofJob, job: "spec: {backoffLimit: 6, podReplacementPolicy: Failed}", why: "count it as done",
		},
		"one that is ending": {metadata: `deletionTimestamp: "2000-01-01T00:00:00Z"`},
	} {
		t.Run(name, func(t *testing.T) {
			server := func() *lendingCluster {
				return &lendingCluster{metadata: c.metadata, restart: c.restart, job: c.job, count: c.count}
			}
			writes, said := server().run(t, &Cleanup{})
			listed := strings.Contains(said, "jobs/borrower-0: ") && strings.Contains(said, c.why)
			if c.why == "" && (writes == "" || listed) || c.why != "" && (writes != "" || !listed) {
				t.Fatalf("it made %q, and said %s", writes, said)
			}
			if c.why == "" {
				return
			}
			writes, said = server().run(t, &Cleanup{Force: true})
			if !strings.Contains(writes, "POST eviction") || said != "error: <nil>" {
				t.Errorf("forced, it made %q, and said %s", writes, said)
			}
			_, said = server().run(t, &Cleanup{DryRun: true})
			if !strings.Contains(said, c.why) || !strings.HasSuffix(said, "error: <nil>") {
				t.Errorf("a dry run said %s", said)
			}
		})
	}
}

func TestABarePodThatStartsMeanwhileIsNotEvicted(t *testing.T) {
	server := &lendingCluster{metadata: "labels: {}", startsLate: true}
	writes, said := server.run(t, &Cleanup{})
	if strings.Contains(writes, "eviction") || !strings.Contains(said, "no controller") {
		t.Errorf("it made %q, and said %s", writes, said)
	}
}

func TestAWaitingPodSpendsNoRetry(t *testing.T) {
	server := &lendingCluster{waits: true, metadata: ownedBy("batch/v1", "Job") +
		", finalizers: [batch.kubernetes.io/job-tracking], annotations: {headroom.dev/original-requests: cpu=1}"}
	writes, said := server.run(t, &Cleanup{})
	if !strings.Contains(writes, `PATCH borrower-0 ["batch.kubernetes.io/job-tracking"], POST eviction`) {
		t.Errorf("it made %q, and said %s", writes, said)
	}
}

func TestANodeDoesNotFailTheUninstall(t *testing.T) {
	for _, phase := range []corev1.PodPhase{corev1.PodFailed, corev1.PodPending} {
		_, said := (&lendingCluster{restorer: phase}).run(t, &Cleanup{SkipUnreachable: true})
		if !strings.Contains(said, "warning: node: ") || !strings.HasSuffix(said, "error: <nil>") {
			t.Errorf("with a pod that is %s, the hook said %s", phase, said)
		}
		_, said = (&lendingCluster{restorer: phase}).run(t, &Cleanup{})
		if !strings.Contains(said, "error: node: ") {
			t.Errorf("with a pod that is %s, the command said %s", phase, said)
		}
	}
}
