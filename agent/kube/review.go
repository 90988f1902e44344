package kube

import (
	"context"

	"github.com/headroom-dev/headroom/internal/scrape"
)

// MayReadPodMetrics asks the API server whether a token's holder may read the figures of this node's pods in a
// namespace, or in all if that is empty.
func (c *Client) MayReadPodMetrics(ctx context.Context, token, namespace string) (bool, error) {
	post := func(ctx context.Context, path string, body []byte) ([]byte, error) {
		return c.reviews.Post().AbsPath(path).SetHeader("Content-Type", "application/json").Body(body).
			MaxRetries(0).DoRaw(ctx)
	}
	return scrape.Reviewer{Node: c.node, Post: post}.MayRead(ctx, token, namespace)
}
