package kube

import (
	"io"
	"net/http"
	"strings"
	"sync/atomic"

	"k8s.io/client-go/transport"

	"github.com/headroom-dev/headroom/internal/mailbox"
)

// nodeUser is the user that a node's kubelet is. Kubernetes holds that user to the node's own pods and its Node.
func nodeUser(node string) string { return "system:node:" + node }

// identity chooses who the agent is when it reads pods or Nodes, or evicts: itself, or its node by impersonation.
// Which of the two has the right depends on the cluster, and changes while the agent runs: see Confiner. So a
// request that is forbidden is sent again as the other, and the one that was let through is tried first next time.
type identity struct {
	node   string
	asNode atomic.Bool
	// refusals tells of a list or a watch that neither may make.
	refusals chan struct{}
}

func (id *identity) wrap(next http.RoundTripper) http.RoundTripper {
	return &identityTransport{identity: id, next: next}
}

type identityTransport struct {
	*identity
	next http.RoundTripper
}

func (t *identityTransport) RoundTrip(request *http.Request) (*http.Response, error) {
	if !isNodesRight(request) || request.Header.Get(transport.ImpersonateUserHeader) != "" {
		return t.next.RoundTrip(request)
	}
	asNode := t.asNode.Load()
	first, err := t.send(request, asNode)
	if err != nil || first.StatusCode != http.StatusForbidden {
		return first, err
	}
	second, err := t.send(request, !asNode)
	if err != nil {
		discard(first)
		return nil, err
	}
	if second.StatusCode == http.StatusForbidden {
		if request.Method == http.MethodGet {
			mailbox.TrySend(t.refusals, struct{}{})
		}
		// The first has the reason that matters, such as an admission policy's.
		discard(second)
		return first, nil
	}
	discard(first)
	t.asNode.Store(!asNode)
	return second, nil
}

// send sends a copy of the request, so that it can be sent again.
func (t *identityTransport) send(original *http.Request, asNode bool) (*http.Response, error) {
	request := original.Clone(original.Context())
	if original.GetBody != nil {
		body, err := original.GetBody()
		if err != nil {
			return nil, err
		}
		request.Body = body
	}
	if asNode {
		request.Header.Set(transport.ImpersonateUserHeader, nodeUser(t.node))
	}
	return t.next.RoundTrip(request)
}

// WrappedRoundTripper lets client-go reach the connections below.
func (t *identityTransport) WrappedRoundTripper() http.RoundTripper { return t.next }

// isNodesRight reports whether the chart lets the agent make a request as its node. Writes to the Node and Events
// are not among them: the chart's admission policy allows the agent less than Kubernetes allows a kubelet.
func isNodesRight(request *http.Request) bool {
	// The API server's address may have a path of its own.
	_, path, _ := strings.Cut(request.URL.Path, "/api/v1/")
	if request.Method == http.MethodPost {
		return strings.HasSuffix(path, "/eviction")
	}
	return request.Method == http.MethodGet && (path == "pods" || path == "nodes")
}

func discard(response *http.Response) {
	_, _ = io.Copy(io.Discard, response.Body)
	_ = response.Body.Close()
}
