package kube

import (
	"context"
	"fmt"
	"log/slog"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/util/wait"
	"k8s.io/client-go/transport"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/pause"
)

const (
	// anyNodeRole has the agents' rights on every node. They hold them until it has withdrawnLabel.
	anyNodeRole     = "headroom-agent-any-node"
	anyNodeRolePath = "/apis/rbac.authorization.k8s.io/v1/clusterroles/" + anyNodeRole
	withdrawnLabel  = api.Group + "/withdrawn"

	confineEvery = time.Hour
)

// Confiner gives up the agents' rights on other nodes, once it has seen that they can work as their own nodes.
// That takes constrained impersonation, and an authorizer that knows nodes. A chart can see neither: only a
// request with the token of a pod on a node shows them. No agent can take the rights back.
type Confiner struct {
	Client *Client
	// Namespace is the DaemonSet's.
	Namespace string
	Log       *slog.Logger
}

// Run checks at once and then hourly, until ctx ends.
//
// It acts on its first check only if no rollout is under way, since the agents that are being replaced may need the
// rights. Otherwise it takes two checks in a row, so that an upgrade of the control plane has reached all servers.
func (c Confiner) Run(ctx context.Context) {
	mayAct := c.isRolledOut
	for failures := 0; ; {
		possible, err := c.isPossible(ctx)
		if possible && mayAct(ctx) {
			err = c.withdraw(ctx)
		}
		next := confineEvery
		if err == nil {
			failures = 0
			mayAct = func(context.Context) bool { return possible }
		} else if ctx.Err() == nil {
			c.Log.Warn("cannot confine the agents to their own nodes", "error", err)
			next = min(confineEvery, time.Second<<min(failures, 12))
			failures++
		}
		if !pause.For(ctx, wait.Jitter(next, 0.2)) {
			return
		}
	}
}

// isPossible reports whether the agents still have their rights on every node, and could do without them.
func (c Confiner) isPossible(ctx context.Context) (bool, error) {
	role, err := getJSON[metav1.PartialObjectMetadata](ctx, c.Client, anyNodeRolePath)
	// The chart is not installed, or its agent.confine is false.
	if apierrors.IsNotFound(err) || apierrors.IsForbidden(err) {
		return false, nil
	}
	if err != nil || metav1.HasLabel(role.ObjectMeta, withdrawnLabel) {
		return false, err
	}
	node := c.Client.node
	for resource, selector := range map[string]string{"pods": "spec.nodeName=", "nodes": "metadata.name="} {
		request := c.Client.Core.Get().Resource(resource).Param("fieldSelector", selector+node).
			// Without a version, the server would search etcd and not its cache.
			Param("resourceVersion", "0").
			SetHeader(transport.ImpersonateUserHeader, nodeUser(node))
		err := request.Timeout(RequestTimeout).Do(ctx).Error()
		if apierrors.IsForbidden(err) {
			c.Log.Debug("this cluster cannot confine an agent to its own node", "reason", err)
			return false, nil
		}
		if err != nil {
			return false, err
		}
	}
	return true, nil
}

func (c Confiner) isRolledOut(ctx context.Context) bool {
	agents, err := c.Client.DaemonSet(ctx, c.Namespace)
	return err == nil && agents.Status.ObservedGeneration >= agents.Generation &&
		agents.Status.UpdatedNumberScheduled >= agents.Status.DesiredNumberScheduled
}

func (c Confiner) withdraw(ctx context.Context) error {
	patch := fmt.Appendf(nil, `{"metadata":{"labels":{%q:"true"}}}`, withdrawnLabel)
	request := c.Client.Headroom.Patch(types.MergePatchType).AbsPath(anyNodeRolePath).Body(patch)
	if err := request.Timeout(RequestTimeout).Do(ctx).Error(); err != nil {
		return fmt.Errorf("labelling the ClusterRole %s: %w", anyNodeRole, err)
	}
	c.Log.Info("each agent is now confined to its own node", "withdrawn", anyNodeRole)
	return nil
}
