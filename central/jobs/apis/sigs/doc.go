// Package sigs defines the kinds of the API group scheduling.x-k8s.io, which SIG Scheduling's scheduler-plugins
// introduced. hack/generate limits the quantities in each spec to non-negative values of bounded length.
//
// +groupName=scheduling.x-k8s.io
// +versionName=v1alpha1
// +kubebuilder:validation:Optional
package sigs

import "k8s.io/apimachinery/pkg/runtime/schema"

// Resource qualifies a plural name with this group and version.
func Resource(plural string) schema.GroupVersionResource {
	return schema.GroupVersionResource{Group: "scheduling.x-k8s.io", Version: "v1alpha1", Resource: plural}
}
