package locality

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/util/validation"
	"sigs.k8s.io/yaml"
)

const (
	maxReportAge    = 3 * time.Minute
	maxTopologyKeys = 8
)

type args struct {
	metav1.TypeMeta `json:",inline"`
	// TopologyKeys are node labels, from the narrowest domain to the widest. The same node is nearer than any of them.
	TopologyKeys []string `json:"topologyKeys"`
	Weights      weights  `json:"weights"`
	// NetworkMbps is the speed assumed for a NIC that reports none, such as a virtual one.
	NetworkMbps int32 `json:"networkMbps"`
}

type weights struct {
	DiskBusy int `json:"diskBusy"`
	DiskFull int `json:"diskFull"`
	Network  int `json:"network"`
}

func parseArgs(object runtime.Object) (args, error) {
	a := args{
		TopologyKeys: []string{"topology.kubernetes.io/rack", corev1.LabelTopologyZone},
		Weights:      weights{1, 1, 1},
		NetworkMbps:  10_000,
	}
	if given, ok := object.(*runtime.Unknown); ok {
		if err := yaml.UnmarshalStrict(given.Raw, &a); err != nil {
			return a, err
		}
	}
	var errs []error
	for _, key := range a.TopologyKeys {
		if len(validation.IsQualifiedName(key)) > 0 {
			errs = append(errs, fmt.Errorf("topologyKeys: %q is not a label key", key))
		}
	}
	if len(a.TopologyKeys) > maxTopologyKeys {
		errs = append(errs, fmt.Errorf("topologyKeys: the most is %d", maxTopologyKeys))
	}
	if w := a.Weights; min(w.DiskBusy, w.DiskFull, w.Network) < 0 || max(w.DiskBusy, w.DiskFull, w.Network) > 100 {
		errs = append(errs, errors.New("weights: each must be between 0 and 100"))
	}
	if a.NetworkMbps < 1 {
		errs = append(errs, fmt.Errorf("networkMbps: %d is not above 0", a.NetworkMbps))
	}
	return a, errors.Join(errs...)
}
