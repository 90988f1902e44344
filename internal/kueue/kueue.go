// Package kueue has the parts of Kueue's objects that Headroom reads. See docs/jobs/kueue.md.
package kueue

import (
	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// LentLabel is "true" on a ResourceFlavor whose quota is lent capacity.
const LentLabel = "kueue.headroom.dev/lent"

// Resource takes a plural name.
func Resource(name string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "kueue.x-k8s.io", Version: "v1beta2", Resource: name}
}

// Flavor is a ResourceFlavor.
type Flavor struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		NodeLabels  map[string]string   `json:"nodeLabels"`
		Tolerations []corev1.Toleration `json:"tolerations"`
	} `json:"spec"`
}

// IsLent reports whether it has LentLabel.
func (f Flavor) IsLent() bool { return f.Labels[LentLabel] == "true" }

// ClusterQueue tries each group's flavors in their order.
type ClusterQueue struct {
	metav1.ObjectMeta `json:"metadata"`
	Spec              struct {
		ResourceGroups []struct {
			CoveredResources []corev1.ResourceName `json:"coveredResources"`
			Flavors          []FlavorQuotas        `json:"flavors"`
		} `json:"resourceGroups"`
	} `json:"spec"`
}

// FlavorQuotas is what a queue has of one flavor.
type FlavorQuotas struct {
	Name      string `json:"name"`
	Resources []struct {
		Name         corev1.ResourceName `json:"name"`
		NominalQuota resource.Quantity   `json:"nominalQuota"`
	} `json:"resources"`
}
