// Package inprocess runs the whole agent in the test's process, on a fake clock, against stand-ins for
// the API server, the kubelet and the kernel. Minutes pass in moments, and the race detector sees every
// goroutine. Plain files accept any write, so only the lab shows what a kernel takes.
package inprocess

import (
	"context"
	"encoding/json"
	"io/fs"
	"log/slog"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/decisions"
	"github.com/headroom-dev/headroom/metrics"
	"github.com/headroom-dev/headroom/test/fixture"
)

const (
	mi api.Bytes = 1 << 20
	// The node has 4 CPUs, and memory in round numbers: evictions begin at 9,000 MiB, and aim for 8,500.
	nodeCPU    api.Millicores = 4000
	nodeMemory api.Bytes      = 10_000 * mi
	tick                      = 100 * time.Millisecond
)

// node is a machine with cgroup v2, and its cluster. Time passes only in run and await.
type node struct {
	*testing.T
	tree    fixture.Tree
	api     *apiServer
	kernel  *kernel
	kubelet kubelet
	pods    []*pod
	clients *clients
	// each runs after every tick, for checks that must always hold.
	each func()
	// adapt lets optional stand-ins change the options of each agent that starts.
	adapt []func(*agent.Options)

	serial   int
	syncedAt time.Time
	// stopAgent is nil while no agent runs.
	stopAgent  func()
	agentSince time.Time
}

// simulate runs a test in a bubble of fake time. The agent is not started yet.
func simulate(t *testing.T, test func(*node)) {
	t.Helper()
	t.Parallel()
	inBubble(t, test)
}

func inBubble(t *testing.T, test func(*node)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) {
		n := &node{T: t, tree: fixture.New(t), api: newAPIServer(), each: func() {}}
		n.kernel = newKernel(t, n.tree)
		n.installKubelet()
		defer func() {
			if n.stopAgent != nil {
				n.stop()
			}
			// Watches and Events wind down after the agent has returned.
			n.wait(time.Minute)
		}()
		test(n)
	})
}

func (n *node) must(err error) {
	n.Helper()
	if err != nil {
		n.Fatal(err)
	}
}

func (n *node) options() agent.Options {
	root := n.tree.Root
	options := agent.Options{
		NodeName:        nodeName,
		Namespace:       "headroom-system",
		API:             &rest.Config{Host: "http://api.invalid", Transport: n.api},
		StateDir:        root + "/state",
		CgroupMount:     root + "/cgroup",
		DriverRoot:      root,
		CDIDir:          root + "/cdi",
		DevicePluginDir: root + "/plugins",
		Host:            metrics.Host{Proc: root + "/proc", Sys: root + "/sys", KubeletDir: n.kubelet.dir},
		Log:             slog.New(slog.DiscardHandler),
	}
	for _, adapt := range n.adapt {
		adapt(&options)
	}
	return options
}

// start runs an agent, and gives it time for its first ticks.
func (n *node) start() {
	ctx, cancel := context.WithCancel(n.Context())
	done := make(chan error)
	go func() { done <- agent.Run(ctx, n.options()) }()
	n.agentSince = time.Now()
	n.stopAgent = func() {
		cancel()
		n.must(<-done)
	}
	n.run(3 * time.Second)
}

func (n *node) stop() {
	n.stopAgent()
	n.stopAgent = nil
	synctest.Wait()
}

// kill stands in for kill -9, which no goroutine can be sent: it undoes what the agent did as it stopped.
func (n *node) kill() {
	before := n.leftBehind()
	n.stop()
	n.putBack(before)
}

// leftBehind returns the cgroup files and the state folder's JSON files, by their paths in the tree.
func (n *node) leftBehind() map[string][]byte {
	files := map[string][]byte{}
	for _, dir := range []string{"cgroup", "state"} {
		n.must(filepath.WalkDir(filepath.Join(n.tree.Root, dir), func(path string, entry fs.DirEntry, err error) error {
			if err == nil && (dir == "cgroup" && entry.Type().IsRegular() || filepath.Ext(path) == ".json") {
				files[strings.TrimPrefix(path, n.tree.Root)], err = os.ReadFile(path)
			}
			return err
		}))
	}
	return files
}

func (n *node) putBack(files map[string][]byte) {
	for name, data := range files {
		path := filepath.Join(n.tree.Root, name)
		if now, _ := os.ReadFile(path); !slices.Equal(now, data) {
			n.must(os.WriteFile(path, data, 0o600))
		}
	}
}

