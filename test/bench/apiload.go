package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"
	"sync"
	"time"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"

	"github.com/headroom-dev/headroom/agent/report"

	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/kubernetes"
	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
	"github.com/headroom-dev/headroom/test/fleet"
)

const reportsPath = "/apis/" + api.Group + "/" + api.Version + "/"

// topologyInterval is the mean time between an agent's unchanged NodeTopologies.
const topologyInterval = 630 * time.Second

// apiLoad has simulated agents do what a steady agent does, through its admission policy: hold
// its watches, send a real agent's two reports, and count the nodes.
func (b *bench) apiLoad(ctx context.Context) (results []result, err error) {
	var metric *api.NodeMetric
	var topology *api.NodeTopology
	if err := inTurn(
		func() error { return b.install(ctx) },
		func() error { return b.startAgent(ctx, everything) },
		// The agent and the controller are the other two.
		func() error { return b.addReplicas(ctx, reportedPods-2) },
		func() error {
			return cluster.Await(ctx, func() (err error) {
				metric, err = b.node.Report(ctx)
				if err == nil && (len(metric.Status.Pods) != reportedPods || metric.Status.Lending == nil) {
					err = fmt.Errorf("the report has %d pods, or no offer", len(metric.Status.Pods))
				} else if err == nil && len(metric.ManagedFields) > 0 {
					err = errors.New("the report has managed fields, which the simulated ones lack")
				}
				return err
			})
		},
		func() (err error) {
			topology, err = cluster.Get[api.NodeTopology](ctx, b.cluster, reportsPath+"nodetopologies/"+metric.Name)
			return err
		},
		func() error { return b.emptyNode(ctx) },
	); err != nil {
		return nil, err
	}
	// At most, every pod has requests.
	for uid, use := range metric.Status.Pods {
		use.Requests = &api.RequestUse{
			Port: 8080, PerSecond: new(int32(1234)),
			P50Microseconds: new(int32(456)), P99Microseconds: new(int32(7890)),
		}
		metric.Status.Pods[uid] = use
	}
	f, err := fleet.New(ctx, b.cluster, "agents", largeNodes, placingSize())
	if err != nil {
		return nil, err
	}
	defer func() { err = errors.Join(err, f.Remove(ctx)) }()
	if err := fleet.Each(f.Nodes, func(node string) error {
		return errors.Join(f.Replay(ctx, node, metric.Status), f.Describe(ctx, node, topology.Status))
	}); err != nil {
		return nil, err
	}
	status, _ := json.Marshal(metric.Status)
	progress("apiload  a report of %d pods is %.1f KiB", reportedPods, float64(len(status))/1024)
	for _, agents := range []int{0, largeNodes} {
		r, err := b.simulate(ctx, f.Nodes[:agents], metric.Status, topology.Status)
		if err != nil {
			return nil, err
		}
		results = append(results, r)
	}
	return results, nil
}

