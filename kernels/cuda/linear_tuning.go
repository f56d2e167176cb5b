//go:build cuda || emulated

package cuda

import (
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"maps"
	"math"
	"os"
	"path/filepath"
	"slices"
	"time"

	"bora/internal/device"
)

const (
	// A candidate that is so much slower than the best is not timed again.
	hopelessRatio = 1.3
	// A later candidate must win by this much, since earlier ones need less workspace.
	winningRatio = 0.99
)

// tuneProducts gives each bucket the fastest candidate that agrees with the plain
// product. A cached choice is checked again, but not timed.
func (r *runner) tuneProducts(cachePath string) error {
	if r.gpu.products.library() == nil {
		slog.Info("cuBLASLt was not found on the library path, so only Bora's own matrix products are used")
	}
	cached := readChoices(cachePath)
	choices := maps.Clone(cached)
	for _, shape := range r.products.shapes {
		err := r.tuneShape(shape, choices)
		if errors.Is(err, device.ErrOutOfMemory) {
			slog.Warn("no room to tune a matrix product, which may be slow", "shape", shape.name)
		} else if err != nil {
			return fmt.Errorf("tuning %s: %w", shape.name, err)
		}
	}
	if !maps.Equal(choices, cached) {
		if err := writeChoices(cachePath, choices); err != nil {
			slog.Warn("the matrix products will be tuned again at the next start", "error", err)
		}
	}
	return nil
}

func (r *runner) tuneShape(shape *productShape, choices map[string]string) error {
	bench, err := newProductBench(shape.layers, shape.maxRows)
	defer bench.close()
	if err == nil {
		err = bench.expect()
	}
	// From the largest down, so that the bench's workspace seldom has to grow.
	for i := len(shape.buckets) - 1; i >= 0 && err == nil; i-- {
		b := &shape.buckets[i]
		key := fmt.Sprintf("%s rows=%d", shape.name, b.rows)
		candidates := r.candidates(shape.layers[0], b.rows)
		best := findCandidate(candidates, choices[key])
		if best == nil || bench.verify(best, b.rows) != nil {
			best, err = bench.fastest(candidates, b.rows)
		}
		if err == nil {
			b.chosen, choices[key] = *best, best.name
		}
	}
	return err
}

// fastest times the right candidates in interleaved rounds, so that a drifting
// clock favours none, and takes each one's least time.
func (b *productBench) fastest(candidates []candidate, rows int) (*candidate, error) {
	right, err := b.rightCandidates(candidates, rows)
	if err != nil {
		return nil, err
	}
	times := slices.Repeat([]time.Duration{math.MaxInt64}, len(right))
	for round := range timingRounds {
		for i, c := range right {
			if round > 1 && float64(times[i]) > hopelessRatio*float64(slices.Min(times)) {
				continue
			}
			took, err := b.time(times[i], rows <= fewRows, func(l *linear) error { return b.workspace.multiply(l, c, rows) })
			if err != nil {
				return nil, err
			}
			times[i] = min(times[i], took)
		}
	}
	best := 0
	for i := range right {
		if float64(times[i]) < winningRatio*float64(times[best]) {
			best = i
		}
	}
	return right[best], nil
}

// rightCandidates returns those that fit, run and agree, and leaves the bench ready for any of them.
func (b *productBench) rightCandidates(candidates []candidate, rows int) ([]*candidate, error) {
	var right []*candidate
	var err error
	for i := range candidates {
		switch err = b.verify(&candidates[i], rows); {
		case err == nil:
			right = append(right, &candidates[i])
		case errors.Is(err, errDisagrees) || errors.As(err, new(libraryError)):
			slog.Warn("a matrix product is not used", "shape", b.layers[0].shape.name, "rows", rows, "candidate", candidates[i].name, "reason", err)
		case !errors.Is(err, device.ErrOutOfMemory):
			return nil, err
		}
	}
	if len(right) == 0 {
		return nil, fmt.Errorf("no candidate works at %d rows: %w", rows, err)
	}
	return right, b.load(right[0], rows)
}

// choiceCachePath names a file for everything that the choices depend on, or
// returns "" if the user has no cache folder.
func choiceCachePath(g *gpu) string {
	folder, err := os.UserCacheDir()
	if err != nil {
		return ""
	}
	identity := fmt.Sprintln(g.Info().Name, g.card.multiprocessors, g.card.driver_version, libraryStamp, g.products.libraryVersion())
	digest := sha256.Sum256([]byte(identity))
	return filepath.Join(folder, "bora", fmt.Sprintf("cuda-products-%x.json", digest[:8]))
}

// readChoices returns candidates' names by shape and rows. A file that is missing
// or damaged costs only the time to tune again.
func readChoices(path string) map[string]string {
	var choices map[string]string
	if data, err := os.ReadFile(path); err != nil || json.Unmarshal(data, &choices) != nil || choices == nil {
		return map[string]string{}
	}
	return choices
}

// writeChoices replaces the file in one step, since replicas may share the folder.
func writeChoices(path string, choices map[string]string) error {
	if path == "" {
		return errors.New("neither XDG_CACHE_HOME nor HOME is set")
	}
	data, err := json.MarshalIndent(choices, "", "  ")
	if err != nil {
		return err
	}
	if err := os.MkdirAll(filepath.Dir(path), 0o755); err != nil {
		return err
	}
	file, err := os.CreateTemp(filepath.Dir(path), "cuda-products-*.partial")
	if err != nil {
		return err
	}
	defer os.Remove(file.Name())
	_, err = file.Write(data)
	if err := errors.Join(err, file.Close()); err != nil {
		return err
	}
	return os.Rename(file.Name(), path)
}
