package workload

import (
	"strings"

	appsv1 "k8s.io/api/apps/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// Name is what people edit to change a pod, as KIND/NAME.
type Name string

// NameOf goes by the pod alone, so it needs no right to read the pod's owners.
func NameOf(pod metav1.Object) Name {
	owner := metav1.GetControllerOfNoCopy(pod)
	if owner == nil || owner.Kind == "Node" {
		return Name("Pod/" + pod.GetName())
	}
	hash := pod.GetLabels()[appsv1.DefaultDeploymentUniqueLabelKey]
	if deployment, found := strings.CutSuffix(owner.Name, "-"+hash); found && owner.Kind == "ReplicaSet" {
		return Name("Deployment/" + deployment)
	}
	// A CronJob ends its Jobs' names with their minute since 1970.
	const minuteDigits = 8
	base := strings.TrimRight(owner.Name, "0123456789")
	if owner.Kind == "Job" && strings.HasSuffix(base, "-") && len(owner.Name)-len(base) == minuteDigits {
		return Name("CronJob/" + strings.TrimSuffix(base, "-"))
	}
	return Name(owner.Kind + "/" + owner.Name)
}

// IsJob reports a Job or a CronJob.
func (n Name) IsJob() bool {
	return strings.HasPrefix(string(n), "Job/") || strings.HasPrefix(string(n), "CronJob/")
}
