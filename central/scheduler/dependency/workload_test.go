package dependency

import (
	"fmt"
	"strings"
	"testing"

	appsv1 "k8s.io/api/apps/v1"
	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestWhatAPodWaitsFor(t *testing.T) {
	named := func(name string) metav1.ObjectMeta { return metav1.ObjectMeta{Namespace: "default", Name: name} }
	deploy := func(name string, ready int32, after string) *appsv1.Deployment {
		d := &appsv1.Deployment{ObjectMeta: named(name)}
		d.Spec.Replicas = new(int32(2))
		d.Status.ReadyReplicas = ready
		d.Spec.Template.Annotations = map[string]string{afterKey: after}
		return d
	}
	ended := func(name string, how batchv1.JobConditionType) *batchv1.Job {
		conditions := []batchv1.JobCondition{{Type: how, Status: corev1.ConditionTrue}}
		return &batchv1.Job{ObjectMeta: named(name), Status: batchv1.JobStatus{Conditions: conditions}}
	}
	visibleTo := func(list string) map[string]string { return map[string]string{jobs.VisibleToKey: list} }
	elsewhere := func(namespace, list string, d *appsv1.Deployment) *appsv1.Deployment {
		d.Namespace = namespace
		d.Annotations = visibleTo(list)
		return d
	}
	visibility := jobs.Grants{Key: jobs.VisibleToKey, Namespaces: schedtest.Lister(corelisters.NewNamespaceLister,
		&corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "open", Annotations: visibleTo("default")}})}
	const hidden = " (it does not exist, or is not visible: " + jobs.VisibleToKey + " must list default)"
	g := graph{}
	for _, object := range []metav1.Object{
		deploy("up", 2, "deployment/half"),
		deploy("half", 1, "deployment/up"),
		deploy("self", 0, "deployment/self"),
		deploy("behind", 0, "deployment/up deployment/self"),
		ended("done", batchv1.JobComplete),
		ended("broken", batchv1.JobFailed),
		&appsv1.DaemonSet{ObjectMeta: named("nowhere")},
		&appsv1.StatefulSet{
			ObjectMeta: metav1.ObjectMeta{Namespace: "data", Name: "db", Annotations: visibleTo("other, default")},
			Status:     appsv1.StatefulSetStatus{ReadyReplicas: 1},
		},
		elsewhere("bank", "", deploy("ledger", 2, "")),
		elsewhere("bank", "other", deploy("vault", 0, "deployment/gate")),
		elsewhere("bank", "*", deploy("gate", 1, "deployment/vault")),
		elsewhere("open", "", deploy("half", 1, "")),
	} {
		r, w := describe(object)
		g[r] = w
	}
	for after, want := range map[string]string{
		"": "<nil>", "Deployment/up,job/done\n data/statefulset/db": "<nil>",
		"deployment/half": "waits for deployment/half (1 of 2 pods are ready)",
		"job/broken, other/job/done": "waits for job/broken (it has failed) " +
			"and other/job/done" + hidden,
		"job/none":                          "waits for job/none (it does not exist)",
		"bank/deployment/ledger":            hidden,
		"bank/deployment/vault":             hidden,
		"bank/deployment/gate":              "waits for bank/deployment/gate (1 of 2 pods are ready)",
		"open/deployment/half":              "(1 of 2 pods are ready)",
		"daemonset/nowhere":                 "(it has no pods)",
		"deployment/up, deployment/behind ": "form a cycle: deployment/self -> deployment/self",
		"service/db":                        `"service" is not one of deployment, statefulset, daemonset, job`,
		"deployment/":                       "is not KIND/NAME or NAMESPACE/KIND/NAME",
	} {
		pod := schedtest.Pod("pod", "", 1, 1)
		pod.Annotations[afterKey] = after
		if got := fmt.Sprint(g.check(pod, visibility)); !strings.HasSuffix(got, want) {
			t.Errorf("%q gave %s, not %s", after, got, want)
		}
	}
}

func TestTheAgentKnowsTheAnnotations(t *testing.T) {
	schedtest.AgentKnows(t, afterKey, jobs.VisibleToKey)
}

// Any reference that parses must parse to the same value after it is formatted.
func FuzzAfter(f *testing.F) {
	for _, seed := range []string{"", "job/a", "other/Deployment/db, statefulset/a.b", "job//", "default/job/default"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		refs, _ := parse(text, "default")
		for _, r := range refs {
			if again, err := parse(r.relativeTo("default"), "default"); len(again) != 1 || again[0] != r {
				t.Errorf("%v reads back as %v, %v", r, again, err)
			}
		}
	})
}
