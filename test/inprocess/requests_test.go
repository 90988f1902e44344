package inprocess

import (
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/apimachinery/pkg/watch"

	"github.com/headroom-dev/headroom/agent"
	"github.com/headroom-dev/headroom/api"
)

// requestServer adds Trials and HistoryRequests to an apiServer, under the same lock.
type requestServer struct {
	*apiServer
	// requests and streams are by resource.
	requests map[string][]object
	streams  map[string][]*watchStream
	// broken is a namespace in which every write fails.
	broken string
}

func kindOfRequest(resource string) schema.GroupVersionKind {
	kinds := map[string]string{"trials": "Trial", "historyrequests": "HistoryRequest"}
	return schema.GroupVersionKind{Group: api.Group, Version: api.Version, Kind: kinds[resource]}
}

// addRequestKinds gives the cluster the two kinds, for the agents that start from now on.
func (n *node) addRequestKinds() *requestServer {
	s := &requestServer{apiServer: n.api, requests: map[string][]object{}, streams: map[string][]*watchStream{}}
	n.adapt = append(n.adapt, func(o *agent.Options) { o.API.Transport = s })
	return s
}

// startWithRequests is start, in a cluster that has the two kinds.
func (n *node) startWithRequests() *requestServer {
	s := n.addRequestKinds()
	n.start()
	return s
}

func (s *requestServer) RoundTrip(r *http.Request) (*http.Response, error) {
	parts := strings.Split(strings.TrimSuffix(r.URL.Path, "/status"), "/")
	at := slices.IndexFunc(parts, func(part string) bool { return kindOfRequest(part).Kind != "" })
	if at < 0 {
		return s.apiServer.RoundTrip(r)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	resource := parts[at]
	if r.Method == http.MethodGet {
		return respond(http.StatusOK, s.stream(r, resource)), nil
	}
	i := slices.IndexFunc(s.requests[resource], func(o object) bool { return o.GetName() == parts[at+1] })
	if i < 0 {
		return refuse(apierrors.NewNotFound(schema.GroupResource{}, r.URL.Path)), nil
	}
	request := s.requests[resource][i]
	if request.GetNamespace() == s.broken {
		return refuse(apierrors.NewRequestEntityTooLargeError("the object is too large")), nil
	}
	if r.Method == http.MethodDelete {
		s.requests[resource] = slices.Delete(s.requests[resource], i, i+1)
		s.tell(resource, watch.Deleted, request)
		return respondWith(request), nil
	}
	patch, _ := io.ReadAll(r.Body)
	err := json.Unmarshal(patch, request)
	s.tell(resource, watch.Modified, request)
	return respondWith(request), err
}

func (s *requestServer) stream(r *http.Request, resource string) *watchStream {
	w := &watchStream{events: make(chan []byte, 1000)}
	w.ctx, w.cancel = context.WithCancel(r.Context())
	for _, o := range s.requests[resource] {
		w.send(watch.Added, o)
	}
	end := &metav1.PartialObjectMetadata{ObjectMeta: metav1.ObjectMeta{
		ResourceVersion: strconv.Itoa(s.version),
		Annotations:     map[string]string{metav1.InitialEventsAnnotationKey: "true"},
	}}
	end.SetGroupVersionKind(kindOfRequest(resource))
	w.send(watch.Bookmark, end)
	s.streams[resource] = append(s.streams[resource], w)
	return w
}

func (s *requestServer) tell(resource string, change watch.EventType, o object) {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	for _, w := range s.streams[resource] {
		w.send(change, o)
	}
}

func (s *requestServer) create(resource, namespace string, o object) {
	s.change(func() { s.add(resource, namespace, o) })
}

func (s *requestServer) add(resource, namespace string, o object) {
	o.SetNamespace(namespace)
	o.SetName(fmt.Sprint("request-", s.version))
	o.SetUID(types.UID(o.GetName()))
	o.SetCreationTimestamp(metav1.Now())
	o.GetObjectKind().SetGroupVersionKind(kindOfRequest(resource))
	s.requests[resource] = append(s.requests[resource], o)
	s.tell(resource, watch.Added, o)
}

func (s *requestServer) askHistory(namespace, pod string) *api.HistoryRequest {
	request := &api.HistoryRequest{Spec: api.HistoryRequestSpec{
		PodName: pod, NodeName: nodeName,
		From: time.Now().Add(-time.Hour).Unix(), To: time.Now().Add(time.Minute).Unix(),
	}}
	s.create("historyrequests", namespace, request)
	return request
}

func (s *requestServer) askTrial(namespace, pod string) *api.Trial {
	trial := &api.Trial{Spec: api.TrialSpec{PodName: pod, NodeName: nodeName, Seconds: 60, TurnSeconds: 2}}
	s.create("trials", namespace, trial)
	return trial
}

func (n *node) awaitAnswer(request *api.HistoryRequest) {
	n.Helper()
	n.await("an answer in "+request.Namespace, 5*time.Second, func() bool { return request.Status.Answer != "" })
}

func TestAFloodOfHistoryRequestsDelaysNoOtherAndGoes(t *testing.T) {
	simulate(t, func(n *node) {
		s := n.startWithRequests()
		for range 60 {
			s.askHistory("noisy", "pod")
		}
		n.run(2 * time.Second)
		n.awaitAnswer(s.askHistory("quiet", "pod"))
		// Nor does what a killed command has left behind keep its own namespace waiting.
		n.awaitAnswer(s.askHistory("noisy", "pod"))

		// The command waits for 45 s.
		n.run(40 * time.Second)
		if left := len(s.requests["historyrequests"]); left != 62 {
			n.Errorf("only %d requests are left", left)
		}
		n.await("their removal", 2*time.Minute, func() bool { return len(s.requests["historyrequests"]) == 0 })
	})
}

func TestARequestThatCannotBeAnsweredDelaysNoOther(t *testing.T) {
	simulate(t, func(n *node) {
		s := n.startWithRequests()
		s.change(func() { s.broken = "noisy" })
		stuck := s.askHistory("noisy", "pod")
		s.askTrial("noisy", "pod")
		n.run(3 * time.Second)
		n.awaitAnswer(s.askHistory("quiet", "pod"))
		trial := s.askTrial("quiet", "absent")
		n.await("the trial's own failure", 5*time.Second, func() bool {
			return strings.Contains(trial.Status.Message, "is not running")
		})

		s.change(func() { s.broken = "" })
		n.await("a second try", 15*time.Second, func() bool { return stuck.Status.Answer != "" })
	})
}

func TestAFloodOfTrialsDelaysNoOther(t *testing.T) {
	simulate(t, func(n *node) {
		s := n.startWithRequests()
		for range 200 {
			s.askTrial("noisy", "absent")
		}
		n.run(2 * time.Second)
		trial := s.askTrial("quiet", "absent")
		n.await("an answer", 6*time.Second, func() bool { return trial.Status.Phase != "" })
	})
}
