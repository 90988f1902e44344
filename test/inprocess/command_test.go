package inprocess

import (
	"bytes"
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"path/filepath"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	"k8s.io/client-go/rest"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/cli"
)

const seriesAddress, recordsAddress = ":9753", "127.0.0.1:9754"

// user runs the headroom command against the cluster, and reads the agent's series.
type user struct {
	*node
	server *requestServer
	// handlers holds the latest agent's, by address.
	handlers sync.Map
}

// addUser must come before the agent starts.
func (n *node) addUser() *user {
	u := &user{node: n, server: n.addRequestKinds()}
	n.adapt = append(n.adapt, func(o *agent.Options) {
		o.API.Wrap(func(next http.RoundTripper) http.RoundTripper { return tokenReviewer{next} })
		o.Listen = seriesAddress
		o.RecordsListen = recordsAddress
		o.StandIns.Serve = func(address string, handler http.Handler) { u.handlers.Store(address, handler) }
	})
	// A kubeconfig can replace the transport only through a provider of credentials, whose name must be unique.
	provider := func(string, map[string]string, rest.AuthProviderConfigPersister) (rest.AuthProvider, error) {
		return u, nil
	}
	n.must(rest.RegisterAuthProviderPlugin(n.tree.Root, provider))
	n.tree.Write("kubeconfig", fmt.Sprintf(`
current-context: test
contexts: [{name: test, context: {cluster: test, user: test, namespace: default}}]
clusters: [{name: test, cluster: {server: "https://api.invalid"}}]
users: [{name: test, user: {auth-provider: {name: %q}}}]`, n.tree.Root))
	return u
}

func (u *user) Login() error { return nil }

func (u *user) WrapTransport(replaced http.RoundTripper) http.RoundTripper {
	return userAPI{u, replaced}
}

func (u *user) askAgent(address string, r *http.Request) *http.Response {
	handler, _ := u.handlers.Load(address)
	return answer(handler.(http.Handler), r)
}

// series is what a Prometheus gets that may read pods' metrics.
func (u *user) series() string {
	u.Helper()
	request := httptest.NewRequestWithContext(u.Context(), http.MethodGet, "/metrics", http.NoBody)
	request.Header.Set("Authorization", "Bearer prometheus")
	response := u.askAgent(seriesAddress, request)
	var page bytes.Buffer
	_, err := page.ReadFrom(response.Body)
	u.must(err)
	u.must(response.Body.Close())
	return page.String()
}

// command is one that has been started.
type command struct {
	*user
	line      string
	interrupt func()
	out       bytes.Buffer
	done      chan error
}

func (u *user) startCommand(line string) *command {
	ctx, cancel := context.WithCancel(u.Context())
	c := &command{user: u, line: line, interrupt: cancel, done: make(chan error, 1)}
	root := cli.Command()
	root.SetArgs(append(strings.Fields(line)[1:], "--kubeconfig", filepath.Join(u.tree.Root, "kubeconfig")))
	root.SetOut(&c.out)
	root.SetErr(&c.out)
	go func() { c.done <- root.ExecuteContext(ctx) }()
	synctest.Wait()
	return c
}

// expectEnd returns the command's output, which ends with its error.
func (c *command) expectEnd(succeeds bool, wants ...string) string {
	c.Helper()
	defer c.interrupt()
	c.await("the end of "+c.line, 5*time.Minute, func() bool { return len(c.done) > 0 })
	err := <-c.done
	if err != nil {
		c.out.WriteString(err.Error())
	}
	out := c.out.String()
	if succeeds != (err == nil) {
		c.Errorf("%s ends with the error %v:\n%s", c.line, err, out)
	}
	for _, want := range wants {
		// The widths of a table's columns do not matter.
		if !strings.Contains(strings.Join(strings.Fields(out), " "), want) {
			c.Errorf("%s does not say %q:\n%s", c.line, want, out)
		}
	}
	return out
}

func (u *user) says(line string, wants ...string) string {
	u.Helper()
	return u.startCommand(line).expectEnd(true, wants...)
}

func (u *user) refuses(line string, wants ...string) {
	u.Helper()
	u.startCommand(line).expectEnd(false, wants...)
}
