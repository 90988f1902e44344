package podgroup

import (
	"fmt"
	"strings"
	"testing"
	"time"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/jobs/apis/sigs"
	"github.com/headroom-dev/headroom/test/schedtest"
)

func TestSettings(t *testing.T) {
	type marks = map[string]string
	group := &Object{Spec: sigs.PodGroupSpec{MinMember: 3, ScheduleTimeoutSeconds: 20}}
	for _, c := range []struct {
		group   *Object
		members []marks
		want    string
	}{
		{nil, []marks{{minimumAnnotation: "2"}, {}}, "2 10m0s [] false"},
		{
			group,
			[]marks{{minimumAnnotation: "2", timeoutAnnotation: "1h"}, {minimumAnnotation: "5", preferredKey: "rack"}},
			"3 20s [rack] false",
		},
		{group, []marks{{preferredKey: "host, rack", requiredKey: "rack,zone"}}, "3 20s [host rack zone] true"},
		{group, []marks{{groupsAnnotation: `["default/job"]`}}, "3 20s [] false"},
		{nil, []marks{{}}, "waits for a PodGroup"},
		{
			nil,
			[]marks{{minimumAnnotation: "2"}, {minimumAnnotation: "3"}},
			`disagree on min-available: pod-1 has "3", and pod-0 has "2"`,
		},
		{nil, []marks{{minimumAnnotation: "half"}}, `"half", is not a whole number`},
		{nil, []marks{{minimumAnnotation: "2", timeoutAnnotation: "30"}}, `"30", is not a duration`},
		{group, []marks{{EvictAfterKey: "600"}}, `"600" is not a duration`},
		{nil, []marks{{minimumAnnotation: "2", "node": "a"}, {minimumAnnotation: "3"}}, "3 10m0s"},
		{nil, []marks{{minimumAnnotation: "9", "pod-template-hash": "old"}, {minimumAnnotation: "3"}}, "3 10m0s"},
		{group, []marks{{requiredKey: "rack,,zone"}}, `"" is not a label key`},
		{group, []marks{{groupsAnnotation: `["default/job", "default/other"]`}}, "groups is not supported"},
	} {
		var members []*corev1.Pod
		for i, annotations := range c.members {
			members = append(members, schedtest.Pod(fmt.Sprint("pod-", i), "", 1, 1))
			members[i].Annotations = annotations
			members[i].Labels = annotations
			members[i].Spec.NodeName = annotations["node"]
			members[i].CreationTimestamp = metav1.Unix(int64(i), 0)
		}
		s, err := ReadSpec(cache.NewObjectName("default", "job"), c.group, members)
		got := fmt.Sprintln(s.Minimum, s.Timeout, s.Keys, s.Required)
		if err != nil {
			got = err.Error()
		}
		if !strings.Contains(got, c.want) {
			t.Errorf("%v gave %s, not %s", c.members, got, c.want)
		}
	}
}

func TestTheAgentKnowsTheAnnotations(t *testing.T) {
	schedtest.AgentKnows(t, preferredKey, requiredKey, EvictAfterKey)
}

func FuzzSettings(f *testing.F) {
	f.Add("2", "", "", "", "")
	f.Add("+9", "1h", `["default/job"]`, "host, rack", "rack,zone")
	f.Add("0", "-1s", "[", ",", " ")
	f.Fuzz(func(t *testing.T, minimum, timeout, groups, preferred, required string) {
		raw := rawSpec{minimum, timeout, timeout, groups, preferred, required}
		s, err := raw.parse(cache.NewObjectName("default", "job"))
		if err != nil {
			return
		}
		badKeys := len(s.Keys) > maxKeys || s.Required && len(s.Keys) == 0 || sets.New(s.Keys...).Len() != len(s.Keys)
		if s.Minimum < 1 || s.Timeout < time.Second || badKeys {
			t.Errorf("taken as %+v", s)
		}
	})
}

func TestWhoIsDone(t *testing.T) {
	pod := func(name string, owner types.UID, phase corev1.PodPhase, jobSet string) *corev1.Pod {
		p := schedtest.Pod(name, "job", 1, 1)
		p.OwnerReferences[0].UID = owner
		p.Status.Phase = phase
		p.Labels["jobset.sigs.k8s.io/jobset-uid"] = jobSet
		return p
	}
	job := func(uid types.UID, status batchv1.JobStatus) []*batchv1.Job {
		return []*batchv1.Job{{ObjectMeta: metav1.ObjectMeta{UID: uid}, Status: status}}
	}
	retry, done := pod("retry", "now", corev1.PodPending, ""), pod("done", "now", corev1.PodSucceeded, "")
	for name, c := range map[string]struct {
		pods []*corev1.Pod
		jobs []*batchv1.Job
		want int
	}{
		"a pod, once":       {[]*corev1.Pod{retry, done}, job("now", batchv1.JobStatus{Succeeded: 1}), 1},
		"collected pods":    {[]*corev1.Pod{retry}, job("now", batchv1.JobStatus{Succeeded: 2}), 2},
		"abandoned indexes": {[]*corev1.Pod{retry}, job("now", batchv1.JobStatus{FailedIndexes: new("1,3-5")}), 4},
		"no earlier run": {
			[]*corev1.Pod{retry, pod("old", "earlier", corev1.PodSucceeded, "")},
			job("earlier", batchv1.JobStatus{Succeeded: 3}), 0,
		},
		"a JobSet's other Job": {
			[]*corev1.Pod{pod("a", "one", corev1.PodPending, "set"), pod("b", "two", corev1.PodSucceeded, "set")},
			nil, 1,
		},
	} {
		if got := Count(c.pods, c.jobs).Done(); got != c.want {
			t.Errorf("%s: %d are done, not %d", name, got, c.want)
		}
	}
}
