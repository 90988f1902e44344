package api

import (
	"fmt"
	"maps"
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
)

// ClassKey names a pod's class, as an annotation or a label. On a Namespace it
// sets the default for that namespace's pods.
const ClassKey = Group + "/qos"

// Class says how Headroom treats a pod.
type Class string

// Every class but ClassBatch is protected from batch work.
const (
	ClassExclusive Class = "exclusive"
	ClassPinned    Class = "pinned"
	ClassLatency   Class = "latency"
	ClassNone      Class = "none"
	ClassBatch     Class = "batch"
)

// Classes lists every class, the most protected first.
func Classes() []Class {
	return []Class{ClassExclusive, ClassPinned, ClassLatency, ClassNone, ClassBatch}
}

// ClassOf returns a pod's class: the first that is set of its annotation, its
// label, its namespace's annotation and its namespace's label.
//
// The class is always usable; the error describes a mistake for the pod's owner.
// A pod with a mistake does not inherit its namespace's default, so that a
// misspelt service never becomes batch work.
func ClassOf(pod, namespace metav1.Object) (Class, error) {
	class, err := ownClass(pod, "")
	if class == "" && err == nil && namespace != nil {
		class, err = ownClass(namespace, "namespace "+namespace.GetName()+": ")
	}
	if class == "" {
		class = ClassNone
	}
	return class, err
}

// schedulerKeys are the annotations of the scheduler's plugins. They mean nothing on a node, and are no mistake there.
func schedulerKeys() []string {
	return []string{Group + "/after", Group + "/data", Group + "/local-space", Group + "/topology-preferred", Group + "/topology-required", Group + "/deletion-cost"}
}

func ownClass(object metav1.Object, where string) (class Class, mistake error) {
	for _, source := range []struct {
		kind   string
		values map[string]string
	}{{"annotation", object.GetAnnotations()}, {"label", object.GetLabels()}} {
		if value, set := source.values[ClassKey]; set && class == "" {
			var err error
			if class, err = oneOf(value, Classes()); err != nil {
				return ClassNone, fmt.Errorf("%s%s %s: %w", where, source.kind, ClassKey, err)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(source.values)) {
			if mistake != nil || key == ClassKey || !strings.HasPrefix(key, Group+"/") {
				continue
			}
			switch known := slices.Concat(overrideKeys(), schedulerKeys()); {
			case !slices.Contains(known, key):
				mistake = fmt.Errorf("%s%s %s is unknown%s", where, source.kind, key, suggest(key, append(known, ClassKey)))
			case where != "" || source.kind == "label":
				mistake = fmt.Errorf("%s%s %s works only as an annotation of a pod", where, source.kind, key)
			}
		}
	}
	return class, mistake
}
