package podgroup

import (
	"cmp"
	"slices"
	"strconv"
	"strings"

	batchv1 "k8s.io/api/batch/v1"
	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/sets"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/central/jobs"
	"github.com/headroom-dev/headroom/internal/koordinator"
)

// Index is the name of the index that Indexers adds.
const Index = "headroom-gang"

// NameOf returns the gang of a pod, or of a Job's pods. Its Name is empty if there is none.
func NameOf(object metav1.Object) cache.ObjectName {
	name := cache.ObjectName{Namespace: object.GetNamespace()}
	if job, isJob := object.(*batchv1.Job); isJob {
		object = &job.Spec.Template
	}
	name.Name = koordinator.GangOf(object)
	return name
}

// Indexers indexes pods or Jobs by their gang.
func Indexers() cache.Indexers {
	return cache.Indexers{Index: func(object any) ([]string, error) {
		if name := NameOf(object.(metav1.Object)); name.Name != "" {
			return []string{name.String()}, nil
		}
		return nil, nil
	}}
}

// Members is a gang's current run.
type Members struct {
	// Live are the pods that have not ended and are not being deleted, sorted by name.
	Live              []*corev1.Pod
	Succeeded, Failed int
	// Abandoned counts the indexes that a Job will not try again.
	Abandoned int
}

// Done counts the members that will never need a node again.
func (m Members) Done() int { return m.Succeeded + m.Abandoned }

// Count takes all the pods and Jobs that name a gang. If a pod is listed twice, its first entry counts.
func Count(pods []*corev1.Pod, owners []*batchv1.Job) (m Members) {
	seen := sets.New[types.UID]()
	runs := sets.New[string]()
	var ended []*corev1.Pod
	for _, pod := range pods {
		switch {
		// A pod that is deleted can end as Succeeded, too.
		case seen.Has(pod.UID) || pod.DeletionTimestamp != nil:
		case jobs.Ended(pod):
			ended = append(ended, pod)
		default:
			m.Live = append(m.Live, pod)
			runs.Insert(runOf(pod.Labels, OwnerOf(pod)))
		}
		seen.Insert(pod.UID)
	}
	slices.SortFunc(m.Live, func(a, b *corev1.Pod) int { return cmp.Compare(a.Name, b.Name) })
	if len(m.Live) == 0 && len(owners) > 0 {
		newest := slices.MaxFunc(owners, func(a, b *batchv1.Job) int {
			return a.CreationTimestamp.Compare(b.CreationTimestamp.Time)
		})
		runs.Insert(runOf(newest.Spec.Template.Labels, newest.UID))
	}

	succeeded := map[types.UID]int{}
	for _, pod := range ended {
		switch {
		case len(runs) > 0 && !runs.Has(runOf(pod.Labels, OwnerOf(pod))):
		case pod.Status.Phase == corev1.PodSucceeded:
			succeeded[OwnerOf(pod)]++
		default:
			m.Failed++
		}
	}
	for _, job := range owners {
		if runs.Has(runOf(job.Spec.Template.Labels, job.UID)) {
			// A Job remembers the pods that have been collected.
			succeeded[job.UID] = max(succeeded[job.UID], succeededOf(job))
			m.Abandoned += countIndexes(job.Status.FailedIndexes)
		}
	}
	for _, count := range succeeded {
		m.Succeeded += count
	}
	return m
}

// OwnerOf is the UID of a pod's controller, or empty.
func OwnerOf(pod *corev1.Pod) types.UID {
	if owner := metav1.GetControllerOfNoCopy(pod); owner != nil {
		return owner.UID
	}
	return ""
}

// runOf tells a gang's run from an earlier one under the same name. The Jobs of a JobSet are one run.
func runOf(labels map[string]string, owner types.UID) string {
	return cmp.Or(labels["jobset.sigs.k8s.io/jobset-uid"], string(owner))
}

func succeededOf(job *batchv1.Job) int {
	count := int(job.Status.Succeeded)
	if uncounted := job.Status.UncountedTerminatedPods; uncounted != nil {
		count += len(uncounted.Succeeded)
	}
	return count
}

// countIndexes reads a list such as "1,3-5".
func countIndexes(list *string) (count int) {
	if list == nil || *list == "" {
		return 0
	}
	for span := range strings.SplitSeq(*list, ",") {
		from, to, _ := strings.Cut(span, "-")
		first, _ := strconv.Atoi(from)
		last, _ := strconv.Atoi(cmp.Or(to, from))
		count += last - first + 1
	}
	return count
}
