package e2e

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"os"
	"path/filepath"
	"sync"
	"testing"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"

	agentcluster "github.com/headroom-dev/headroom/agent/cluster"
	"github.com/headroom-dev/headroom/agent/kube"
	"github.com/headroom-dev/headroom/test/cluster"
)

// TestAnAgentsRights has a Kubernetes with no constrained impersonation, unless KUBERNETES says otherwise.
func TestAnAgentsRights(t *testing.T) {
	withoutNodes(t, func(e *env) {
		a := e.agentOfTwoNodes()
		e.run("it writes only its own node's objects", func(e *env) { anAgentWritesOnlyItsOwn(e, a.token) })
		if os.Getenv("KUBERNETES") == "" {
			a.confine("cannot confine an agent")
		} else {
			a.confine("confine")
		}
		a.expectWorks()
		e.run("its port", func(e *env) { seriesAboutPodsTakeARight(e, a.client) })
	})
}

func TestAnAgentIsConfinedWhereverKubernetesCan(t *testing.T) {
	gateOff := planeOptions{kubernetes: os.Getenv("HEADROOM_TEST_NEWEST"), gates: "ConstrainedImpersonation=false"}
	onPlane(t, gateOff, func(e *env) {
		a := e.agentOfTwoNodes()
		a.confine("cannot confine an agent")
		a.expectWorks()
		e.installForNoNode("agent.logLevel=debug")
		a.expectWorks()

		e.restartAPIServer("RBAC", "")
		a.confine("cannot confine an agent")
		a.expectWorks()

		e.restartAPIServer("", "")
		a.expectWorks()
		a.confine("is now confined")
		a.expectConfined()
		a.expectWorks()
		e.run("it cannot take its rights back", func(e *env) {
			for _, restore := range []string{
				`{"metadata":{"labels":{"headroom.dev/withdrawn":null}}}`,
				`{"metadata":{"labels":{"headroom.dev/withdrawn":null}},"subjects":[` + agentSubject + `]}`,
				`{"subjects":[` + agentSubject + `]}`,
			} {
				err := e.cluster.Send(e.ctx, a.token, http.MethodPatch, anyNodeBindingPath, restore)
				e.must(unless(apierrors.IsForbidden(err), "%s gave %v", restore, err))
			}
		})

		e.installForNoNode("agent.evict=false")
		e.await(func() error { return unless(apierrors.IsForbidden(a.evict("job")), "it may still evict") })
		e.installForNoNode()
		a.expectWorks()
		a.expectConfined()

		e.installForNoNode("agent.confine=false")
		e.says("kubectl auth can-i list pods --all-namespaces --token="+a.token, "yes")
		a.expectWorks()
	})
}

const (
	anyNodeBindingPath = "/apis/rbac.authorization.k8s.io/v1/clusterrolebindings/headroom-agent-any-node"
	agentSubject       = `{"kind":"ServiceAccount","namespace":"` + cluster.Namespace + `","name":"headroom-agent"}`
)

// simulatedAgent is the agent's client, with the token of a pod on the node "here". That node runs the pod
// bank/job, and the node "there" runs bank/ledger.
type simulatedAgent struct {
	*env
	token  string
	client *kube.Client
}

func (e *env) installForNoNode(values ...string) {
	e.Helper()
	values = append(values, "agent.nodeSelector.nowhere=x,controller.nodeSelector.nowhere=x")
	e.must(e.cluster.InstallWithoutNodes(e.ctx, values...))
}

func (e *env) agentOfTwoNodes() simulatedAgent {
	e.Helper()
	e.installForNoNode()
	pod := func(name, fields string) string {
		return fmt.Sprintf(`{apiVersion: v1, kind: Pod, metadata: {name: %s},
			spec: {%s, containers: [{name: main, image: none}]}}`, name, fields)
	}
	e.apply(cluster.Namespace,
		"{apiVersion: v1, kind: Node, metadata: {name: here}, status: {capacity: {cpu: 4, pods: 9}}}",
		"{apiVersion: v1, kind: Node, metadata: {name: there}}",
		pod("agent", "nodeName: here, serviceAccountName: headroom-agent"))
	e.team("bank", "", pod("job", "nodeName: here"),
		pod("ledger", "nodeName: there, priorityClassName: system-cluster-critical"))
	token := e.kubectl("create", "token", "headroom-agent", "--namespace", cluster.Namespace,
		"--bound-object-kind=Pod", "--bound-object-name=agent")
	client, err := kube.NewClient(e.configWith(token), "here")
	e.must(err)
	e.Cleanup(client.Close)
	e.kubectl("rollout", "status", "daemonset/headroom-agent", "--namespace", cluster.Namespace)
	return simulatedAgent{env: e, token: token, client: client}
}