// simulate measures one whole interval, in which each agent sends one NodeMetric.
func (b *bench) simulate(
	ctx context.Context, nodes []string, metric api.NodeMetricStatus, topology api.NodeTopologyStatus,
) (result, error) {
	ctx, stop := context.WithCancel(ctx)
	defer stop()
	var mu sync.Mutex
	clients := map[string]rest.Interface{}
	if err := fleet.Each(nodes, func(node string) error {
		client, err := b.simulatedAgent(ctx, node)
		mu.Lock()
		defer mu.Unlock()
		clients[node] = client
		return err
	}); err != nil {
		return result{}, err
	}

	span := report.Interval(len(nodes), api.DefaultSettings().Report)
	metric.IntervalSeconds = int32(span.Seconds())
	metric.UpdateTime = metav1.Now()
	topology.UpdateTime = metav1.Now()
	var waits []time.Duration
	var sending sync.WaitGroup
	sent := 0
	// every has each agent make a request once in a period, as far as that falls into the span.
	every := func(period time.Duration, request func(node string) *rest.Request) {
		for i, node := range nodes {
			at := period * time.Duration(i) / time.Duration(len(nodes))
			if at >= span {
				break
			}
			sent++
			sending.Go(func() {
				time.Sleep(at)
				start := time.Now()
				if request(node).Timeout(10*time.Second).Do(ctx).Error() == nil {
					mu.Lock()
					defer mu.Unlock()
					waits = append(waits, time.Since(start))
				}
			})
		}
	}
	put := func(resource string, status []byte) func(string) *rest.Request {
		patch := fmt.Appendf(nil, `[{"op":"add","path":"/status","value":%s}]`, status)
		return func(node string) *rest.Request {
			return clients[node].Patch(types.JSONPatchType).AbsPath(reportsPath, resource, node, "status").Body(patch)
		}
	}
	metricText, _ := json.Marshal(metric)
	topologyText, _ := json.Marshal(topology)
	every(span, put("nodemetrics", metricText))
	every(topologyInterval, put("nodetopologies", topologyText))
	every(report.CountEvery, func(node string) *rest.Request {
		return clients[node].Get().AbsPath("/apis/apps/v1/namespaces", cluster.Namespace, "daemonsets/headroom-agent")
	})

	var etcd cost
	var etcdErr error
	sending.Go(func() { etcd, etcdErr = processCost("etcd", span) })
	server, err := processCost("kube-apiserver", span)
	sending.Wait()
	measured := fmt.Sprintf("API server %v and %s, etcd %v", server.cpu, server.rss.Mi(), etcd.cpu)
	slices.Sort(waits)
	if len(waits) > 0 {
		p99 := waits[len(waits)*99/100].Round(time.Millisecond)
		measured += fmt.Sprintf("; %d of %d requests taken, p99 %v", len(waits), sent, p99)
	}
	figure := fmt.Sprint(len(nodes), " agents for ", span)
	met := len(waits) == sent && server.cpu <= 1000
	return result{"apiload", figure, "", measured, "1000m, and all taken", met}, errors.Join(err, etcdErr)
}

// simulatedAgent opens an agent's watches and returns its client. All simulated agents share their connections.
func (b *bench) simulatedAgent(ctx context.Context, node string) (rest.Interface, error) {
	config := rest.CopyConfig(b.cluster.Config)
	config.NegotiatedSerializer = nil
	config.Timeout = 0
	config.Impersonate = rest.ImpersonationConfig{
		UserName: "system:serviceaccount:" + cluster.Namespace + ":headroom-agent",
		Extra:    map[string][]string{"authentication.kubernetes.io/node-name": {node}},
	}
	kube, err := kubernetes.NewForConfig(config)
	if err != nil {
		return nil, err
	}
	client := kube.CoreV1().RESTClient()
	for _, watched := range []string{
		"/api/v1/pods?fieldSelector=spec.nodeName%3D" + node + "&",
		"/api/v1/nodes?fieldSelector=metadata.name%3D" + node + "&",
		"/api/v1/namespaces?",
		"/api/v1/namespaces/" + cluster.Namespace + "/configmaps?fieldSelector=metadata.name%3D" +
			api.ConfigMapName + "&",
		reportsPath + "trials?fieldSelector=spec.nodeName%3D" + node + "&",
		reportsPath + "historyrequests?fieldSelector=spec.nodeName%3D" + node + "&",
	} {
		uri := watched + "watch=true&allowWatchBookmarks=true&resourceVersion=0"
		request := client.Get().RequestURI(uri).
			SetHeader("Accept", "application/vnd.kubernetes.protobuf, application/json")
		// These two are the node's to watch. The header takes the place of the client's own impersonation.
		if strings.HasPrefix(watched, "/api/v1/pods?") || strings.HasPrefix(watched, "/api/v1/nodes?") {
			request.SetHeader("Impersonate-User", "system:node:"+node).SetHeader("Impersonate-Group", "system:nodes")
		}
		events, err := request.Stream(ctx)
		if err != nil {
			return nil, err
		}
		go func() {
			_, _ = io.Copy(io.Discard, events)
			_ = events.Close()
		}()
	}
	return client, nil
}
