// Package kube is the agent's link to the API server.
package kube

import (
	"errors"
	"fmt"
	"time"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/runtime/schema"
	"k8s.io/apimachinery/pkg/runtime/serializer"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/api"
)

const (
	// Component names the agent in Events, and as a field manager.
	Component = "headroom-agent"
	// RequestTimeout bounds every request that is not a watch.
	RequestTimeout = 10 * time.Second
)

// Client talks to the API server. It uses plain REST clients, because the generated clientset registers every
// API group, which costs megabytes of memory on each node.
type Client struct {
	Core, Headroom rest.Interface
	// Urgent has a rate limit of its own, so that no eviction waits behind Events.
	Urgent rest.Interface
	Events record.EventRecorder
	Close  func()

	node     string
	refusals <-chan struct{}
	// reviews has a rate limit of its own too, since whoever can reach the agent's port can cause a review.
	reviews rest.Interface
}

// NewClient returns a Client. It sends no request.
func NewClient(config *rest.Config, node string) (*Client, error) {
	scheme := runtime.NewScheme()
	if err := errors.Join(corev1.AddToScheme(scheme), api.AddToScheme(scheme)); err != nil {
		return nil, err
	}
	id := &identity{node: node, refusals: make(chan struct{}, 1)}
	client := func(path string, gv schema.GroupVersion, contentType string) (rest.Interface, error) {
		c := rest.CopyConfig(config)
		c.APIPath = path
		c.GroupVersion = &gv
		c.ContentType = contentType
		c.UserAgent = Component
		c.Wrap(id.wrap)
		c.NegotiatedSerializer = serializer.NewCodecFactory(scheme).WithoutConversion()
		return rest.RESTClientFor(c)
	}
	core, coreErr := client("/api", corev1.SchemeGroupVersion, runtime.ContentTypeProtobuf)
	urgent, urgentErr := client("/api", corev1.SchemeGroupVersion, runtime.ContentTypeJSON)
	headroomVersion := schema.GroupVersion{Group: api.Group, Version: api.Version}
	headroom, err := client("/apis", headroomVersion, runtime.ContentTypeJSON)
	reviews, reviewsErr := client("/apis", headroomVersion, runtime.ContentTypeJSON)
	if err := errors.Join(coreErr, urgentErr, reviewsErr, err); err != nil {
		return nil, fmt.Errorf("setting up the API client: %w", err)
	}
	broadcaster := record.NewBroadcaster(record.WithCorrelatorOptions(record.CorrelatorOptions{
		// By default it remembers thousands of Events, mostly of pods that have gone.
		LRUCacheSize: 256,
		// Rate-limit each reason separately, so that a pod's many limit Events do not crowd out its eviction Event.
		SpamKeyFunc: func(e *corev1.Event) string {
			return string(e.InvolvedObject.UID) + e.InvolvedObject.Name + "/" + e.Reason
		},
	}))
	broadcaster.StartRecordingToSink(eventSink{core})
	events := broadcaster.NewRecorder(scheme, corev1.EventSource{Component: Component, Host: node})
	return &Client{
		Core:     core,
		Urgent:   urgent,
		Headroom: headroom,
		Events:   plainEvents{events},
		Close:    broadcaster.Shutdown,
		node:     node,
		refusals: id.refusals,
		reviews:  reviews,
	}, nil
}
