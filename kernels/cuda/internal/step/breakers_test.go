package step

import (
	"math/rand/v2"
	"slices"
	"testing"

	"bora/sampler"
)

// rolePlay has every sampler on, with a table of breakers that spans the vocabulary.
func rolePlay(t testing.TB, breaker int32) *sampler.Params {
	table, err := sampler.NewBreakers([][]int32{{breaker}, {131071}, {5, breaker}})
	if err != nil {
		t.Fatal(err)
	}
	params := sampler.Neutral()
	params.TopNSigma, params.MinP, params.RepetitionPenalty, params.PenaltyRange = 2, 0.05, 1.1, 512
	params.DRY = sampler.DRY{Multiplier: 0.8, Base: 1.75, AllowedLength: 2, Breakers: table}
	params.XTC = sampler.XTC{Probability: 1, Threshold: 0.1, Protected: []int32{2, 1010, 1267}}
	return &params
}

func TestEachOutputFindsItsBreakers(t *testing.T) {
	for _, tables := range []int{20, BreakerSlots, 5 * BreakerSlots} {
		shape, b, random := mistralShape(), decoding(24), rand.New(rand.NewPCG(1, 2))
		shape.Plan.MaxOutputs = len(b.Outputs)
		layout, packer := shape.Layout(), NewPacker(shape, testPool)
		buffer, onDevice := make([]byte, layout.Bytes), make([]uint32, (layout.DeviceBytes-layout.Words)/4)
		var requests []*sampler.Params
		for breaker := range int32(tables) {
			requests = append(requests, rolePlay(t, breaker))
		}
		requests[0].DRY.Breakers = nil
		uploads, mostRounds := 0, 0
		for step := range 20 {
			for i := range b.Outputs {
				if step == 0 || random.IntN(4) == 0 {
					b.Outputs[i].Params = requests[random.IntN(len(requests))]
				}
			}
			rounds := packer.Pack(buffer, &b.Batch).Rounds
			mostRounds = max(mostRounds, len(rounds))
			for i, output := range records[Output](buffer, layout.Outputs, int32(len(b.Outputs))) {
				if len(rounds) > 0 && int(rounds[0].First) == i {
					for _, table := range rounds[0].Tables {
						copy(onDevice[(table.Offset-layout.Words)/4:], table.Words)
					}
					uploads, rounds = uploads+len(rounds[0].Tables), rounds[1:]
				}
				want := b.Outputs[i].Params.DRY.Breakers.Words()
				if !slices.Equal(onDevice[output.FirstBreakerWord:][:len(want)], want) {
					t.Fatalf("%d tables, step %d: output %d has another's breakers", tables, step, i)
				}
			}
		}
		if fit := tables <= BreakerSlots; fit != (mostRounds == 1) || fit && uploads != tables {
			t.Errorf("%d tables take %d uploads and up to %d rounds", tables, uploads, mostRounds)
		}
	}
}
