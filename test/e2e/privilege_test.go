package e2e

import (
	"fmt"
	"net/http"
	"strings"

	"github.com/headroom-dev/headroom/test/cluster"
)

// anAgentWritesOnlyItsOwn takes the token of an agent on the node "here".
func anAgentWritesOnlyItsOwn(e *env, agent string) {
	// kubectl would first get the object, which an agent may not. An empty refusal means that it is allowed.
	try := func(token, refusal, method, path, body string) error {
		err := e.cluster.Send(e.ctx, token, method, path+"?dryRun=All", body)
		asWanted := (err == nil) == (refusal == "") && strings.Contains(fmt.Sprint(err), refusal)
		return unless(asWanted, "%s %s %s gave %v", method, path, body, err)
	}
	expect := func(refusal, method, path, body string) {
		e.Helper()
		if err := try(agent, refusal, method, path, body); err != nil {
			e.Error(err)
		}
	}
	const (
		reports   = "/apis/headroom.dev/v1alpha1/"
		ownNode   = "may write only its own node's objects"
		onlyBatch = "only the batch resources"
	)
	for _, node := range []string{"here", "there"} {
		const object = "{apiVersion: headroom.dev/v1alpha1, kind: %s, metadata: {name: %s}%s}"
		e.apply("bank", fmt.Sprintf(object, "NodeMetric", node, ""), fmt.Sprintf(object, "NodeTopology", node, ""),
			fmt.Sprintf(object, "HistoryRequest", node, ", spec: {podName: job, from: 1, to: 2, nodeName: "+node+"}"))
	}
	// The API server takes a moment to load the policy.
	e.await(func() error {
		return try(agent, ownNode, http.MethodPost, reports+"nodemetrics",
			`{"apiVersion":"headroom.dev/v1alpha1","kind":"NodeMetric","metadata":{"name":"other"}}`)
	})
	for _, resource := range []string{"nodemetrics", "nodetopologies"} {
		const change = `{"status":null}`
		expect("", http.MethodPatch, reports+resource+"/here/status", change)
		expect(ownNode, http.MethodPatch, reports+resource+"/there/status", change)
		unbound := e.token("headroom-agent")
		e.must(try(unbound, "must be bound to a pod", http.MethodPatch, reports+resource+"/here/status", change))
	}
	const requests = reports + "namespaces/bank/historyrequests"
	expect("", http.MethodDelete, requests+"/here", "")
	expect(ownNode, http.MethodDelete, requests+"/there", "")
	expect("deletecollection", http.MethodDelete, requests, "")

	const batch = `{"status":{"capacity":{"kubernetes.io/batch-cpu":"7"},` +
		`"allocatable":{"kubernetes.io/batch-memory":null}}}`
	expect("", http.MethodPatch, "/api/v1/nodes/here/status", batch)
	expect(ownNode, http.MethodPatch, "/api/v1/nodes/there/status", batch)
	for _, change := range []string{
		`{"status":{"capacity":{"cpu":"64"}}}`,
		`{"status":{"allocatable":{"pods":null}}}`,
		`{"status":{"capacity":{"example.com/widgets":"1"}}}`,
		`{"status":{"conditions":[{"type":"Other","status":"True"}]}}`,
		`{"status":{"nodeInfo":{"osImage":"other"}}}`,
		`{"metadata":{"labels":{"pool":"other"}}}`,
		`{"metadata":{"annotations":{"a":"b"}}}`,
	} {
		expect(onlyBatch, http.MethodPatch, "/api/v1/nodes/here/status", change)
	}

	const ownEvents = "only its own Events"
	for _, c := range []struct{ host, component, kind, name, refusal string }{
		{"here", "headroom-agent", "Pod", "job", ""},
		{"here", "headroom-agent", "Node", "here", ""},
		{"here", "headroom-agent", "ConfigMap", "headroom-config", ""},
		{"there", "headroom-agent", "Pod", "job", ownNode},
		{"here", "kubelet", "Pod", "job", ownEvents},
		{"here", "headroom-agent", "Node", "there", ownEvents},
		{"here", "headroom-agent", "Deployment", "ledger", ownEvents},
	} {
		const event = `{"metadata":{"name":"e"},"involvedObject":{"namespace":"default","kind":%q,"name":%q},` +
			`"source":{"host":%[3]q,"component":%[4]q},"reportingInstance":%[3]q,"reportingComponent":%[4]q}`
		body := fmt.Sprintf(event, c.kind, c.name, c.host, c.component)
		expect(c.refusal, http.MethodPost, "/api/v1/namespaces/default/events", body)
	}

	const (
		withdrawn = `"headroom.dev/withdrawn":"true"`
		bound     = `"subjects":[` + agentSubject + `]`
	)
	expect("", http.MethodPatch, anyNodeBindingPath, `{`+bound+`}`)
	expect("", http.MethodPatch, anyNodeBindingPath, `{"metadata":{"labels":{`+withdrawn+`}},"subjects":null}`)
	for _, change := range []string{
		`{"subjects":[` + agentSubject + `,{"kind":"Group","name":"system:authenticated"}]}`,
		`{"subjects":[{"kind":"ServiceAccount","namespace":"bank","name":"headroom-agent"}]}`,
		`{"metadata":{"labels":{` + withdrawn + `}},` + bound + `}`,
		`{"metadata":{"labels":{"app.kubernetes.io/part-of":null}},` + bound + `}`,
		`{"metadata":{"labels":{` + withdrawn + `},"finalizers":["example.com/stay"]},"subjects":null}`,
	} {
		expect("may only bind this role to the agents", http.MethodPatch, anyNodeBindingPath, change)
	}

	for _, right := range []string{
		"get secrets",
		"list secrets",
		"get nodes --subresource=proxy",
		"create nodes --subresource=proxy",
		"patch nodes",
		"delete pods",
		"list configmaps",
		"impersonate users",
		"patch clusterroles/headroom-agent",
		"patch clusterroles/headroom-agent-any-node",
		"patch clusterrolebindings/headroom-agent",
		"create clusterrolebindings",
		"create rolebindings",
		"bind clusterroles/cluster-admin",
	} {
		e.refuses("kubectl auth can-i --all-namespaces --token="+agent+" "+right, "no")
	}
}

func aRealAgentConfinesItself(e *env) {
	e.refuses("kubectl auth can-i list pods --all-namespaces --as=system:serviceaccount:"+
		cluster.Namespace+":headroom-agent", "no")
	// Its cleanup starts with the rights that are left, and says so if it cannot list the pods.
	out := e.kubectl("exec", e.agent().Name, "--namespace", cluster.Namespace, "--",
		"/headroom-agent", "cleanup", "--dry-run", "--node-name=host", "--cgroup-root=/host/cgroup")
	e.must(unless(!strings.Contains(out, "pods are unknown"), "the cleanup said: %s", out))
}
