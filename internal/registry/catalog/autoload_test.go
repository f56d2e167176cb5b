package catalog

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"bora/internal/invalid"
	"bora/internal/predict"
)

// volume is folders whose content is a word, and a catalog of them. Time is synctest's.
type volume struct {
	*Catalog
	t *testing.T

	mu      sync.Mutex
	folders map[string]folder
	writes  int
	failure error
	reads   int
	log     strings.Builder
}

type folder struct {
	Stamp
	content string
}

const readTime = 100 * time.Millisecond

// withVolume starts with the settled folders a, b and c, which hold a1, b1 and c1, and room for two.
func withVolume(t *testing.T, test func(*testing.T, *volume)) {
	synctest.Test(t, func(t *testing.T) {
		v := &volume{t: t, folders: map[string]folder{}}
		for _, name := range []string{"a", "b", "c", "base", ".partial"} {
			v.write(name, name+"1")
		}
		time.Sleep(longSettled)
		auto := &Autoload{Folders: v, BaseNames: []string{"base"}, Settle: DefaultSettle, Logger: slog.New(slog.NewTextHandler(v, nil))}
		v.Catalog = New(t.Context(), Options{Capacity: 2, Open: v.open, Autoload: auto})
		test(t, v)
	})
}

func locked[T any](v *volume, f func() T) T {
	v.mu.Lock()
	defer v.mu.Unlock()
	return f()
}

func (v *volume) Write(line []byte) (int, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return v.log.Write(line)
}

// write removes a folder if its content is empty.
func (v *volume) write(name, content string) {
	v.mu.Lock()
	defer v.mu.Unlock()
	v.writes++
	if v.folders[name] = (folder{Stamp{fmt.Sprint(v.writes), time.Now()}, content}); content == "" {
		delete(v.folders, name)
	}
}

func (v *volume) fail(err error) { _ = locked(v, func() error { v.failure = err; return nil }) }

func (v *volume) Look(path string) (Stamp, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	if f, ok := v.folders[path]; ok || v.failure != nil {
		return f.Stamp, v.failure
	}
	return Stamp{}, ErrUnknown
}

func (v *volume) Names() ([]string, error) {
	v.mu.Lock()
	defer v.mu.Unlock()
	return slices.Collect(maps.Keys(v.folders)), v.failure
}

func (v *volume) open(ctx context.Context, name, path string) (Adapter, error) {
	content := locked(v, func() string { v.reads++; return v.folders[path].content })
	if time.Sleep(readTime); content == "broken" {
		return Adapter{}, &invalid.Error{Field: "lora_path", Reason: "it is broken"}
	}
	return open(ctx, name, content)
}

// ask makes one whole request, and returns the content that answered or the error's text.
func (v *volume) ask(name string) string {
	ctx, end := context.WithCancel(v.t.Context())
	defer end()
	return v.begin(ctx, name)
}

func (v *volume) begin(ctx context.Context, name string) string {
	service, err := v.Acquire(ctx, name)
	if err != nil {
		return err.Error()
	}
	return service.(named).path
}

func (v *volume) want(got, want any) {
	v.t.Helper()
	if !strings.HasPrefix(fmt.Sprint(got), fmt.Sprint(want)) {
		v.t.Errorf("got %v, want %v", got, want)
	}
}

func (v *volume) wantReads(want int) {
	v.t.Helper()
	if got := locked(v, func() int { return v.reads }); got != want {
		v.t.Errorf("folders were read %d times, want %d", got, want)
	}
}

func namesOf(entries []Entry) (names []string) {
	for _, entry := range entries {
		names = append(names, entry.Name)
	}
	return names
}

// catchUp outlasts the two rounds that a change takes.
func catchUp() { time.Sleep(3 * DefaultSettle) }

func TestFirstRequestsShareOneLoadThatOutlastsThem(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		began := time.Now()
		impatient, cancel := context.WithTimeout(t.Context(), readTime/2)
		defer cancel()
		v.want(v.begin(impatient, "a"), context.DeadlineExceeded)
		var requests sync.WaitGroup
		for range 50 {
			requests.Go(func() { v.want(v.ask("a"), "a1") })
		}
		requests.Wait()
		v.wantReads(1)
		v.want(time.Since(began), readTime)
		for _, name := range []string{"d", "base", ".partial", "../a", ""} {
			v.want(v.ask(name), ErrUnknown)
		}
		v.want(namesOf(v.Offered()), "[a b c]")
		v.want(namesOf(v.List()), "[a]")
	})
}

