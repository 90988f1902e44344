package inprocess

import (
	"encoding/json"
	"errors"
	"io"
	"net/http"
	"path"
	"slices"
	"strings"
	"time"

	authenticationv1 "k8s.io/api/authentication/v1"
	authorizationv1 "k8s.io/api/authorization/v1"
	corev1 "k8s.io/api/core/v1"
	apierrors "k8s.io/apimachinery/pkg/api/errors"
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/apimachinery/pkg/fields"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/client-go/kubernetes/scheme"

	"github.com/headroom-dev/headroom/api"
)

// userAPI answers the command's requests. Whoever it impersonates is the owner of the namespace default, who may
// start no trial. Only the lab shows that the chart's roles are like that.
type userAPI struct {
	*user
	// replaced is the transport that would have used the network. It is never called.
	replaced http.RoundTripper
}

// route is the parts of a request's path.
type route struct{ namespace, resource, name, subresource string }

func routeOf(r *http.Request) (to route) {
	parts := strings.Split(r.URL.Path, "/")[3:]
	if strings.HasPrefix(r.URL.Path, "/apis/") {
		parts = parts[1:]
	}
	if parts[0] == "namespaces" && len(parts) > 2 {
		to.namespace = parts[1]
		parts = parts[2:]
	}
	parts = append(parts, "", "")
	return route{to.namespace, parts[0], parts[1], parts[2]}
}

func (u userAPI) RoundTrip(r *http.Request) (*http.Response, error) {
	to := routeOf(r)
	isOwner := r.Header.Get(authenticationv1.ImpersonateUserHeader) != ""
	isRequest := kindOfRequest(to.resource).Kind != ""
	switch {
	case to.resource == "selfsubjectaccessreviews":
		status := authorizationv1.SubjectAccessReviewStatus{Allowed: !isOwner}
		return respondWith(&authorizationv1.SelfSubjectAccessReview{Status: status}), nil
	case isOwner && (to.namespace != "default" || to.resource == "trials"):
		resource := schema.GroupResource{Resource: to.resource}
		return refuse(apierrors.NewForbidden(resource, to.name, errors.New("no role allows it"))), nil
	case to.subresource == "portforward":
		return u.forwardPort(r)
	case isRequest && r.Method == http.MethodPost:
		return u.createRequest(r, to)
	case isRequest && r.Method == http.MethodDelete:
		return u.server.RoundTrip(r)
	}
	u.api.mu.Lock()
	defer u.api.mu.Unlock()
	var found runtime.Object
	if to.name == "" {
		found = u.list(r, to)
	} else {
		found = u.get(to)
	}
	switch {
	case found == nil:
		return refuse(apierrors.NewNotFound(schema.GroupResource{Resource: to.resource}, to.name)), nil
	case r.Method == http.MethodPut:
		return u.updatePod(r, to)
	}
	return respondWith(found), nil
}

func (u userAPI) createRequest(r *http.Request, to route) (*http.Response, error) {
	request := map[string]object{"trials": new(api.Trial), "historyrequests": new(api.HistoryRequest)}[to.resource]
	if err := json.NewDecoder(r.Body).Decode(request); err != nil {
		return nil, err
	}
	u.api.mu.Lock()
	defer u.api.mu.Unlock()
	u.server.add(to.resource, to.namespace, request)
	return respondWith(request), nil
}

func (u userAPI) get(to route) runtime.Object {
	for _, o := range slices.Concat(u.api.objects[to.resource], u.server.requests[to.resource]) {
		if o.GetNamespace() == to.namespace && o.GetName() == to.name {
			return o
		}
	}
	return nil
}

func (u userAPI) list(r *http.Request, to route) runtime.Object {
	switch to.resource {
	case "nodes":
		return &corev1.NodeList{Items: []corev1.Node{*u.api.node}}
	case "nodemetrics":
		report := api.NodeMetric{ObjectMeta: metav1.ObjectMeta{Name: nodeName}, Status: u.api.report}
		return &api.NodeMetricList{Items: []api.NodeMetric{report}}
	case "namespaces":
		list := new(corev1.NamespaceList)
		for _, o := range u.api.objects["namespaces"] {
			list.Items = append(list.Items, *o.(*corev1.Namespace))
		}
		return list
	case "events":
		selector := fields.ParseSelectorOrDie(r.URL.Query().Get("fieldSelector"))
		name, _ := selector.RequiresExactMatch("involvedObject.name")
		isOther := func(e corev1.Event) bool { return e.Namespace != to.namespace || e.InvolvedObject.Name != name }
		return &corev1.EventList{Items: slices.DeleteFunc(slices.Clone(u.api.events), isOther)}
	case "pods":
		return u.listPods(to.namespace)
	}
	return nil
}

func (u userAPI) listPods(namespace string) *corev1.PodList {
	if namespace == "headroom-system" {
		container := corev1.Container{Args: []string{"--records-listen=" + recordsAddress}}
		return &corev1.PodList{Items: []corev1.Pod{{
			ObjectMeta: metav1.ObjectMeta{Namespace: namespace, Name: "headroom-agent"},
			Spec:       corev1.PodSpec{NodeName: nodeName, Containers: []corev1.Container{container}},
			Status:     corev1.PodStatus{Phase: corev1.PodRunning},
		}}}
	}
	list := u.api.podList()
	isOther := func(p corev1.Pod) bool { return namespace != "" && p.Namespace != namespace }
	list.Items = slices.DeleteFunc(list.Items, isOther)
	return list
}

// updatePod takes the annotations or, for a resize, the resources.
func (u userAPI) updatePod(r *http.Request, to route) (*http.Response, error) {
	body, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	wanted := new(corev1.Pod)
	if _, _, err := scheme.Codecs.UniversalDeserializer().Decode(body, nil, wanted); err != nil {
		return nil, err
	}
	if r.URL.Query().Has("dryRun") {
		return respondWith(wanted), nil
	}
	p := u.pods[slices.IndexFunc(u.pods, func(p *pod) bool { return p.name == to.name })]
	if to.subresource == "resize" {
		p.resizeAt = time.Now().Add(resizeTakes)
		p.object.Generation++
		p.object.Spec.Containers[0].Resources = wanted.Spec.Containers[0].Resources
	} else {
		p.object.Annotations = wanted.Annotations
	}
	u.api.put("pods", p.object)
	return respondWith(p.object), nil
}

// tokenReviewer tells the agent that any token may read pods' metrics.
type tokenReviewer struct{ next http.RoundTripper }

func (t tokenReviewer) RoundTrip(r *http.Request) (*http.Response, error) {
	switch path.Base(r.URL.Path) {
	case "tokenreviews":
		status := authenticationv1.TokenReviewStatus{Authenticated: true}
		return respondWith(&authenticationv1.TokenReview{Status: status}), nil
	case "subjectaccessreviews":
		status := authorizationv1.SubjectAccessReviewStatus{Allowed: true}
		return respondWith(&authorizationv1.SubjectAccessReview{Status: status}), nil
	}
	return t.next.RoundTrip(r)
}
