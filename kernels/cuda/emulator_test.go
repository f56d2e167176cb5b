//go:build emulated && !cuda

package cuda

import (
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/device"
	"bora/kernels/cuda/internal/emulation"
)

// Besides catching a bare `go test` after an edit, looking at the sources makes
// Go's test cache depend on them.
func TestLibraryIsUpToDate(t *testing.T) {
	built := must(os.Stat("../../build/emulated/libbora_emulated.a")).ModTime()
	succeed(t, filepath.WalkDir("src", func(path string, entry fs.DirEntry, err error) error {
		if err == nil && slices.Contains([]string{".cu", ".cuh", ".h"}, filepath.Ext(entry.Name())) &&
			must(os.Stat(path)).ModTime().After(built) {
			return fmt.Errorf("%s is newer than the library: run `make test-emulated`", path)
		}
		return err
	}))
}

func TestPlantedFaultsInAttention(t *testing.T) {
	for _, c := range []struct {
		fault    emulation.Fault
		argument int
		message  string
	}{
		{emulation.DropBarrier, 0, "shared byte"},
		{emulation.DropWait, 0, "before its cp.async is waited for"},
		// From the last candidate's page, which is the pool's last, this leads past the token ids.
		{emulation.Overrun, 1024, "out of bounds: read"},
	} {
		q := newRequest(t, openGPU(t, Options{}), 5, 2)
		must(q.run(q.prefill()))
		emulation.Plant("attention", c.fault, c.argument, func() {
			_, err := q.run(q.decode(2, nil))
			expectError(t, err, "kernel attention")
			expectError(t, err, c.message)
		})
	}
}

// The first five barriers are those of the pass that every row makes.
func TestPlantedFaultsInSampling(t *testing.T) {
	for barrier := range 5 {
		q := newRequest(t, openGPU(t, Options{}), 1, 1)
		emulation.Plant("sample", emulation.DropBarrier, barrier, func() {
			_, err := q.run(q.prefill())
			expectError(t, err, "shared byte")
		})
	}
}

func TestPromptIsReadOncePerStep(t *testing.T) {
	const promptPages, candidates = 64, 8
	q := newRequest(t, openGPU(t, Options{}), promptPages, candidates)
	must(q.run(q.prefill()))
	counters := emulation.Count("attention", func() { must(q.run(q.decode(candidates, nil))) })
	// The pool is allocated last. Each candidate has one token of its own.
	traffic := emulation.TrafficOf(q.allocations[len(q.allocations)-1])
	tokenBytes := requestAttention.PageBytes() / device.PageTokens
	if want := (int64(q.promptTokens) + candidates) * tokenBytes; traffic.BytesRead != want {
		t.Errorf("attention read %d bytes of the pool, want %d", traffic.BytesRead, want)
	}
	// A lone token shares its sectors with an unwritten slot.
	if want := (int64(q.promptTokens) + 2*candidates) * tokenBytes / 32; traffic.SectorsRead != want {
		t.Errorf("attention read %d sectors of the pool, want %d", traffic.SectorsRead, want)
	}
	if counters.GraphLaunches != 1 || counters.Allocations != 0 {
		t.Errorf("want a step that replays one graph and allocates nothing: %+v", counters)
	}
}

func TestAttentionHasNoBankConflicts(t *testing.T) {
	for _, check := range checksNamed(t, "attend/best-of-8", "attend/window-in-prompt") {
		g := openGPU(t, Options{NoGraphs: true})
		counters := emulation.Count("attention", func() { succeed(t, check.Run(g)) })
		if counters.SharedRequests == 0 || counters.BankConflicts != 0 || counters.GraphLaunches != 0 {
			t.Errorf("%s: want shared requests, no conflicts and no graph: %+v", check.Name, counters)
		}
	}
}