func TestAFolderIsNotServedWhileItIsWritten(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		// The second part comes while the folder is watched, and then while it is read.
		for i, pause := range []time.Duration{DefaultSettle / 2, DefaultSettle + readTime/2} {
			name := fmt.Sprint("new", i)
			v.write(name, "half")
			time.AfterFunc(pause, func() { v.write(name, "whole") })
			if _, err := v.Acquire(t.Context(), name); !errors.Is(err, predict.ErrUnavailable) {
				t.Errorf("got %v, which a client would not retry", err)
			}
			v.want(v.ask(name), "whole")
			v.want(v.Unload(name), nil)
		}
	})
}

func TestABrokenFolderIsReadSeldomAndDisplacesNothing(t *testing.T) {
	withVolume(t, func(_ *testing.T, v *volume) {
		v.want(v.ask("a")+v.ask("b"), "a1b1")
		v.write("c", "broken")
		for range 100 {
			v.want(v.ask("c"), "model: it is broken")
		}
		v.wantReads(3)
		time.Sleep(retryAfter)
		v.want(v.ask("c"), "model: it is broken")
		v.wantReads(4)
		v.want(namesOf(v.List()), "[a b]")
		v.write("c", "mended")
		v.want(v.ask("c"), "mended")
	})
}

func TestAFullHostDropsTheAdapterThatHasBeenIdleLongest(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		v.want(v.ask("a")+v.ask("b")+v.ask("a")+v.ask("c"), "a1b1a1c1")
		v.want(namesOf(v.List()), "[a c]")

		busy, end := context.WithCancel(t.Context())
		v.want(v.begin(busy, "a")+v.ask("c")+v.begin(busy, "b"), "a1c1b1")
		v.want(v.ask("c"), ErrFull)
		v.wantReads(4)
		end()

		// What an admin has named could not be loaded again, so it stays.
		v.want(v.Load(t.Context(), "kept", "c", false), nil)
		v.want(v.ask("a")+v.ask("b")+v.ask("c"), "a1b1c1")
		v.want(namesOf(v.List()), "[c kept]")
	})
}

func TestAnAdapterFollowsItsFolder(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		v.want(v.ask("a"), "a1")
		v.write("a", "a2")
		v.want(v.ask("a"), "a1")
		catchUp()
		v.want(v.ask("a"), "a2")

		before := v.List()[0].Created
		v.write("a", "a2")
		catchUp()
		catchUp()
		v.wantReads(3)
		v.want(v.List()[0].Created, before)

		v.write("a", "broken")
		catchUp()
		catchUp()
		v.want(v.ask("a"), "a2")
		v.wantReads(4)
		v.fail(errors.New("stale file handle"))
		catchUp()
		v.want(v.ask("a")+v.ask("b"), "a2stale file handle")
		v.want(namesOf(v.Offered()), "[a b c]")
		if log := locked(v, v.log.String); strings.Count(log, "it is broken") != 1 || strings.Count(log, "stale") != 1 {
			t.Errorf("the log does not have each cause once:\n%s", log)
		}

		v.fail(nil)
		v.write("a", "")
		catchUp()
		v.want(v.ask("a"), ErrUnknown)
		v.want(namesOf(v.Offered()), "[b c]")
	})
}

func TestAdminsAndAutoloadShareTheNames(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		v.want(v.ask("a"), "a1")
		v.want(v.Unload("a"), nil)
		v.want(v.ask("a"), "a1")
		v.want(v.Load(t.Context(), "a", "c", false), nil)
		v.want(v.Load(t.Context(), "b", "b", false), nil)
		v.write("a", "a2")
		v.write("b", "b2")
		catchUp()
		v.want(v.ask("a")+v.ask("b"), "c1b2")

		v.write("d", "d1")
		time.AfterFunc(DefaultSettle/2, func() { v.want(v.Load(t.Context(), "d", "c", false), nil) })
		v.want(v.ask("d"), "c1")
	})
}

// `bora submissions teardown` learns from the offer whether an unloaded adapter is still served.
func TestANewFolderStaysOnOfferWhenItIsUnloadedAtOnce(t *testing.T) {
	withVolume(t, func(t *testing.T, v *volume) {
		v.write("aa", "aa1")
		v.want(v.Load(t.Context(), "aa", "aa", false), nil)
		v.want(v.Load(t.Context(), "other", "b", false), nil)
		v.want(v.Unload("aa"), nil)
		v.want(v.Unload("other"), nil)
		v.want(namesOf(v.Offered()), "[a aa b c]")
		v.want(v.Offers("aa"), true)
		v.want(v.ask("aa"), "aa1")
	})
}
