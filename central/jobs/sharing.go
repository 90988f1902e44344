package jobs

import (
	"slices"
	"strings"

	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	corelisters "k8s.io/client-go/listers/core/v1"
	"k8s.io/client-go/tools/cache"

	"github.com/headroom-dev/headroom/api"
)

// VisibleToKey lists the other namespaces whose pods may depend on an object, or be placed near it. On a Namespace,
// it stands for all the objects there.
const VisibleToKey = "scheduler." + api.Group + "/visible-to"

// Includes reports whether a list of namespaces, separated by commas or spaces, has one. "*" stands for all.
func Includes(list, namespace string) bool {
	names := strings.Fields(strings.ReplaceAll(list, ",", " "))
	return slices.Contains(names, namespace) || slices.Contains(names, "*")
}

// Grants is an annotation of Namespaces, in which each lists the others that it allows something.
type Grants struct {
	Namespaces corelisters.NamespaceLister
	Key        string
}

// Allows reports whether a namespace lists another. Each allows itself.
func (g Grants) Allows(namespace, other string) bool {
	if namespace == other {
		return true
	}
	found, err := g.Namespaces.Get(namespace)
	return err == nil && Includes(found.Annotations[g.Key], other)
}

// Handler is for an informer of Namespaces. It calls changed when one's annotation changes.
func (g Grants) Handler(changed func()) cache.ResourceEventHandler {
	list := func(object any) string { return object.(metav1.Object).GetAnnotations()[g.Key] }
	// A Namespace is deleted only once it is empty, so its list no longer matters then.
	return cache.ResourceEventHandlerFuncs{
		AddFunc: func(object any) {
			if list(object) != "" {
				changed()
			}
		},
		UpdateFunc: func(before, after any) {
			if list(before) != list(after) {
				changed()
			}
		},
	}
}
