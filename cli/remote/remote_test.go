package remote

import (
	"errors"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path"
	"strings"
	"testing"

	"k8s.io/client-go/rest"
)

// serving is a cluster that answers with some JSON for each resource, or each page of one.
func serving(t *testing.T, answers map[string]string) *Cluster {
	t.Helper()
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		answer, found := answers[path.Base(r.URL.Path)+r.FormValue("continue")]
		if !found {
			http.NotFound(w, r)
			return
		}
		w.Header().Set("Content-Type", "application/json")
		_, _ = fmt.Fprint(w, answer)
	}))
	t.Cleanup(server.Close)
	c, err := New(&rest.Config{Host: server.URL}, "")
	if err != nil {
		t.Fatal(err)
	}
	return c
}

const threeNodes = `{"items": [{"metadata": {"name": "c"}}, {"metadata": {"name": "b"}}, {"metadata": {"name": "a"}}]}`

func TestNodesGetTheirReportsFromEveryPage(t *testing.T) {
	c := serving(t, map[string]string{
		"nodes":        threeNodes,
		"nodemetrics":  `{"metadata": {"continue": "2"}, "items": [{"metadata": {"name": "b"}}]}`,
		"nodemetrics2": `{"items": [{"metadata": {"name": "c"}, "status": {"updateTime": "2020-01-01T00:00:00Z"}}]}`,
	})
	nodes, err := c.Nodes(t.Context(), "")
	var got []string
	for _, n := range nodes {
		got = append(got, fmt.Sprint(n.Name, " ", n.Report != nil, " ", n.Stale()))
	}
	if err != nil || strings.Join(got, ", ") != "a false false, b false false, c true true" {
		t.Errorf("got %v, %v", got, err)
	}
	if _, err := c.Nodes(t.Context(), "", "d"); !strings.Contains(fmt.Sprint(err), `no node named "d"`) {
		t.Errorf("an unknown node gave %v", err)
	}
}

func TestAClusterWithoutHeadroomStillHasNodes(t *testing.T) {
	c := serving(t, map[string]string{"nodes": threeNodes})
	nodes, err := c.Nodes(t.Context(), "")
	if len(nodes) != 3 || !errors.Is(err, ErrNotInstalled) || c.Home(t.Context()) != defaultNamespace {
		t.Errorf("got %d nodes and %v", len(nodes), err)
	}
}

func TestEachAgentThatCannotBeAskedSaysWhy(t *testing.T) {
	c := serving(t, map[string]string{"pods": `{"items": [
		{"spec": {"nodeName": "closed", "containers": [{}]}, "status": {"phase": "Running"}},
		{"spec": {"nodeName": "starting"}, "status": {"phase": "Pending"}}]}`})
	all, err := c.Records(t.Context(), 1)
	if err != nil || len(all) != 2 || !strings.Contains(all[0].Err.Error(), "without --records-listen") ||
		!strings.Contains(all[1].Err.Error(), "no running agent") {
		t.Errorf("got %+v, %v", all, err)
	}
}
