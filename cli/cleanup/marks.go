package cleanup

import (
	"context"
	"errors"
	"fmt"
	"slices"

	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"

	"github.com/headroom-dev/headroom/internal/borrow"
	"github.com/headroom-dev/headroom/internal/marks"
)

// unmark removes the node labels and pod deletion costs that the controller has set. It stops the controller first,
// which would otherwise set them again. A replica on an unreachable node never ends.
func (c *Cleanup) unmark(ctx context.Context, unreachable []string) error {
	if found, err := c.removeMarks(ctx, true, c.DryRun); err != nil || !found || c.DryRun {
		return err
	}
	home := c.Cluster.Home(ctx)
	deployments := c.Cluster.AppsV1().Deployments(home)
	scaleToZero := []byte(`{"spec":{"replicas":0}}`)
	_, err := deployments.Patch(ctx, borrow.ControllerName, types.MergePatchType, scaleToZero, metav1.PatchOptions{},
		"scale")
	if err == nil {
		c.tell("", "stop the controller")
	} else if !apierrors.IsNotFound(err) {
		return fmt.Errorf("stopping %s: %w", borrow.ControllerName, err)
	}
	return await(ctx, func() error {
		replicas, err := c.Cluster.CoreV1().Pods(home).List(ctx, metav1.ListOptions{
			LabelSelector: "app.kubernetes.io/name=" + borrow.ControllerName,
			FieldSelector: "status.phase=Running",
		})
		if err != nil {
			return err
		}
		for _, replica := range replicas.Items {
			if !slices.Contains(unreachable, replica.Spec.NodeName) {
				return fmt.Errorf("%s has not stopped", replica.Name)
			}
		}
		_, err = c.removeMarks(ctx, false, true)
		return err
	})
}

// removeMarks reports whether any node or pod has the controller's marks. It removes them unless dryRun is set, and
// passes each to Tell if tell is set.
func (c *Cleanup) removeMarks(ctx context.Context, dryRun, tell bool) (found bool, err error) {
	core := c.Cluster.CoreV1()
	nodes, nodesErr := core.Nodes().List(ctx, metav1.ListOptions{})
	isMarked := func(pod *corev1.Pod) bool { return marks.CostPatch(pod, "") != nil }
	pods, podsErr := c.Cluster.Pods(ctx, "", metav1.ListOptions{FieldSelector: "spec.nodeName!="}, isMarked)
	if err := errors.Join(nodesErr, podsErr); err != nil {
		return false, err
	}
	remove := func(resource string, object *metav1.ObjectMeta, patch []byte, node, what string) {
		if patch == nil {
			return
		}
		found = true
		if tell {
			c.tell(node, "remove %s", what)
		}
		if !dryRun {
			request := core.RESTClient().Patch(types.MergePatchType).
				NamespaceIfScoped(object.Namespace, object.Namespace != "").Resource(resource).Name(object.Name)
			if failure := request.Body(patch).Do(ctx).Error(); !apierrors.IsNotFound(failure) {
				err = errors.Join(err, failure)
			}
		}
	}
	for i := range nodes.Items {
		node := &nodes.Items[i]
		remove("nodes", &node.ObjectMeta, marks.LabelPatch(node, nil), node.Name, "its labels from live state")
	}
	for i := range pods {
		pod := &pods[i]
		what := "the deletion cost of " + pod.Namespace + "/" + pod.Name
		remove("pods", &pod.ObjectMeta, marks.CostPatch(pod, ""), pod.Spec.NodeName, what)
	}
	return found, err
}
