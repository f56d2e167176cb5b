// Package inuse lets those who would each make the same large value share one, for as long as any
// of them holds it. A Map is safe for concurrent use.
package inuse

import (
	"maps"
	"sync"
	"weak"
)

// Map keeps none of its values alive. The zero value is empty.
type Map[K comparable, V any] struct {
	mutex  sync.Mutex
	values map[K]weak.Pointer[V]
}

// Get returns the key's value if that is still in use, and otherwise calls create. Calls do not wait
// for each other, so two at once may each create their own.
func (m *Map[K, V]) Get(key K, create func() (*V, error)) (*V, error) {
	m.mutex.Lock()
	value := m.values[key].Value()
	m.mutex.Unlock()
	if value != nil {
		return value, nil
	}
	value, err := create()
	if err != nil {
		return nil, err
	}
	m.mutex.Lock()
	defer m.mutex.Unlock()
	if m.values == nil {
		m.values = map[K]weak.Pointer[V]{}
	}
	maps.DeleteFunc(m.values, func(_ K, old weak.Pointer[V]) bool { return old.Value() == nil })
	m.values[key] = weak.Make(value)
	return value, nil
}
