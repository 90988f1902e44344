package cleanup

import (
	"cmp"
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"path"
	"slices"
	"strings"
	"testing"

	corev1 "k8s.io/api/core/v1"
	"sigs.k8s.io/yaml"

	"github.com/headroom-dev/headroom/cli/remote"
)

// lendingCluster is an API server with one node, on which one pod borrows.
type lendingCluster struct {
	// budgeted makes a disruption budget protect the borrower.
	budgeted, evicted bool
	// nodeLeaves deletes the node once its restoring pod has been made.
	nodeLeaves bool
	// The borrowers have this metadata, in YAML, and this restartPolicy. By default there is one, of a ReplicaSet.
	metadata string
	restart  corev1.RestartPolicy
	count    int
	// waits leaves them without a node, and startsLate hides them until the first write.
	waits, startsLate bool
	// job is the YAML fields of their Job.
	job string
	// restorer is the phase of the restoring pod, which succeeds by default.
	restorer corev1.PodPhase
	// writes has each request that would change something.
	writes []string
}

func (c *lendingCluster) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	code, text := c.answer(r)
	body, err := yaml.YAMLToJSON([]byte(text))
	response := httptest.NewRecorder()
	response.Header().Set("Content-Type", "application/json")
	response.WriteHeader(code)
	_, _ = response.Write(body)
	return response.Result(), err
}

func (c *lendingCluster) answer(r *http.Request) (code int, text string) {
	last := path.Base(r.URL.Path)
	if r.Method != http.MethodGet {
		c.note(r, last)
	}
	switch {
	case c.nodeLeaves && (last == "node" || last == "restorer"):
		return http.StatusNotFound, `{apiVersion: v1, kind: Status, status: Failure, code: 404, reason: NotFound}`
	case last == remote.AgentName:
		return http.StatusOK, `{metadata: {namespace: home, name: headroom-agent}, ` +
			`spec: {template: {spec: {containers: [{image: agent}]}}}}`
	case last == "nodes":
		return http.StatusOK, `items: [{status: {conditions: [{type: Ready, status: "True"}]}, ` +
			`metadata: {name: node, labels: {kubernetes.io/os: linux},
  managedFields: [{manager: headroom-agent, fieldsV1: {"f:kubernetes.io/batch-cpu": {}}}]}}]`
	case r.URL.Path == "/api/v1/pods":
		return http.StatusOK, "items: [" + c.borrowers(r.URL.Query().Get("fieldSelector")) + "]"
	case last == "owner":
		return http.StatusOK, "{" + c.job + "}"
	case last == "eviction" && c.budgeted:
		return http.StatusTooManyRequests, `{apiVersion: v1, kind: Status, status: Failure, code: 429, ` +
			`message: the budget forbids it}`
	case last == "eviction":
		c.evicted = true
	case last == "restorer" || last == "pods" && r.Method == http.MethodPost:
		return http.StatusOK, fmt.Sprintf(`{metadata: {name: restorer}, status: {phase: %s}}`,
			cmp.Or(c.restorer, corev1.PodSucceeded))
	}
	return http.StatusOK, `{}`
}

func (c *lendingCluster) borrowers(selector string) (list string) {
	if c.evicted || c.waits != strings.Contains(selector, "status.phase=Pending") || c.startsLate && c.writes == nil {
		return ""
	}
	node := "node"
	if c.waits {
		node = `""`
	}
	for i := range max(c.count, 1) {
		list += fmt.Sprintf(`{metadata: {namespace: jobs, name: borrower-%d, uid: uid-%[1]d, %s}, spec: {nodeName: %s,
  restartPolicy: %s, containers: [{resources: {requests: {kubernetes.io/batch-cpu: 100}}}]}},`,
			i, cmp.Or(c.metadata, ownedBy("apps/v1", "ReplicaSet")), node,
			cmp.Or(c.restart, corev1.RestartPolicyAlways))
	}
	return list
}

func (c *lendingCluster) note(r *http.Request, last string) {
	write := r.Method + " " + last
	if r.Method == http.MethodPatch {
		patch, _ := io.ReadAll(r.Body)
		write += " " + strings.Trim(string(patch[strings.LastIndex(string(patch), ":"):]), `:}"`)
	}
	c.writes = slices.Compact(append(c.writes, write))
}

func TestNoLimitIsLiftedBeforeTheBorrowersHaveGone(t *testing.T) {
	const drain = "PATCH headroom-agent true, PATCH headroom-borrower true, PATCH status 0, POST eviction, "
	for name, c := range map[string]struct {
		budgeted, nodeLeaves, dryRun bool
		writes, problem              string
	}{
		"a drain": {writes: drain + "PATCH status null, POST pods, DELETE restorer", problem: "<nil>"},
		"a drain that sticks": {
			budgeted: true,
			writes:   drain + "PATCH headroom-agent null, PATCH headroom-borrower null",
			problem:  "no limit was lifted",
		},
		"a node that is deleted meanwhile": {
			nodeLeaves: true,
			writes:     drain + "PATCH status null, POST pods, DELETE restorer",
			problem:    "<nil>",
		},
		"a dry run": {dryRun: true, writes: "POST pods, DELETE restorer", problem: "<nil>"},
	} {
		server := &lendingCluster{budgeted: c.budgeted, nodeLeaves: c.nodeLeaves}
		writes, said := server.run(t, &Cleanup{DryRun: c.dryRun})
		if writes != c.writes || !strings.Contains(said, c.problem) {
			t.Errorf("%s made %s, and said %s", name, writes, said)
		}
	}
}
