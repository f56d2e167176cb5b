package inuse

import (
	"errors"
	"runtime"
	"testing"
)

func TestAValueIsSharedOnlyWhileItIsHeld(t *testing.T) {
	var m Map[string, [64]int]
	created := 0
	get := func(key string) *[64]int {
		value, _ := m.Get(key, func() (*[64]int, error) { created++; return new([64]int), nil })
		return value
	}
	failure := errors.New("no")
	if _, err := m.Get("a", func() (*[64]int, error) { return nil, failure }); !errors.Is(err, failure) {
		t.Errorf("got %v", err)
	}
	held := get("a")
	get("b")
	get("c")
	runtime.GC()
	get("b")
	if get("a") != held || created != 4 || len(m.values) != 2 {
		t.Errorf("%d values were created, and %d keys are kept", created, len(m.values))
	}
}
