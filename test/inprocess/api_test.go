package inprocess

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"path"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing/synctest"
	"time"

	corev1 "k8s.io/api/core/v1"
	policyv1 "k8s.io/api/policy/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	"k8s.io/apimachinery/pkg/api/resource"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/watch"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/headroom-dev/headroom/api"
	"github.com/headroom-dev/headroom/internal/workload"
)

const nodeName = "node"

type object interface {
	metav1.Object
	runtime.Object
}

// apiServer answers the agent's requests in memory, as its HTTP transport. A test may
// read its fields whenever the agent is at rest, and changes them only within change.
type apiServer struct {
	mu      sync.Mutex
	version int
	// objects and watches are by resource. Only pods that are bound to the node are there.
	objects map[string][]object
	watches map[string][]*watchStream

	node     *corev1.Node
	events   []corev1.Event
	report   api.NodeMetricStatus
	topology api.NodeTopologyStatus
	// owners has an entry for the NodeMetric and the NodeTopology, by resource, while each exists.
	owners map[string][]metav1.OwnerReference
	// away fails every request.
	away bool

	// admit may deny an eviction, and onEviction hears of each that is made.
	admit      func(*corev1.Pod) *apierrors.StatusError
	onEviction func(*corev1.Pod)
	evicted    []string
	// budgetSpent counts the disruptions that were allowed, whether or not the pod then went.
	budgetSpent int
}

func newAPIServer() *apiServer {
	s := &apiServer{objects: map[string][]object{}, watches: map[string][]*watchStream{}}
	s.owners = map[string][]metav1.OwnerReference{}
	s.admit = func(*corev1.Pod) *apierrors.StatusError { return nil }
	s.onEviction = func(*corev1.Pod) {}
	s.node = &corev1.Node{ObjectMeta: metav1.ObjectMeta{Name: nodeName, UID: "node-uid"}}
	s.node.Status.Capacity = corev1.ResourceList{
		corev1.ResourceCPU:    *resource.NewMilliQuantity(int64(nodeCPU), resource.DecimalSI),
		corev1.ResourceMemory: *resource.NewQuantity(int64(nodeMemory), resource.BinarySI),
	}
	s.node.Status.Allocatable = s.node.Status.Capacity.DeepCopy()
	s.put("nodes", s.node)
	s.put("namespaces", &corev1.Namespace{ObjectMeta: metav1.ObjectMeta{Name: "default"}})
	s.put("namespaces", &corev1.Namespace{
		ObjectMeta: metav1.ObjectMeta{Name: "jobs", Labels: map[string]string{api.ClassKey: "batch"}},
	})
	s.setConfig("")
	return s
}

// change returns once the agent has done all that it does about it at once.
func (s *apiServer) change(do func()) {
	s.mu.Lock()
	do()
	s.mu.Unlock()
	synctest.Wait()
}

func (s *apiServer) setConfig(text string) {
	s.put("configmaps", &corev1.ConfigMap{
		ObjectMeta: metav1.ObjectMeta{Namespace: "headroom-system", Name: api.ConfigMapName},
		Data:       map[string]string{"config.yaml": text},
	})
}

func (s *apiServer) offered() workload.Amount { return workload.Lent(s.node.Status.Allocatable) }

func kindOf(resource string) schema.GroupVersionKind {
	core := map[string]string{"pods": "Pod", "nodes": "Node", "namespaces": "Namespace", "configmaps": "ConfigMap"}
	if kind, found := core[resource]; found {
		return corev1.SchemeGroupVersion.WithKind(kind)
	}
	return kindOfRequest(resource)
}

// setAway also ends the watches, as a server that stops does.
func (s *apiServer) setAway(away bool) {
	s.change(func() {
		s.away = away
		for _, watches := range s.watches {
			for _, w := range watches {
				w.cancel()
			}
		}
	})
}

func (s *apiServer) index(resource, name string) int {
	return slices.IndexFunc(s.objects[resource], func(o object) bool { return o.GetName() == name })
}

// put stores an object, or tells of a change to one.
func (s *apiServer) put(resource string, o object) {
	if i := s.index(resource, o.GetName()); i >= 0 {
		s.objects[resource][i] = o
		s.announce(resource, watch.Modified, o)
		return
	}
	s.objects[resource] = append(s.objects[resource], o)
	s.announce(resource, watch.Added, o)
}

func (s *apiServer) remove(resource, name string) {
	if i := s.index(resource, name); i >= 0 {
		s.announce(resource, watch.Deleted, s.objects[resource][i])
		s.objects[resource] = slices.Delete(s.objects[resource], i, i+1)
	}
}

func (s *apiServer) announce(resource string, change watch.EventType, o object) {
	s.version++
	o.SetResourceVersion(strconv.Itoa(s.version))
	o.GetObjectKind().SetGroupVersionKind(kindOf(resource))
	ended := func(w *watchStream) bool { return w.ctx.Err() != nil }
	s.watches[resource] = slices.DeleteFunc(s.watches[resource], ended)
	for _, w := range s.watches[resource] {
		w.send(change, o)
	}
}

