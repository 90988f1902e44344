package fallback

import (
	"cmp"
	"context"
	"errors"
	"maps"
	"strings"
	"time"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/central/controller/work"
	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/workload"
)

const (
	// refusalLasts is how long the API server's refusal of a placeholder stands for all of its size in its namespace.
	refusalLasts = 5 * time.Second
	// idleMemory is what the placeholder's program needs.
	idleMemory api.Bytes = 32 << 20
	nobody     int64     = 65532
)

type size struct {
	namespace string
	workload.Amount
}

// create returns the API server's refusal as text. nodes narrows the nodes that the pod itself may go to.
func (c *controller) create(
	ctx context.Context, s state, pod *corev1.Pod, nodes work.Placement,
) (refusal string, err error) {
	key := size{pod.Namespace, borrow.Amount(pod)}
	if last, found := c.refusals.get(key); found {
		c.syncAfter(s.group, refusalLasts)
		return last, nil
	}
	pods := c.Client.CoreV1().Pods(pod.Namespace)
	whole, err := pods.Get(ctx, pod.Name, metav1.GetOptions{})
	if err != nil || whole.UID != pod.UID || whole.Spec.NodeName != "" {
		return "", err
	}
	placeholder := newPlaceholder(whole, c.PlaceholderImage)
	nodes.Confine(&placeholder.Spec)
	if failed, found := c.failedNodes.get(pod.UID); found {
		avoid(&placeholder.Spec, failed)
	}
	_, err = pods.Create(ctx, placeholder, metav1.CreateOptions{})
	switch {
	case apierrors.IsAlreadyExists(err):
		return "", nil
	case apierrors.IsForbidden(err) || apierrors.IsInvalid(err) || apierrors.IsBadRequest(err):
		refusal = strings.ReplaceAll(err.Error(), `pods "`+placeholder.Name+`" is forbidden: `, "")
		c.refusals.set(key, refusal)
		c.syncAfter(s.group, refusalLasts)
		return refusal, nil
	}
	return "", err
}

// newPlaceholder can go wherever its borrower can. It passes the restricted Pod Security Standard.
func newPlaceholder(pod *corev1.Pod, image string) *corev1.Pod {
	amount := borrow.Amount(pod)
	// A CPU limit that equalled the request could take whole cores from the shared pool.
	limits := workload.Amount{CPU: amount.CPU + 10, Memory: max(amount.Memory, idleMemory)}
	placeholder := &corev1.Pod{
		ObjectMeta: metav1.ObjectMeta{
			Name: borrow.PlaceholderName(pod.UID),
			Labels: map[string]string{
				workload.PlaceholderLabel: string(pod.UID), api.BorrowKey: "false", api.ClassKey: string(api.ClassNone),
				"sidecar.istio.io/inject": "false",
			},
			Annotations: map[string]string{"linkerd.io/inject": "disabled"},
			OwnerReferences: []metav1.OwnerReference{
				{APIVersion: "v1", Kind: "Pod", Name: pod.Name, UID: pod.UID, Controller: new(true)},
			},
		},
		Spec: corev1.PodSpec{
			NodeSelector: pod.Spec.NodeSelector, Affinity: pod.Spec.Affinity, Tolerations: pod.Spec.Tolerations,
			ImagePullSecrets:             pod.Spec.ImagePullSecrets,
			PriorityClassName:            "headroom-placeholder",
			AutomountServiceAccountToken: new(false), EnableServiceLinks: new(false),
			TerminationGracePeriodSeconds: new(int64(0)),
			// This decides the scope of a quota.
			ActiveDeadlineSeconds: pod.Spec.ActiveDeadlineSeconds,
			Containers: []corev1.Container{{
				Name: "placeholder", Image: image, ImagePullPolicy: corev1.PullIfNotPresent,
				Command:   []string{"/" + borrow.ControllerName, "placeholder"},
				Resources: corev1.ResourceRequirements{Requests: amount.Native(), Limits: limits.Native()},
				SecurityContext: &corev1.SecurityContext{
					RunAsNonRoot: new(true), RunAsUser: new(userOf(pod)),
					AllowPrivilegeEscalation: new(false), ReadOnlyRootFilesystem: new(true),
					Capabilities:   &corev1.Capabilities{Drop: []corev1.Capability{"ALL"}},
					SeccompProfile: &corev1.SeccompProfile{Type: corev1.SeccompProfileTypeRuntimeDefault},
				},
			}},
		},
	}
	if job := borrow.JobOf(pod); job != nil {
		placeholder.Labels[jobLabel] = string(job.UID)
	}
	softenAntiAffinity(placeholder.Spec.Affinity)
	avoidCrowdedNodes(&placeholder.Spec)
	// A claim is not mounted, but it ties the placeholder to its volume's zone.
	for _, volume := range pod.Spec.Volumes {
		if volume.PersistentVolumeClaim != nil {
			placeholder.Spec.Volumes = append(placeholder.Spec.Volumes, volume)
		}
	}
	return placeholder
}

