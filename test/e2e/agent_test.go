package e2e

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	corev1 "k8s.io/api/core/v1"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/test/cluster"
)

func (e *env) agent() corev1.Pod {
	e.Helper()
	agents, err := e.node.Agents(e.ctx)
	e.must(errors.Join(err, unless(len(agents) == 1, "the node has %d agents", len(agents))))
	return agents[0]
}

func (e *env) awaitAgent() {
	e.Helper()
	e.await(func() error {
		agents, err := e.node.Agents(e.ctx)
		ready := len(agents) == 1 && len(agents[0].Status.ContainerStatuses) == 1 &&
			agents[0].Status.ContainerStatuses[0].Ready
		return errors.Join(err, unless(ready, "the agent is not ready"))
	})
}

// withoutAgent takes the DaemonSet off the host, and withAgent lets it back.
func (e *env) withoutAgent() {
	e.Helper()
	e.kubectl("patch", "daemonset", "headroom-agent", "--namespace", cluster.Namespace, "--patch",
		`{"spec":{"updateStrategy":{"type":"OnDelete"},`+
			`"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":"guest"}}}}}`)
	e.await(func() error {
		agents, err := e.node.Agents(e.ctx)
		return errors.Join(err, unless(len(agents) == 0, "the agent is still there"))
	})
}

func (e *env) withAgent() {
	e.Helper()
	e.kubectl("patch", "daemonset", "headroom-agent", "--namespace", cluster.Namespace, "--patch",
		`{"spec":{"template":{"spec":{"nodeSelector":{"kubernetes.io/hostname":null}}}}}`)
	e.awaitAgent()
	e.restarts = 0
}

// checkAgent fails a test during which the agent crashed or the kernel refused a write.
func (e *env) checkAgent() {
	if e.kubectl("get", "daemonsets", "--namespace", cluster.Namespace, "--output=name") == "" {
		return
	}
	e.awaitAgent()
	if err := e.node.AgentRestarts(e.ctx, e.restarts); err != nil {
		e.Error(err)
	}
	if e.Failed() {
		e.Log(e.kubectl("logs", "--namespace", cluster.Namespace, "--tail=15", e.agent().Name))
	}
	for _, record := range e.records() {
		if strings.Contains(record, `"action":"fail"`) {
			e.Errorf("the kernel refused a write: %s", record)
		}
	}
}

// repairs reads the agent's own count of them, from /metrics.
func (e *env) repairs(policy api.FeatureName) (count int) {
	e.Helper()
	text, err := cluster.Fetch(e.ctx, http.MethodGet, "http://"+e.agent().Status.PodIP+":9753/metrics")
	e.must(err)
	series := fmt.Sprintf(`headroom_decisions_total{action="repair",policy=%q} `, policy)
	if _, rest, found := strings.Cut(text, series); found {
		_, err = fmt.Sscan(rest, &count)
		e.must(err)
	}
	return count
}

// restart ends a daemon of the node, which its supervisor then starts again.
func (e *env) restart(daemon string) {
	e.Helper()
	if e.node.Guest() {
		e.sh("systemctl restart %s", daemon)
		return
	}
	pidFile := "/var/lib/lab/" + daemon + ".pid"
	old := e.read(pidFile)
	e.sh("kill %s", old)
	e.await(func() error { return unless(e.read(pidFile) != old, "%s has not restarted", daemon) })
}

// killAgent sends SIGKILL, and waits for the next agent.
func (e *env) killAgent() {
	e.Helper()
	e.signal(new(e.agent()), "KILL")
	e.restarts++
	e.await(func() error { return e.node.AgentRestarts(e.ctx, e.restarts) })
	e.awaitAgent()
}

// upgradeAgent replaces the agent's pod, as a new version of the chart does.
func (e *env) upgradeAgent() {
	e.Helper()
	e.kubectl("delete", "pod", "--namespace", cluster.Namespace, e.agent().Name)
	e.awaitAgent()
	e.restarts = 0
}

// disableNRI restarts the runtime without NRI, until the test ends.
func (e *env) disableNRI() {
	e.Helper()
	setNRI := func(from, to string) {
		e.sh("sed -i 's/^disable = %s/disable = %s/' /var/lib/lab/containerd.toml", from, to)
		e.restart("containerd")
	}
	setNRI("false", "true")
	e.Cleanup(func() {
		setNRI("true", "false")
		e.configure("")
		e.awaitFeature(api.FeatureNRI, api.StateActive, "")
	})
	e.awaitFeature(api.FeatureNRI, api.StateUnsupported, "no runtime listens")
}