func (e *env) configWith(token string) *rest.Config {
	config := rest.AnonymousClientConfig(e.cluster.Config)
	config.BearerToken = token
	return config
}

// confine does what a starting agent does about its rights, until it has logged a text.
func (a simulatedAgent) confine(logged string) {
	a.Helper()
	file, err := os.Create(filepath.Join(a.plane.dir, "agent.log"))
	a.must(err)
	defer func() { _ = file.Close() }()
	// An API server that has just started refuses everything.
	a.await(func() error {
		_, err := a.client.DaemonSet(a.ctx, cluster.Namespace)
		return errors.Join(err, a.cluster.Send(a.ctx, a.token, http.MethodGet, anyNodeBindingPath, ""))
	})
	log := slog.New(slog.NewTextHandler(file, &slog.HandlerOptions{Level: slog.LevelDebug}))
	a.during(kube.Confiner{Client: a.client, Namespace: cluster.Namespace, Log: log}.Run, func() {
		a.awaitLogged("agent", logged)
	})
}

func (a simulatedAgent) during(background func(context.Context), do func()) {
	a.Helper()
	var running sync.WaitGroup
	defer running.Wait()
	ctx, stop := context.WithCancel(a.ctx)
	defer stop()
	running.Go(func() { background(ctx) })
	do()
}

func evictionOf(pod string) (path, body string) {
	return "/api/v1/namespaces/bank/pods/" + pod + "/eviction?dryRun=All",
		`{"apiVersion":"policy/v1","kind":"Eviction","metadata":{"name":"` + pod + `"}}`
}

func (a simulatedAgent) evict(pod string) error {
	path, body := evictionOf(pod)
	return a.client.Urgent.Post().RequestURI(path).SetHeader("Content-Type", "application/json").
		Body([]byte(body)).Do(a.ctx).Error()
}

// expectWorks has the agent's own code follow the node, list its pods as the cleanup does, and evict.
func (a simulatedAgent) expectWorks() {
	a.Helper()
	a.await(func() error {
		pods, err := agentcluster.ListPods(a.ctx, a.client, "here")
		return errors.Join(err, unless(len(pods) == 2, "it lists %d pods", len(pods)), a.evict("job"))
	})
	view := agentcluster.NewView(a.client, "here", "", slog.New(slog.DiscardHandler), func() {})
	a.during(view.Run, func() {
		a.await(func() error {
			return unless(view.Missing() == "" && len(view.Pods()) == 2, "its view is incomplete: %s", view.Missing())
		})
	})
}

// expectConfined tries the other node's objects, as each user that the token could be.
func (a simulatedAgent) expectConfined() {
	a.Helper()
	a.refuses("kubectl auth can-i list pods --all-namespaces --token="+a.token, "no")
	evictLedger, eviction := evictionOf("ledger")
	for _, user := range []string{"", "system:node:here", "system:node:there"} {
		config := a.configWith(a.token)
		config.Impersonate.UserName = user
		client, err := rest.UnversionedRESTClientFor(config)
		a.must(err)
		for _, r := range []struct{ method, path, body string }{
			{http.MethodPost, evictLedger, eviction},
			{http.MethodGet, "/api/v1/pods", ""},
			{http.MethodGet, "/api/v1/pods?watch=true&timeoutSeconds=1", ""},
			{http.MethodGet, "/api/v1/pods?fieldSelector=spec.nodeName=there", ""},
			{http.MethodGet, "/api/v1/namespaces/bank/pods?fieldSelector=metadata.name=ledger", ""},
			{http.MethodGet, "/api/v1/namespaces/bank/pods/ledger", ""},
			{http.MethodGet, "/api/v1/nodes?limit=1", ""},
			{http.MethodGet, "/api/v1/nodes?fieldSelector=metadata.name=there", ""},
			// A kubelet may do these on its own node.
			{http.MethodDelete, "/api/v1/namespaces/bank/pods/job?dryRun=All", ""},
			{http.MethodGet, "/api/v1/namespaces/bank/configmaps/kube-root-ca.crt", ""},
			{http.MethodGet, "/api/v1/services", ""},
		} {
			answer, err := client.Verb(r.method).RequestURI(r.path).SetHeader("Content-Type", "application/json").
				Body([]byte(r.body)).DoRaw(a.ctx)
			if !apierrors.IsForbidden(err) {
				a.Errorf("as %q, %s %s gave %v: %.200s", user, r.method, r.path, err, answer)
			}
		}
	}
}
