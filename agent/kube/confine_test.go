package kube

import (
	"context"
	"io"
	"log/slog"
	"net/http"
	"path"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/client-go/rest"
)

// rights is an API server that answers only whether a request is allowed.
type rights struct {
	mu sync.Mutex
	// asNodeWorks says whether the agent can act as its node, and bound whether it can act as itself.
	asNodeWorks, bound, withdrawn bool
	rollingOut, away              bool
	forbidden                     int
}

func (s *rights) with(do func()) {
	synctest.Wait()
	s.mu.Lock()
	defer s.mu.Unlock()
	do()
}

func (s *rights) RoundTrip(r *http.Request) (*http.Response, error) {
	s.mu.Lock()
	defer s.mu.Unlock()
	code, body := s.answer(r)
	if code == http.StatusForbidden {
		s.forbidden++
	}
	header := http.Header{"Content-Type": {"text/plain"}}
	return &http.Response{StatusCode: code, Header: header, Body: io.NopCloser(strings.NewReader(body))}, nil
}

func (s *rights) answer(r *http.Request) (code int, body string) {
	asNode := r.Header.Get("Impersonate-User") == "system:node:here"
	switch last := path.Base(r.URL.Path); {
	case s.away:
		return http.StatusServiceUnavailable, ""
	case last == "pods" || last == "nodes" || last == "eviction":
		if asNode && !s.asNodeWorks || !asNode && !s.bound {
			return http.StatusForbidden, "no right"
		}
		if strings.Contains(r.URL.Path, "/kept/") {
			return http.StatusForbidden, "a policy keeps it"
		}
		if r.Body != nil {
			sent, _ := io.ReadAll(r.Body)
			body = string(sent)
		}
		return http.StatusOK, body
	case asNode:
		return http.StatusForbidden, "not a node's request"
	case last == Component && s.rollingOut:
		return http.StatusOK, `{"status":{"desiredNumberScheduled":3,"updatedNumberScheduled":2}}`
	case last == anyNodeRole && r.Method == http.MethodPatch:
		patch, _ := io.ReadAll(r.Body)
		s.bound = strings.Contains(string(patch), "ServiceAccount")
		s.withdrawn = strings.Contains(string(patch), withdrawnLabel)
	case last == anyNodeRole && s.withdrawn:
		return http.StatusOK, `{"metadata":{"labels":{"headroom.dev/withdrawn":"true"}}}`
	case last == anyNodeRole && s.bound:
		return http.StatusOK, `{"subjects":[{}]}`
	}
	return http.StatusOK, "{}"
}

func (s *rights) client(t *testing.T) *Client {
	client, err := NewClient(&rest.Config{Host: "http://api.invalid/behind/a/proxy", Transport: s}, "here")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(client.Close)
	return client
}

func TestAClientActsAsWhoeverHasTheRight(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(rights)
		client := server.client(t)
		evict := func(pod string) *rest.Request {
			return client.Urgent.Post().Namespace("a").Resource("pods").Name(pod).SubResource("eviction").
				Body([]byte("whole"))
		}
		for i, confined := range []bool{false, true, false} {
			server.with(func() { server.asNodeWorks, server.bound, server.forbidden = confined, !confined, 0 })
			if sent, err := evict("job").DoRaw(t.Context()); err != nil || string(sent) != "whole" {
				t.Errorf("confined %t: an eviction gave %q, %v", confined, sent, err)
			}
			for _, resource := range []string{"pods", "nodes", "namespaces"} {
				if _, err := client.Core.Get().Resource(resource).DoRaw(t.Context()); err != nil {
					t.Errorf("confined %t: listing %s gave %v", confined, resource, err)
				}
			}
			if want := min(i, 1); server.forbidden != want {
				t.Errorf("confined %t: %d requests were forbidden, not %d", confined, server.forbidden, want)
			}
			_, err := evict("kept").DoRaw(t.Context())
			if !apierrors.IsForbidden(err) || !strings.Contains(err.Error(), "a policy keeps it") {
				t.Errorf("confined %t: an eviction that a policy denies gave %v", confined, err)
			}
		}
	})
}

func TestRightsOnOtherNodesGoOnlyWhenNoAgentNeedsThem(t *testing.T) {
	const never = 24 * time.Hour
	upgrade := func(s *rights) { s.asNodeWorks = true }
	for name, c := range map[string]struct {
		server *rights
		// change comes a minute after the start.
		change       func(*rights)
		kept, goneBy time.Duration
	}{
		"a cluster that can":        {server: &rights{asNodeWorks: true}, goneBy: time.Second},
		"a cluster that cannot":     {server: new(rights), kept: never},
		"an upgrade of the cluster": {new(rights), upgrade, 2 * time.Hour, 3 * time.Hour},
		"a rollout that is stuck":   {&rights{asNodeWorks: true, rollingOut: true}, nil, time.Hour, 2 * time.Hour},
		"a server that is away": {
			&rights{asNodeWorks: true, away: true}, func(s *rights) { s.away = false }, time.Minute, 3 * time.Minute,
		},
	} {
		synctest.Test(t, func(t *testing.T) {
			ctx, stop := context.WithCancel(t.Context())
			defer stop()
			go Confiner{Client: c.server.client(t), Namespace: "system", Log: slog.New(slog.DiscardHandler)}.Run(ctx)
			if c.change != nil {
				time.AfterFunc(time.Minute, func() {
					c.server.mu.Lock()
					defer c.server.mu.Unlock()
					c.change(c.server)
				})
			}
			started := time.Now()
			expect := func(at time.Duration, withdrawn bool) {
				time.Sleep(time.Until(started.Add(at)))
				c.server.with(func() {
					if c.server.withdrawn != withdrawn {
						t.Errorf("%s: after %v, withdrawn is %t", name, at, !withdrawn)
					}
					if !c.server.away && c.server.bound == withdrawn {
						t.Errorf("%s: after %v, bound is %t", name, at, withdrawn)
					}
				})
			}
			if c.kept > 0 {
				expect(c.kept-time.Second, false)
			}
			if c.goneBy > 0 {
				expect(c.goneBy, true)
			}
		})
	}
}

func TestAnAgentThatLosesItsRightsBindsThemAgain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		server := new(rights)
		client := server.client(t)
		go Confiner{Client: client, Namespace: "system", Log: slog.New(slog.DiscardHandler)}.Run(t.Context())
		server.with(func() { server.bound = false })
		if _, err := client.Core.Get().Resource("pods").DoRaw(t.Context()); !apierrors.IsForbidden(err) {
			t.Fatalf("with the binding replaced, a list gave %v", err)
		}
		synctest.Wait()
		if _, err := client.Core.Get().Resource("pods").DoRaw(t.Context()); err != nil {
			t.Errorf("the next list gave %v", err)
		}
	})
}
