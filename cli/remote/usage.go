package remote

import (
	"context"
	"encoding/json"
	"fmt"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"

	"github.com/headroom-dev/headroom/api"
)

// Ledgers returns the usage of one namespace or, if that is empty, of all. A caller who may not read a namespace's
// Ledger gets its copy.
func (c *Cluster) Ledgers(ctx context.Context, namespace string) (map[string]api.UsageStatus, error) {
	type ledger struct {
		Metadata metav1.ObjectMeta `json:"metadata"`
		Status   api.UsageStatus   `json:"status"`
	}
	resource := schema.GroupVersionResource{Group: api.Group, Version: api.Version, Resource: "ledgers"}
	ledgers, err := List[ledger](ctx, c, resource, namespace)
	switch {
	case apierrors.IsNotFound(err):
		return nil, fmt.Errorf("the cluster has no Ledgers; upgrade the chart, or check --context: %w", err)
	case apierrors.IsForbidden(err) && namespace != "":
		return c.ownUsage(ctx, namespace)
	}
	all := map[string]api.UsageStatus{}
	for _, l := range ledgers {
		all[l.Metadata.Name] = l.Status
	}
	return all, err
}

func (c *Cluster) ownUsage(ctx context.Context, namespace string) (map[string]api.UsageStatus, error) {
	result := c.CoreV1().RESTClient().Get().SetHeader("Accept", "application/json").
		AbsPath("/apis", api.Group, api.Version, "namespaces", namespace, "usages", api.UsageName).Do(ctx)
	data, _ := result.Raw()
	if err := result.Error(); apierrors.IsNotFound(err) {
		return map[string]api.UsageStatus{}, nil
	} else if err != nil {
		return nil, fmt.Errorf("%w; the ClusterRole headroom-owner allows that", err)
	}
	var usage api.Usage
	err := json.Unmarshal(data, &usage)
	return map[string]api.UsageStatus{namespace: usage.Status}, err
}
