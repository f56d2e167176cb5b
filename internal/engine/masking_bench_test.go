package engine

import (
	"runtime"
	"slices"
	"testing"
	"time"

	"bora/internal/device"
)

// maskedRunner takes no time. Its masks are those of a real runner, which uploads them from where they are.
type maskedRunner struct {
	countingRunner
	masks device.Masks
}

func (m *maskedRunner) Masks() device.Masks         { return m.masks }
func (*maskedRunner) Resume([]device.Masking) error { return nil }

// BenchmarkGuidedStep is the engine's share of a step in which 50 requests have 8 candidates
// each, with Guides that copy a cached mask over Mistral's vocabulary.
func BenchmarkGuidedStep(b *testing.B) {
	const requests, candidates = 50, 8
	words := device.MaskWords(mistralVocabulary)
	cached := make([][]uint32, candidates)
	for i := range cached {
		cached[i] = make([]uint32, words)
		// Nothing short of reading it all shows that it allows a token, or differs from another.
		cached[i][words-1] = 1 << i
	}
	for _, c := range []struct {
		name string
		// masks is the number of different ones among a request's candidates.
		masks int
	}{{"no-guides", 0}, {"shared-masks", 1}, {"distinct-masks", candidates}} {
		b.Run(c.name, func(b *testing.B) {
			limits := Limits{Rows: requests * 1024, Outputs: 1024, Pages: 10000}
			runner := &maskedRunner{masks: device.Masks{Vocabulary: mistralVocabulary, Words: make([]uint32, limits.Outputs*words)}}
			runtime.LockOSThread()
			defer runtime.UnlockOSThread()
			var took []time.Duration
			for b.Loop() {
				r := &rig{Lane: newLane(Model{Runner: runner, Limits: limits}, true, true), t: b}
				r.guideWait = time.Hour
				for seed := range uint64(requests) {
					request, made := newRequest(seed, 1024, candidates, 64), 0
					if c.masks > 0 {
						request.NewGuide = func() Guide {
							mask := cached[made%c.masks]
							made++
							return guideFunc(func(_ []int32, into []uint32) (Verdict, error) { copy(into, mask); return Masked, nil })
						}
					}
					r.start(request)
				}
				for start := time.Now(); r.step(); start = time.Now() {
					took = append(took, time.Since(start))
				}
			}
			var total time.Duration
			for _, step := range took {
				total += step
			}
			slices.Sort(took)
			b.ReportMetric(total.Seconds()*1000/float64(len(took)), "ms/step")
			b.ReportMetric(took[len(took)/2].Seconds()*1000, "median-ms/step")
			b.ReportMetric(0, "ns/op")
		})
	}
}