// softenAntiAffinity is needed because a required term works both ways, and may match the borrower itself.
func softenAntiAffinity(affinity *corev1.Affinity) {
	if affinity == nil || affinity.PodAntiAffinity == nil {
		return
	}
	terms := affinity.PodAntiAffinity.PreferredDuringSchedulingIgnoredDuringExecution
	for _, term := range affinity.PodAntiAffinity.RequiredDuringSchedulingIgnoredDuringExecution {
		terms = append(terms, corev1.WeightedPodAffinityTerm{Weight: 100, PodAffinityTerm: term})
	}
	affinity.PodAntiAffinity = &corev1.PodAntiAffinity{PreferredDuringSchedulingIgnoredDuringExecution: terms}
}

// userOf follows the borrower, since OpenShift allows each namespace only its own range.
func userOf(pod *corev1.Pod) int64 {
	ofPod := ptr.Deref(pod.Spec.SecurityContext, corev1.PodSecurityContext{}).RunAsUser
	ofContainer := ptr.Deref(pod.Spec.Containers[0].SecurityContext, corev1.SecurityContext{}).RunAsUser
	return cmp.Or(ptr.Deref(ofContainer, 0), ptr.Deref(ofPod, 0), nobody)
}

func avoid(spec *corev1.PodSpec, nodes []string) {
	affinity := work.NodeAffinityOf(spec)
	term := corev1.PreferredSchedulingTerm{Weight: 100}
	term.Preference.MatchExpressions = []corev1.NodeSelectorRequirement{
		{Key: corev1.LabelHostname, Operator: corev1.NodeSelectorOpNotIn, Values: nodes},
	}
	affinity.PreferredDuringSchedulingIgnoredDuringExecution = append(
		affinity.PreferredDuringSchedulingIgnoredDuringExecution, term)
}

// deleteUnneeded keeps a placeholder while its borrower waits, or runs on its room. It takes the rest out of s.
func (c *controller) deleteUnneeded(ctx context.Context, s state) error {
	unneeded := maps.Clone(s.placeholders)
	for _, pod := range s.borrowers {
		placeholder := unneeded[pod.UID]
		if placeholder == nil || placeholder.Status.Phase == corev1.PodFailed {
			continue
		}
		_, fallsBack := c.wait(s, pod)
		_, lends := placeholder.Annotations[workload.PlaceholderLendsKey]
		if pod.Spec.NodeName == "" && fallsBack || lends && pod.Spec.NodeName == placeholder.Spec.NodeName {
			delete(unneeded, pod.UID)
		}
	}
	var problems []error
	for uid, placeholder := range unneeded {
		delete(s.placeholders, uid)
		problems = append(problems, c.remove(ctx, placeholder))
	}
	return errors.Join(problems...)
}

// remove fails if the placeholder has changed, since the cache may not show yet that it lends its room.
func (c *controller) remove(ctx context.Context, placeholder *corev1.Pod) error {
	return c.delete(ctx, placeholder, metav1.NewRVDeletionPrecondition(placeholder.ResourceVersion))
}

func (c *controller) delete(ctx context.Context, pod *corev1.Pod, options *metav1.DeleteOptions) error {
	if err := c.Client.CoreV1().Pods(pod.Namespace).Delete(ctx, pod.Name, *options); !apierrors.IsNotFound(err) {
		return err
	}
	return nil
}
