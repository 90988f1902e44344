package cluster

import (
	"context"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
)

// Node is one of the lab's nodes.
type Node struct {
	Name string
	// V2 is whether it has cgroup v2. The host's depends on the machine.
	V2   bool
	CPUs int

	cluster *Cluster
}

// Node returns "host" or "guest".
func (c *Cluster) Node(ctx context.Context, name string) (*Node, error) {
	object, err := Get[corev1.Node](ctx, c, "/api/v1/nodes/"+name)
	if err != nil {
		return nil, err
	}
	n := &Node{Name: name, CPUs: int(object.Status.Capacity.Cpu().Value()), cluster: c}
	kind, err := n.Sh(ctx, "stat -fc %T /sys/fs/cgroup")
	n.V2 = kind == "cgroup2fs"
	return n, err
}

// Guest reports whether this is the emulated node, which runs systemd.
func (n *Node) Guest() bool { return n.Name == "guest" }

// Sh runs a bash script as root on the node, and returns its output.
func (n *Node) Sh(ctx context.Context, script string) (string, error) {
	if !n.Guest() {
		return Run(ctx, "bash", "-euc", script)
	}
	return n.cluster.shells.run(ctx, script)
}

// Put copies a program to the node.
func (n *Node) Put(ctx context.Context, from, to string) error {
	return n.Feed(ctx, from, fmt.Sprintf("cat >%s; chmod +x %[1]s", to))
}

// Feed runs a script on the node, with a local file as its input.
func (n *Node) Feed(ctx context.Context, from, script string) error {
	file, err := os.Open(from)
	if err != nil {
		return err
	}
	defer func() { _ = file.Close() }()
	listener, err := new(net.ListenConfig).Listen(ctx, "tcp", "10.77.0.1:0")
	if err != nil {
		return err
	}
	go func() {
		if conn, err := listener.Accept(); err == nil {
			_, _ = io.Copy(conn, file)
			_ = conn.Close()
		}
	}()
	address := strings.Replace(listener.Addr().String(), ":", "/", 1)
	_, err = n.Sh(ctx, fmt.Sprintf("{ %s; } </dev/tcp/%s", script, address))
	return errors.Join(err, listener.Close())
}

// Either returns its first argument on a cgroup v1 node, and its second on a cgroup v2 node.
func (n *Node) Either(v1, v2 string) string {
	if n.V2 {
		return v2
	}
	return v1
}

// File is the path of a file such as cpu.stat, in a cgroup such as /kubepods.
func (n *Node) File(cgroup, name string) string {
	controller, _, _ := strings.Cut(name, ".")
	return "/sys/fs/cgroup" + n.Either("/"+controller, "") + cgroup + "/" + name
}

// WeightFile is the file that holds a cgroup's CPU weight.
func (n *Node) WeightFile(cgroup string) string {
	return n.File(cgroup, n.Either("cpu.shares", "cpu.weight"))
}

// QuotaFile is the file that starts with a cgroup's CPU quota.
func (n *Node) QuotaFile(cgroup string) string {
	return n.File(cgroup, n.Either("cpu.cfs_quota_us", "cpu.max"))
}

// Report returns the node's NodeMetric.
func (n *Node) Report(ctx context.Context) (*api.NodeMetric, error) {
	return Get[api.NodeMetric](ctx, n.cluster, "/apis/headroom.dev/v1alpha1/nodemetrics/"+n.Name)
}

// Configure sets the cluster's configuration, and waits until this node reports it.
func (n *Node) Configure(ctx context.Context, text string) error {
	revision, err := n.cluster.SetConfig(ctx, text)
	if err != nil {
		return err
	}
	return Await(ctx, func() error {
		report, err := n.Report(ctx)
		if err == nil && (report.Status.Config.Revision != revision || report.Status.Config.Error != "") {
			err = fmt.Errorf("%s reports config %+v, not revision %s", n.Name, report.Status.Config, revision)
		}
		return err
	})
}

// Agents lists the node's agent pods.
func (n *Node) Agents(ctx context.Context) ([]corev1.Pod, error) {
	query := "labelSelector=app.kubernetes.io/name=headroom-agent&fieldSelector=spec.nodeName=" + n.Name
	list, err := Get[corev1.PodList](ctx, n.cluster, "/api/v1/namespaces/"+Namespace+"/pods?"+query)
	if err != nil {
		return nil, err
	}
	return list.Items, nil
}

// Scrape reads an address of an agent's port with a bearer token, or with none if that is empty.
func Scrape(ctx context.Context, url, token string) (string, error) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, url, http.NoBody)
	if err != nil {
		return "", err
	}
	if token != "" {
		request.Header.Set("Authorization", "Bearer "+token)
	}
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		return "", err
	}
	defer func() { _ = response.Body.Close() }()
	body, err := io.ReadAll(response.Body)
	return string(body), err
}

// AgentRestarts fails unless the node has one ready agent, restarted so many times.
func (n *Node) AgentRestarts(ctx context.Context, want int32) error {
	agents, err := n.Agents(ctx)
	if err != nil {
		return err
	}
	if len(agents) != 1 || len(agents[0].Status.ContainerStatuses) != 1 {
		return fmt.Errorf("%s has %d agent pods, or one that has not started", n.Name, len(agents))
	}
	if status := agents[0].Status.ContainerStatuses[0]; !status.Ready || status.RestartCount != want {
		return fmt.Errorf("the agent on %s: ready %t, %d restarts, not %d; last state: %v",
			n.Name, status.Ready, status.RestartCount, want, status.LastTerminationState.Terminated)
	}
	return nil
}
