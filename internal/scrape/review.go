package scrape

import (
	"context"
	"encoding/json"
	"fmt"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"

	"github.com/headroom-dev/headroom/api"
)

// podMetricsRights lists the rights, any one of which lets a caller read the figures of a namespace's pods on a
// node. With no namespace they are for all its pods, and no RoleBinding can grant one.
func podMetricsRights(node, namespace string) []authorizationv1.ResourceAttributes {
	if namespace != "" {
		return []authorizationv1.ResourceAttributes{
			{Namespace: namespace, Verb: "get", Group: api.Group, Resource: "nodemetrics", Subresource: "pods"},
		}
	}
	return []authorizationv1.ResourceAttributes{
		// The chart's own. The API server has no such subresource, so the token is good for nothing there.
		{Verb: "get", Group: api.Group, Resource: "nodemetrics", Subresource: "pods", Name: node},
		// What the kubelet asks for its own series about pods.
		{Verb: "get", Resource: "nodes", Subresource: "metrics", Name: node},
		// What "kubectl top pods --all-namespaces" takes.
		{Verb: "list", Group: "metrics.k8s.io", Resource: "pods"},
	}
}

// Reviewer asks the API server.
type Reviewer struct {
	// Node is empty for series about all nodes.
	Node string
	// Post sends JSON to a path, and returns the answer.
	Post func(ctx context.Context, path string, body []byte) ([]byte, error)
}

// MayRead is a Review.
func (r Reviewer) MayRead(ctx context.Context, token, namespace string) (bool, error) {
	who := &authenticationv1.TokenReview{Spec: authenticationv1.TokenReviewSpec{Token: token}}
	err := review(ctx, r, "/apis/authentication.k8s.io/v1/tokenreviews", who)
	if err != nil || !who.Status.Authenticated {
		return false, err
	}
	user := who.Status.User
	extra := map[string]authorizationv1.ExtraValue{}
	for key, values := range user.Extra {
		extra[key] = authorizationv1.ExtraValue(values)
	}
	for _, right := range podMetricsRights(r.Node, namespace) {
		may := &authorizationv1.SubjectAccessReview{Spec: authorizationv1.SubjectAccessReviewSpec{
			User: user.Username, UID: user.UID, Groups: user.Groups, Extra: extra, ResourceAttributes: &right,
		}}
		if err := review(ctx, r, "/apis/authorization.k8s.io/v1/subjectaccessreviews", may); err != nil {
			return false, err
		}
		if may.Status.Allowed {
			return true, nil
		}
	}
	return false, nil
}

// review posts a question, and fills in its status.
func review[T authenticationv1.TokenReview | authorizationv1.SubjectAccessReview](
	ctx context.Context, r Reviewer, path string, question *T,
) error {
	body, err := json.Marshal(question)
	if err != nil {
		return err
	}
	answer, err := r.Post(ctx, path, body)
	if err != nil {
		return fmt.Errorf("POST %s: %w", path, err)
	}
	return json.Unmarshal(answer, question)
}
