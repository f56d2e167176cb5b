package registry

import (
	"flag"
	"fmt"
	"os"
	"syscall"
	"testing"
	"time"

	"bora/internal/testkit/testmodel"
)

var benchScorer = flag.String("scorer", templated, "the classifier of BenchmarkScorer")

func processorTime(b *testing.B) time.Duration {
	var usage syscall.Rusage
	if err := syscall.Getrusage(syscall.RUSAGE_SELF, &usage); err != nil {
		b.Fatal(err)
	}
	return time.Duration(usage.Utime.Nano() + usage.Stime.Nano())
}

// BenchmarkScorer alternates best-of-8 requests of 1,024 tokens in and 64 out, with and without a
// scorer, and reports the share of the throughput that it leaves. It has one thread, which never
// waits, so that CPU time is the measure.
func BenchmarkScorer(b *testing.B) {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		b.Fatal(err)
	}
	var services [2]*Registry
	for i, scorer := range []string{"", *benchScorer} {
		options := Options{Model: *benchModel, RewardModel: scorer, NoPrefixCache: true}
		options.Backend.Threads = 1
		services[i] = start(b, options)
	}
	var spent [2]time.Duration
	round := func(seed int) {
		for i, service := range services {
			request := textRequest(b, string(prose[:8000]), fmt.Sprint("best_of: 8, top_k: 40, max_input_tokens: 1024, max_output_tokens: 64, ignore_eos: true, seed: ", seed))
			before := processorTime(b)
			if _, err := service.Predict(b.Context(), request, nil); err != nil {
				b.Fatal(err)
			}
			spent[i] += processorTime(b) - before
		}
	}
	// The first touches of memory are a young server's cost.
	round(0)
	clear(spent[:])
	for seed := 1; b.Loop(); seed++ {
		round(seed)
	}
	b.ReportMetric(float64(spent[0])/float64(spent[1]), "kept")
	b.ReportMetric((spent[1]-spent[0]).Seconds()*1e3/float64(b.N), "scorer-cpu-ms/op")
}