// uninstall does on the node what the chart's hook does.
func (n *node) uninstall() {
	n.Helper()
	if n.stopAgent != nil {
		n.stop()
	}
	cleanup := agent.Cleanup{Options: n.options(), Tell: func(string) {}}
	n.must(cleanup.ListPods(n.Context()))
	n.must(cleanup.Run(n.Context()))
}

func (n *node) run(d time.Duration) {
	for end := time.Now().Add(d); time.Now().Before(end); {
		n.step(tick)
	}
}

// runIdle is a cheaper run, for a node with no busy batch pod. The agent reads that only once a second.
func (n *node) runIdle(d time.Duration) {
	for range d / time.Second {
		n.step(time.Second)
	}
}

// wait lets only the agent run. The lock orders what the test has read and written before the agent's next requests.
func (n *node) wait(d time.Duration) {
	n.api.change(func() {})
	time.Sleep(d)
	synctest.Wait()
}

// step changes nothing while the agent is at work, so no reading is torn.
func (n *node) step(d time.Duration) {
	n.wait(d)
	n.kernel.advance(n.pods, d)
	n.api.change(n.advanceCluster)
	n.each()
}

func (n *node) await(what string, within time.Duration, done func() bool) {
	n.Helper()
	for end := time.Now().Add(within); !done(); n.step(tick) {
		if time.Now().After(end) {
			n.Fatalf("%s did not come about within %v; the features are %+v", what, within, n.api.report.Features)
		}
	}
}

func (n *node) configure(text string) {
	n.api.change(func() { n.api.setConfig(text) })
}

// feature is as last reported, which can be five seconds ago.
func (n *node) feature(name api.FeatureName) api.Feature {
	features := n.api.report.Features
	if i := slices.IndexFunc(features, func(f api.Feature) bool { return f.Name == name }); i >= 0 {
		return features[i]
	}
	return api.Feature{}
}

func (n *node) awaitFeature(name api.FeatureName, inReason string) {
	n.Helper()
	matches := func() bool { return strings.Contains(n.feature(name).Reason, inReason) }
	n.await(string(name)+" with "+inReason, 10*time.Second, matches)
}

// events lists those on an object, each as "Reason: message".
func (n *node) events(name string) (all []string) {
	for _, e := range n.api.events {
		if e.InvolvedObject.Name == name {
			all = append(all, e.Reason+": "+e.Message)
		}
	}
	return all
}

func (n *node) expectEvent(name, reason, inMessage string) {
	n.Helper()
	matches := func(e string) bool { return strings.HasPrefix(e, reason+": ") && strings.Contains(e, inMessage) }
	if events := n.events(name); !slices.ContainsFunc(events, matches) {
		n.Errorf("%s has no %s Event with %q: %q", name, reason, inMessage, events)
	}
}

func (n *node) records() (all []decisions.Entry) {
	n.Helper()
	data, _ := os.ReadFile(filepath.Join(n.tree.Root, "state", decisions.File))
	for line := range strings.Lines(string(data)) {
		var entry decisions.Entry
		n.must(json.Unmarshal([]byte(line), &entry))
		all = append(all, entry)
	}
	return all
}

func (n *node) expectFile(dir, name, want string) {
	n.Helper()
	if got := n.kernel.read(dir, name); got != want {
		n.Errorf("%s/%s holds %q, not %q", dir, name, got, want)
	}
}

// expectKubeletValues fails unless all of a pod's files are as the kubelet and the runtime left them.
func (n *node) expectKubeletValues(p *pod) {
	n.Helper()
	for _, f := range p.kubeletFiles() {
		n.expectFile(f.dir, f.name, f.text)
	}
}

func (n *node) expectEvicted(names ...string) {
	n.Helper()
	if !slices.Equal(n.api.evicted, names) {
		n.Errorf("evicted %v, not %v: %s", n.api.evicted, names, n.feature(api.FeatureEviction).Reason)
	}
}

// lendGenerously starts an agent, and waits until its node lends.
func (n *node) lendGenerously(moreConfig string) {
	n.Helper()
	n.configure("lending: {newPodAge: 0s}\n" + moreConfig)
	n.start()
	n.awaitOffer()
}

func (n *node) awaitOffer() {
	n.Helper()
	for end := time.Now().Add(3 * time.Minute); n.api.offered().Memory == 0; n.step(time.Second) {
		if time.Now().After(end) {
			n.Fatalf("the node offers nothing: %+v", n.feature(api.FeatureLending))
		}
	}
}
