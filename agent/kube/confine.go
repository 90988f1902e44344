package kube

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	rbacv1 "k8s.io/api/rbac/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"

	"github.com/headroom-dev/headroom/api"
)

const (
	// anyNodeRole has the agents' rights on every node. Its binding has the same name, and no subject at first.
	anyNodeRole        = "headroom-agent-any-node"
	anyNodeBindingPath = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/" + anyNodeRole
	// withdrawnLabel on the binding makes the chart's admission policy refuse every subject, and the label's removal.
	withdrawnLabel = api.Group + "/withdrawn"

	confineEvery = time.Hour
)

// Confiner binds the agents to their rights on other nodes, until it has seen that they can work as their own nodes.
// That takes constrained impersonation, and an authorizer that knows nodes. A chart can see neither: only a
// request with the token of a pod on a node shows them. No agent can then take the rights back.
type Confiner struct {
	Client *Client
	// Namespace is the DaemonSet's.
	Namespace string
	Log       *slog.Logger
}

// Run checks at once, hourly, and whenever the agent finds itself without its rights, until ctx ends.
//
// It withdraws on its first check only if no rollout is under way, since the agents that are being replaced may need
// the rights. Otherwise it takes two checks in a row, so that an upgrade of the control plane has reached all servers.
func (c Confiner) Run(ctx context.Context) {
	mayWithdraw := c.isRolledOut
	for failures := 0; ; {
		possible, err := c.check(ctx, mayWithdraw)
		next := confineEvery
		if err == nil {
			failures = 0
			mayWithdraw = func(context.Context) bool { return possible }
		} else if ctx.Err() == nil {
			c.Log.Warn("cannot settle the agents' rights on other nodes", "error", err)
			next = min(confineEvery, time.Second<<min(failures, 12))
			failures++
		}
		select {
		case <-ctx.Done():
			return
		case <-c.Client.refusals:
		case <-time.After(wait.Jitter(next, 0.2)):
		}
	}
}

// check grants or withdraws the rights on every node. It reports whether the agents could do without them.
func (c Confiner) check(ctx context.Context, mayWithdraw func(context.Context) bool) (possible bool, err error) {
	binding, err := getJSON[rbacv1.ClusterRoleBinding](ctx, c.Client, anyNodeBindingPath)
	// The chart is not installed, or its agent.confine is false.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	if err != nil || metav1.HasLabel(binding.ObjectMeta, withdrawnLabel) {
		return false, err
	}
	refusal := c.listAsNode(ctx)
	if refusal != nil && !apierrors.IsForbidden(refusal) {
		return false, refusal
	}
	possible = refusal == nil
	if possible && mayWithdraw(ctx) {
		return true, c.withdraw(ctx)
	}
	if len(binding.Subjects) == 0 {
		err = c.grant(ctx, binding.ResourceVersion)
	}
	if err == nil && !possible {
		c.Log.Debug("this cluster cannot confine an agent to its own node", "reason", refusal)
	}
	return possible, err
}

func (c Confiner) listAsNode(ctx context.Context) error {
	node := c.Client.node
	for resource, selector := range map[string]string{"pods": "spec.nodeName=", "nodes": "metadata.name="} {
		request := c.Client.Core.Get().Resource(resource).Param("fieldSelector", selector+node).
			// Without a version, the server would search etcd and not its cache.
			Param("resourceVersion", "0").
			SetHeader(transport.ImpersonateUserHeader, nodeUser(node))
		if err := request.Timeout(RequestTimeout).Do(ctx).Error(); err != nil {
			return err
		}
	}
	return nil
}

func (c Confiner) isRolledOut(ctx context.Context) bool {
	agents, err := c.Client.DaemonSet(ctx, c.Namespace)
	return err == nil && agents.Status.ObservedGeneration >= agents.Generation &&
		agents.Status.UpdatedNumberScheduled >= agents.Status.DesiredNumberScheduled
}

// grant names the version that it has read, so that it cannot undo a withdrawal. A conflict means that another agent
// was quicker.
func (c Confiner) grant(ctx context.Context, version string) error {
	const format = `{"metadata":{"resourceVersion":%q},"subjects":[{"kind":"ServiceAccount","namespace":%q,"name":%q}]}`
	patch := fmt.Appendf(nil, format, version, c.Namespace, Component)
	if err := c.patchBinding(ctx, patch); !apierrors.IsConflict(err) {
		return err
	}
	return nil
}

func (c Confiner) withdraw(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}},"subjects":null}`, withdrawnLabel)
	if err := c.patchBinding(ctx, patch); err != nil {
		return err
	}
	c.Log.Info("each agent is now confined to its own node", "withdrawn", anyNodeRole)
	return nil
}

func (c Confiner) patchBinding(ctx context.Context, patch []byte) error {
	request := c.Client.Headroom.Patch(types.MergePatchType).AbsPath(anyNodeBindingPath).Body(patch)
	if err := request.Timeout(RequestTimeout).Do(ctx).Error(); err != nil {
		return fmt.Errorf("changing the ClusterRoleBinding %s: %w", anyNodeRole, err)
	}
	return nil
}
