package agent

import (
	"context"
	"encoding/json"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/api"
)

// ownObject is a resource of ours that is named after the Node, and collected with it.
type ownObject struct {
	kube           *kube
	kind, resource string
	// owner is the Node that the object is known to belong to.
	owner types.UID
}

// putStatus replaces the object's status, and creates the object if need be.
func putStatus[T api.NodeMetricStatus | api.NodeTopologyStatus](ctx context.Context, o *ownObject, node *corev1.Node, status T) error {
	type operation struct {
		Op    string `json:"op"`
		Path  string `json:"path"`
		Value T      `json:"value"`
	}
	patch, err := json.Marshal([]operation{{"add", "/status", status}})
	if err != nil {
		return err
	}
	if o.owner == node.UID {
		if err := o.patch(ctx, types.JSONPatchType, node.Name, patch, "status"); !apierrors.IsNotFound(err) {
			return err
		}
	}
	if err := o.adopt(ctx, node); err != nil {
		return fmt.Errorf("creating it (is its CRD installed?): %w", err)
	}
	o.owner = node.UID
	return o.patch(ctx, types.JSONPatchType, node.Name, patch, "status")
}

// adopt makes sure that the object exists, and belongs to the Node. It also clears the managed
// fields, which the API server then stops tracking: that is a tenth of what a report costs it.
func (o *ownObject) adopt(ctx context.Context, node *corev1.Node) error {
	object := metav1.PartialObjectMetadata{TypeMeta: metav1.TypeMeta{APIVersion: api.Group + "/" + api.Version, Kind: o.kind}, ObjectMeta: ownedBy(node)}
	object.ManagedFields = []metav1.ManagedFieldsEntry{{}}
	body, err := json.Marshal(object)
	if err != nil {
		return err
	}
	if err := o.patch(ctx, types.MergePatchType, node.Name, body); !apierrors.IsNotFound(err) {
		return err
	}
	if err := o.kube.headroom.Post().Resource(o.resource).Body(body).Timeout(requestTimeout).Do(ctx).Error(); err != nil {
		return err
	}
	// Creating it has started the tracking.
	return o.patch(ctx, types.MergePatchType, node.Name, body)
}

func ownedBy(node *corev1.Node) metav1.ObjectMeta {
	return metav1.ObjectMeta{
		Name:            node.Name,
		OwnerReferences: []metav1.OwnerReference{{APIVersion: "v1", Kind: "Node", Name: node.Name, UID: node.UID, Controller: new(true)}},
	}
}

func (o *ownObject) patch(ctx context.Context, kind types.PatchType, name string, body []byte, subresource ...string) error {
	return o.kube.headroom.Patch(kind).Resource(o.resource).Name(name).SubResource(subresource...).Body(body).Timeout(requestTimeout).Do(ctx).Error()
}
