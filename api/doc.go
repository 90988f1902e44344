// Package api holds Headroom's public names: its resources, pod
// classes and the configuration. It is the only package offered as a library.
//
// +groupName=headroom.dev
// +versionName=v1alpha1
package api

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
)

// The API group and version of Headroom's resources.
const (
	Group   = "headroom.dev"
	Version = "v1alpha1"
)

// AddToScheme registers Headroom's resources.
func AddToScheme(s *runtime.Scheme) error {
	gv := schema.GroupVersion{Group: Group, Version: Version}
	s.AddKnownTypes(gv, &NodeMetric{}, &NodeMetricList{}, &NodeTopology{}, &NodeTopologyList{})
	s.AddKnownTypes(gv, &Trial{}, &TrialList{}, &HistoryRequest{}, &HistoryRequestList{})
	s.AddKnownTypes(gv, &Ledger{}, &LedgerList{}, &Usage{}, &UsageList{})
	metav1.AddToGroupVersion(s, gv)
	return nil
}
