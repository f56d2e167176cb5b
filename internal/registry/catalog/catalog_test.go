package catalog

import (
	"context"
	"errors"
	"strings"
	"testing"

	"bora/internal/predict"
)

// named is a service that is told apart by the path that it came from.
type named struct {
	predict.Service
	path string
}

var errBroken = errors.New("broken")

func open(_ context.Context, _, path string) (Adapter, error) {
	if path == "broken" {
		return Adapter{}, errBroken
	}
	return Adapter{Service: named{path: path}, Fingerprint: path, InSlot: func() bool { return false }}, nil
}

func TestAnUnloadedAdapterCountsUntilItsRequestsEnd(t *testing.T) {
	c := New(t.Context(), Options{Capacity: 2, Open: open})
	load := func(name, path string, replace bool, want error) {
		t.Helper()
		if err := c.Load(t.Context(), name, path, replace); !errors.Is(err, want) {
			t.Fatalf("loading %s as %s: got %v, want %v", path, name, err, want)
		}
	}
	acquire := func(name, want string) context.CancelFunc {
		t.Helper()
		request, end := context.WithCancel(t.Context())
		if service, _ := c.Acquire(request, name); service != (named{path: want}) {
			t.Fatalf("%s is %v, want %s", name, service, want)
		}
		return end
	}
	load("a", "a1", false, nil)
	load("b", "b1", false, nil)
	load("c", "c1", false, ErrFull)
	load("a", "broken", true, errBroken)

	endFirst := acquire("a", "a1")
	if list := c.List(); !list[0].Waiting || list[1].Waiting {
		t.Errorf("got %+v", list)
	}
	load("a", "a2", true, nil)
	endSecond := acquire("a", "a2")
	load("a", "a3", true, ErrFull)
	endFirst()
	if err := c.Unload("a"); err != nil || !errors.Is(c.Unload("a"), ErrUnknown) {
		t.Errorf("unloading twice: %v", err)
	}
	load("c", "c1", false, ErrFull)
	endSecond()
	load("c", "c1", false, nil)
}

func TestNamesFitPathsAndLabels(t *testing.T) {
	for _, name := range []string{"a", "sql-lora_v1.2", "org/name@main", "café"} {
		if err := CheckName(name, []string{"base"}); err != nil {
			t.Errorf("%q %v", name, err)
		}
	}
	for _, name := range []string{"", "*", "base", "a,b", "a b", "a\n", "..", "a/..", "/a", "a/", "a/versions/1", "a:predict", "\xff", strings.Repeat("a", 129)} {
		if CheckName(name, []string{"base"}) == nil {
			t.Errorf("%q is accepted", name)
		}
	}
}
