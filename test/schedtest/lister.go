package schedtest

import (
	metav1 "k8s.io/apimachinery/pkg/apis/meta/v1"
	"k8s.io/client-go/tools/cache"
)

// Lister makes a lister of some objects, with a constructor such as NewPodLister.
func Lister[L any](newLister func(cache.Indexer) L, objects ...metav1.Object) L {
	byNamespace := cache.Indexers{cache.NamespaceIndex: cache.MetaNamespaceIndexFunc}
	indexer := cache.NewIndexer(cache.MetaNamespaceKeyFunc, byNamespace)
	for _, object := range objects {
		// This fails only for an object with no metadata.
		_ = indexer.Add(object)
	}
	return newLister(indexer)
}
