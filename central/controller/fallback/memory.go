package fallback

import (
	"time"

	"k8s.io/apimachinery/pkg/util/cache"
)

// memory is a map that forgets each entry some time after it was set.
type memory[K comparable, V any] struct {
	entries *cache.Expiring
	span    time.Duration
}

func newMemory[K comparable, V any](span time.Duration) memory[K, V] {
	return memory[K, V]{cache.NewExpiring(), span}
}

func (m memory[K, V]) get(key K) (V, bool) {
	entry, _ := m.entries.Get(key)
	value, found := entry.(V)
	return value, found
}

func (m memory[K, V]) set(key K, value V) { m.entries.Set(key, value, m.span) }
func (m memory[K, V]) forget(key K)       { m.entries.Delete(key) }
