package kube

import (
	"context"
	"encoding/json"

	appsv1 "k8s.io/api/apps/v1"
)

// DaemonSet returns the agents' DaemonSet, which is in the namespace of their ConfigMap.
func (c *Client) DaemonSet(ctx context.Context, namespace string) (*appsv1.DaemonSet, error) {
	return getJSON[appsv1.DaemonSet](ctx, c, "/apis/apps/v1/namespaces/"+namespace+"/daemonsets/"+Component)
}

// getJSON reads an object whose group is not in the client's scheme.
func getJSON[T any](ctx context.Context, c *Client, path string) (*T, error) {
	data, err := c.Headroom.Get().AbsPath(path).Timeout(RequestTimeout).DoRaw(ctx)
	if err != nil {
		return nil, err
	}
	object := new(T)
	return object, json.Unmarshal(data, object)
}
