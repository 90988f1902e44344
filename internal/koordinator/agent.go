package koordinator

import (
	"path"
	"slices"
	"strings"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/utils/ptr"
)

// IsKoordlet reports whether a pod is Koordinator's node agent, or ACK's. A name is not enough, since any
// tenant could then stop Headroom: the pod must also have privileges, or a namespace, that only an operator gives.
func IsKoordlet(pod *corev1.Pod) bool {
	inSystem := pod.Namespace == metav1.NamespaceSystem || pod.Namespace == "koordinator-system"
	return slices.ContainsFunc(pod.Spec.Containers, func(c corev1.Container) bool {
		privileged := c.SecurityContext != nil && ptr.Deref(c.SecurityContext.Privileged, false)
		image, _, _ := strings.Cut(c.Image, "@")
		image, _, _ = strings.Cut(path.Base(image), ":")
		return (privileged || inSystem) && (namesKoordlet(c.Name) || namesKoordlet(image))
	})
}

func namesKoordlet(name string) bool { return name == "koordlet" || name == "ack-koordlet" }

// KoordletLimits reports whether a koordlet would enforce a pod's limits on lent resources.
func KoordletLimits(pod *corev1.Pod) bool { return pod.Labels[qosClassLabel] == "BE" }