// RoundTrip knows only the requests that the agent makes.
func (s *apiServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if err := r.Context().Err(); err != nil {
		return nil, err
	}
	var body []byte
	if r.Body != nil {
		body, _ = io.ReadAll(r.Body)
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	route := r.URL.Path
	last := path.Base(r.URL.Path)
	switch {
	case s.away:
		return nil, errors.New("the API server is away")
	case r.URL.Query().Has("watch"):
		return respond(http.StatusOK, s.watch(r, last)), nil
	case r.Method == http.MethodGet && last == "pods":
		return respondWith(s.podList()), nil
	case last == "eviction":
		return s.evict(path.Base(path.Dir(route)), body)
	case strings.Contains(route, "/events"):
		return s.takeEvent(r.Method, last, body)
	case strings.HasSuffix(route, "/nodes/"+nodeName+"/status"):
		err := s.patchNode(body)
		return respondWith(s.node), err
	case strings.Contains(route, "/nodemetrics"):
		return writeNodeObject(s, "nodemetrics", r, body, &s.report)
	case strings.Contains(route, "/nodetopologies"):
		return writeNodeObject(s, "nodetopologies", r, body, &s.topology)
	case strings.Contains(route, api.Group):
		return respondWith(new(metav1.Status)), nil
	}
	return refuse(apierrors.NewNotFound(schema.GroupResource{}, route)), nil
}

func respond(code int, body io.ReadCloser) *http.Response {
	return &http.Response{StatusCode: code, Header: http.Header{"Content-Type": {runtime.ContentTypeJSON}}, Body: body}
}

func respondWith(o runtime.Object) *http.Response {
	data, _ := json.Marshal(o)
	return respond(http.StatusOK, io.NopCloser(bytes.NewReader(data)))
}

func refuse(err *apierrors.StatusError) *http.Response {
	status := err.Status()
	status.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Status"}
	status.Status = metav1.StatusFailure
	response := respondWith(&status)
	response.StatusCode = int(status.Code)
	return response
}

func (s *apiServer) podList() *corev1.PodList {
	list := &corev1.PodList{TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "PodList"}}
	for _, o := range s.objects["pods"] {
		list.Items = append(list.Items, *o.(*corev1.Pod))
	}
	return list
}

// evict goes in the real server's order: admission, the disruption budget, and only then the preconditions.
func (s *apiServer) evict(name string, body []byte) (*http.Response, error) {
	var eviction policyv1.Eviction
	if err := json.Unmarshal(body, &eviction); err != nil {
		return nil, err
	}
	i := s.index("pods", name)
	if i < 0 {
		return refuse(apierrors.NewNotFound(corev1.Resource("pods"), name)), nil
	}
	pod := s.objects["pods"][i].(*corev1.Pod)
	options := eviction.DeleteOptions
	if denial := s.admit(pod); denial != nil {
		return refuse(denial), nil
	}
	dryRun := len(options.DryRun) > 0
	if !dryRun {
		s.budgetSpent++
	}
	if version := options.Preconditions.ResourceVersion; version != nil && *version != pod.ResourceVersion {
		cause := fmt.Errorf("its version is %s", pod.ResourceVersion)
		return refuse(apierrors.NewConflict(corev1.Resource("pods"), name, cause)), nil
	}
	if !dryRun {
		s.evicted = append(s.evicted, name)
		s.onEviction(pod)
		s.terminate(pod, *options.GracePeriodSeconds)
	}
	return respondWith(&metav1.Status{
		TypeMeta: metav1.TypeMeta{APIVersion: "v1", Kind: "Status"},
		Status:   metav1.StatusSuccess,
	}), nil
}

func (s *apiServer) terminate(pod *corev1.Pod, graceSeconds int64) {
	pod.DeletionGracePeriodSeconds = &graceSeconds
	pod.DeletionTimestamp = &metav1.Time{Time: time.Now().Add(time.Duration(graceSeconds) * time.Second)}
	s.put("pods", pod)
}

// takeEvent counts a repeat as one more Event, since it costs as much.
func (s *apiServer) takeEvent(method, name string, body []byte) (*http.Response, error) {
	var event corev1.Event
	if method == http.MethodPatch {
		event = s.events[slices.IndexFunc(s.events, func(e corev1.Event) bool { return e.Name == name })]
	} else if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, &event); err != nil {
		return nil, err
	}
	event.TypeMeta = metav1.TypeMeta{APIVersion: "v1", Kind: "Event"}
	s.events = append(s.events, event)
	return respondWith(&event), nil
}

func (s *apiServer) patchNode(body []byte) error {
	var patch struct {
		Status struct {
			Allocatable map[corev1.ResourceName]*resource.Quantity
		}
	}
	if err := json.Unmarshal(body, &patch); err != nil {
		return err
	}
	for name, amount := range patch.Status.Allocatable {
		for _, list := range []corev1.ResourceList{s.node.Status.Capacity, s.node.Status.Allocatable} {
			delete(list, name)
			if amount != nil {
				list[name] = *amount
			}
		}
	}
	owned := fmt.Sprintf(`{"f:%s":{},"f:%s":{}}`, api.BatchCPU, api.BatchMemory)
	s.node.ManagedFields = []metav1.ManagedFieldsEntry{{Manager: "headroom-agent", FieldsV1: metav1.NewFieldsV1(owned)}}
	s.put("nodes", s.node)
	return nil
}

// writeNodeObject creates or patches the NodeMetric or the NodeTopology.
func writeNodeObject[T api.NodeMetricStatus | api.NodeTopologyStatus](
	s *apiServer, resource string, r *http.Request, body []byte, status *T,
) (*http.Response, error) {
	if _, exists := s.owners[resource]; !exists && r.Method != http.MethodPost {
		return refuse(apierrors.NewNotFound(schema.GroupResource{Resource: resource}, nodeName)), nil
	}
	if path.Base(r.URL.Path) != "status" {
		var written metav1.PartialObjectMetadata
		err := json.Unmarshal(body, &written)
		s.owners[resource] = written.OwnerReferences
		return respondWith(new(metav1.Status)), err
	}
	var operations []struct{ Value T }
	if err := json.Unmarshal(body, &operations); err != nil {
		return nil, err
	}
	*status = operations[0].Value
	return respondWith(new(metav1.Status)), nil
}
