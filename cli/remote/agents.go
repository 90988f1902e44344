package remote

import (
	"bufio"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"maps"
	"net/http"
	"slices"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/metrics/health"
)

const (
	recordsFlag    = "--records-listen="
	recordsTimeout = time.Minute
	parallel       = 32
)

// Reply is one agent's answer, or why it gave none.
type Reply[T answer] struct {
	Node   string
	Answer T
	Err    error
}

type answer interface {
	decisions.Answer | health.Reply | health.Summary | health.Overview
}

// Records is one agent's latest decision records.
type Records = Reply[decisions.Answer]

// History is what one agent knows of a pod.
type History = Reply[health.Reply]

// Records queries the agents on the named nodes, or on all nodes if none is named.
func (c *Cluster) Records(ctx context.Context, limit int, nodes ...string) ([]Records, error) {
	return askAll[decisions.Answer](ctx, c, decisions.URI(limit), nodes)
}

// Histories asks the same agents about a pod. A caller who may not port-forward to them asks as the pod's owner.
func (c *Cluster) Histories(ctx context.Context, q health.Question, nodes ...string) ([]History, error) {
	if !c.MayAskAgents(ctx) {
		return c.requestHistories(ctx, q, nodes)
	}
	return askAll[health.Reply](ctx, c, q.URI(), nodes)
}

// Summaries asks the same agents for their last day.
func (c *Cluster) Summaries(ctx context.Context, nodes ...string) ([]Reply[health.Summary], error) {
	return askAll[health.Summary](ctx, c, health.SummaryURI, nodes)
}

func askAll[T answer](ctx context.Context, c *Cluster, uri string, nodes []string) ([]Reply[T], error) {
	only := ""
	if len(nodes) == 1 {
		only = nodes[0]
	}
	agents, err := c.Agents(ctx, only)
	if err != nil {
		return nil, err
	}
	byNode := map[string]*corev1.Pod{}
	for i := range agents {
		byNode[agents[i].Spec.NodeName] = &agents[i]
	}
	if len(nodes) == 0 {
		nodes = slices.Sorted(maps.Keys(byNode))
	}
	all := make([]Reply[T], len(nodes))
	var queries errgroup.Group
	queries.SetLimit(parallel)
	for i, node := range nodes {
		queries.Go(func() error {
			all[i] = Reply[T]{Node: node, Err: errors.New("it has no running agent")}
			if byNode[node] != nil && byNode[node].Status.Phase == corev1.PodRunning {
				all[i].Answer, all[i].Err = ask[T](ctx, c, byNode[node], uri)
			}
			return nil
		})
	}
	return all, queries.Wait()
}

// ask queries one agent through a port-forward, so that Kubernetes RBAC decides who may read the records. It opens
// no local port.
func ask[T answer](ctx context.Context, c *Cluster, agent *corev1.Pod, uri string) (answer T, err error) {
	args := agent.Spec.Containers[0].Args
	i := slices.IndexFunc(args, func(arg string) bool { return strings.HasPrefix(arg, recordsFlag) })
	if i < 0 {
		return answer, errors.New("its agent runs without --records-listen")
	}
	port := args[i][strings.LastIndex(args[i], ":")+1:]

	ctx, cancel := context.WithTimeout(ctx, recordsTimeout)
	defer cancel()
	conn, err := c.forward(ctx, agent)
	if err != nil {
		return answer, err
	}
	open := func(kind string) (io.ReadWriteCloser, error) {
		headers := http.Header{}
		headers.Set(corev1.StreamType, kind)
		headers.Set(corev1.PortHeader, port)
		headers.Set(corev1.PortForwardRequestIDHeader, "0")
		return conn.CreateStream(headers)
	}
	if _, err := open(corev1.StreamTypeError); err != nil {
		return answer, err
	}
	stream, err := open(corev1.StreamTypeData)
	if err != nil {
		return answer, err
	}
	_, err = fmt.Fprintf(stream, "GET %s HTTP/1.1\r\nHost: localhost\r\nConnection: close\r\n\r\n", uri)
	if err != nil {
		return answer, err
	}
	response, err := http.ReadResponse(bufio.NewReader(stream), nil)
	if err != nil {
		return answer, fmt.Errorf("its agent did not answer: %w", err)
	}
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		text, _ := io.ReadAll(io.LimitReader(response.Body, 1000))
		return answer, fmt.Errorf("its agent answered %s: %s", response.Status, text)
	}
	err = json.NewDecoder(response.Body).Decode(&answer)
	return answer, err
}
