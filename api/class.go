package api

import (
	"cmp"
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
	ClassRealtime  Class = "realtime"
	ClassLatency   Class = "latency"
	ClassNone      Class = "none"
	ClassBatch     Class = "batch"
)

// Classes lists every class, the most protected first.
func Classes() []Class {
	return []Class{ClassExclusive, ClassPinned, ClassRealtime, ClassLatency, ClassNone, ClassBatch}
}

// Base is the class whose treatment a class builds on: ClassLatency for ClassRealtime, and otherwise the class itself.
func (c Class) Base() Class {
	if c == ClassRealtime {
		return ClassLatency
	}
	return c
}

// ClassOf returns a pod's class: the first that is set of its annotation, its
// label, its namespace's annotation and its namespace's label.
//
// The class is always usable; the error describes a mistake to report to the pod's owner.
// A pod with a misspelt class or class key does not inherit its namespace's default,
// so that a typo never turns a service into batch work.
func ClassOf(pod, namespace metav1.Object) (Class, error) {
	class, err := ownClass(pod, "")
	if class == "" && misspellsClassKey(pod) {
		return ClassNone, err
	}
	if class == "" && namespace != nil {
		inherited, namespaceErr := ownClass(namespace, "namespace "+namespace.GetName()+": ")
		class = inherited
		err = cmp.Or(err, namespaceErr)
	}
	return cmp.Or(class, ClassNone), err
}

// misspellsClassKey reports whether the pod has a key that looks like a typo of ClassKey.
// Any other unknown key may belong to a later release.
func misspellsClassKey(pod metav1.Object) bool {
	const correct = "qos"
	for _, values := range []map[string]string{pod.GetAnnotations(), pod.GetLabels()} {
		for key := range values {
			name, ours := strings.CutPrefix(strings.ToLower(key), Group+"/")
			if !ours {
				continue
			}
			swapped := name == "oqs" || name == "qso"
			if editDistance(name, correct) <= 1 || swapped || strings.HasPrefix(name, correct) || name == "class" {
				return true
			}
		}
	}
	return false
}

// schedulerKeys lists the annotations of the scheduler's plugins. The agent ignores them, but must not report
// them as unknown.
func schedulerKeys() []string {
	return []string{
		Group + "/after", Group + "/data", Group + "/local-space",
		Group + "/topology-preferred", Group + "/topology-required", Group + "/deletion-cost",
		Group + "/evict-gang-after",
	}
}

// ownClass returns the class set on the object itself, or "", and the first mistake in its Headroom keys.
// where prefixes the error, and is empty for a pod.
func ownClass(object metav1.Object, where string) (class Class, mistake error) {
	for _, source := range []struct {
		kind   string
		values map[string]string
	}{{"annotation", object.GetAnnotations()}, {"label", object.GetLabels()}} {
		if value, set := source.values[ClassKey]; set && class == "" {
			var err error
			class, err = oneOf(value, Classes())
			if err != nil {
				return ClassNone, fmt.Errorf("%s%s %s: %w", where, source.kind, ClassKey, err)
			}
		}
		for _, key := range slices.Sorted(maps.Keys(source.values)) {
			if mistake != nil || key == ClassKey || !strings.HasPrefix(key, Group+"/") {
				continue
			}
			switch known := slices.Concat(overrideKeys(), schedulerKeys(), borrowKeys()); {
			case slices.Contains(borrowKeys(), key):
				if err := checkBorrowKey(source.kind, key, source.values[key], where != ""); err != nil {
					mistake = fmt.Errorf("%s%w", where, err)
				}
			case !slices.Contains(known, key):
				hint := suggest(key, append(known, ClassKey))
				mistake = fmt.Errorf("%s%s %s is unknown%s", where, source.kind, key, hint)
			case where != "" || source.kind == "label":
				mistake = fmt.Errorf("%s%s %s works only as an annotation of a pod", where, source.kind, key)
			}
		}
	}
	return class, mistake
}
