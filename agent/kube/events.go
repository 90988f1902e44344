package kube

import (
	"context"
	"fmt"

	corev1 "k8s.io/api/core/v1"
	"k8s.io/apimachinery/pkg/runtime"
	"k8s.io/apimachinery/pkg/types"
	"k8s.io/client-go/rest"
	"k8s.io/client-go/tools/record"

	"github.com/headroom-dev/headroom/internal/plaintext"
	"github.com/headroom-dev/headroom/internal/workload"
)

// plainEvents makes messages safe to print: they quote what users wrote, and kubectl shows them unescaped.
type plainEvents struct{ record.EventRecorder }

func (p plainEvents) Event(object runtime.Object, kind, reason, message string) {
	p.EventRecorder.Event(object, kind, reason, plaintext.Line(message))
}

func (p plainEvents) Eventf(object runtime.Object, kind, reason, format string, args ...any) {
	p.Event(object, kind, reason, fmt.Sprintf(format, args...))
}

func (p plainEvents) AnnotatedEventf(
	object runtime.Object, annotations map[string]string, kind, reason, format string, args ...any,
) {
	message := plaintext.Line(fmt.Sprintf(format, args...))
	p.EventRecorder.AnnotatedEventf(object, annotations, kind, reason, "%s", message)
}

// PodReference returns the involved object for an Event on a pod.
func PodReference(pod workload.Owner) *corev1.ObjectReference {
	return &corev1.ObjectReference{
		APIVersion: "v1",
		Kind:       "Pod",
		Namespace:  pod.Namespace,
		Name:       pod.Name,
		UID:        pod.UID,
	}
}

type eventSink struct{ core rest.Interface }

func (s eventSink) Create(e *corev1.Event) (*corev1.Event, error) {
	return sendEvent(s.core.Post().Body(e), e)
}

func (s eventSink) Update(e *corev1.Event) (*corev1.Event, error) {
	return sendEvent(s.core.Put().Name(e.Name).Body(e), e)
}

func (s eventSink) Patch(e *corev1.Event, patch []byte) (*corev1.Event, error) {
	return sendEvent(s.core.Patch(types.StrategicMergePatchType).Name(e.Name).Body(patch), e)
}

func sendEvent(request *rest.Request, e *corev1.Event) (*corev1.Event, error) {
	stored := new(corev1.Event)
	err := request.Namespace(e.Namespace).Resource("events").
		Timeout(RequestTimeout).Do(context.Background()).Into(stored)
	return stored, err
}
