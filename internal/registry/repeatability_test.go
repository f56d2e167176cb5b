package registry

import (
	"fmt"
	"os"
	"reflect"
	"sync"
	"testing"

	"bora/internal/backend"
	"bora/internal/predict"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

func TestSeededRequestIsTheSameInAnyCompany(t *testing.T) {
	prose, err := os.ReadFile(testmodel.Prose())
	if err != nil {
		t.Fatal(err)
	}
	request := func(i int) *predict.Request {
		return textRequest(t, fmt.Sprintf("%d. %.*s", i, 200+11*i, prose),
			fmt.Sprintf("seed: %d, best_of: 4, max_output_tokens: 24, top_k: 40, frequency_penalty: 0.2, repetition_penalty: 1.1, logprobs: 2", i))
	}
	for _, profile := range []quant.Profile{quant.S0, quant.Q4, quant.None} {
		t.Run(string(profile), func(t *testing.T) {
			plain := start(t, Options{Profile: profile, NoPrefixCache: true})
			alone := make([]*predict.Reply, 33)
			for i := range alone {
				alone[i] = mustPredict(t, plain, request(i))
			}
			check := func(what string, service predict.Service, request *predict.Request, want *predict.Reply) {
				got, err := service.Predict(t.Context(), request, nil)
				if err != nil || !reflect.DeepEqual(got.Candidates, want.Candidates) {
					t.Errorf("%s: seed %d differs from its solo run (%v)", what, *request.Params.Seed, err)
				}
			}

			busy := start(t, Options{Profile: profile, Overlap: "on", Backend: backend.Options{Threads: 2}})
			var clients sync.WaitGroup
			for i := range alone {
				clients.Go(func() { check("among 32 others", busy, request(i), alone[i]) })
			}
			clients.Wait()
			before := busy.Stats().CachedTokens
			check("from the prefix cache", busy, request(0), alone[0])
			if cached, want := int(busy.Stats().CachedTokens-before), (alone[0].PromptTokens-1)/16*16; cached != want {
				t.Errorf("%d tokens came from the cache, want %d", cached, want)
			}

			// The two outgrow the pool later than the scheduler looks ahead.
			long := textRequest(t, "The rays", "seed: 1, best_of: 2, max_output_tokens: 336, ignore_eos: true, frequency_penalty: 0.2")
			tight := start(t, Options{Profile: profile, KVTokens: 600})
			check("after preemption", tight, long, mustPredict(t, plain, long))
			if tight.Stats().Preemptions == 0 {
				t.Error("nothing was preempted")
			}
		})
	}
}
