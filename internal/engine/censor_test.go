package engine

import (
	"slices"
	"testing"
)

// banPairs bans a token below 10 that is followed by an even one.
func banPairs(reply []int32) (int, bool) {
	switch last := len(reply) - 1; {
	case last > 0 && reply[last-1] < 10 && reply[last]%2 == 0:
		return 2, true
	case reply[last] < 10:
		return 1, false
	}
	return 0, false
}

func TestCensoredRepliesGoBackAndRepeat(t *testing.T) {
	for _, promptTokens := range []int{32, 35} {
		var first [][]int32
		for _, overlap := range []bool{false, true} {
			r := newRig(t, Limits{Rows: 64, Outputs: 32, Pages: 200}, overlap, overlap)
			request := newRequest(2, promptTokens, 32, 40)
			request.NewCensor = forAll(banPairs)
			j := r.start(request)
			streamed := make([][]int32, request.Candidates)
			for r.step() {
				pieces, _ := generationOf(j).unreported()
				for _, piece := range pieces {
					streamed[piece.Candidate] = append(streamed[piece.Candidate], tokenIDs(piece.Tokens)...)
				}
			}
			r.drain()
			changedFirstTokens := 0
			for i, reply := range streamed {
				if len(reply) != 40 || !slices.Equal(reply, j.sequences[i].tokens) {
					t.Fatalf("candidate %d streamed %v, but is %v", i, reply, j.sequences[i].tokens)
				}
				solo, agreed := soloTokens(request, i), 0
				for end := range reply {
					if _, banned := banPairs(reply[:end+1]); banned {
						t.Errorf("candidate %d has a banned pair at %d: %v", i, end, reply)
					}
					if agreed == end && solo[end] == reply[end] {
						agreed++
					}
				}
				if _, banned := banPairs(solo[:min(agreed+2, 40)]); agreed < 40 && !banned {
					t.Errorf("candidate %d left %v at %d without cause", i, solo, agreed)
				}
				if agreed == 0 {
					changedFirstTokens++
				}
			}
			if first == nil {
				first = streamed
			}
			if changedFirstTokens == 0 || !slices.EqualFunc(streamed, first, slices.Equal) {
				t.Errorf("%d first tokens were taken back, and overlap gave %v for %v", changedFirstTokens, streamed, first)
			}
		}
	}
}

func TestABannedFirstTokenDoesNotCostThePromptAgain(t *testing.T) {
	const candidates, replyTokens = 4, 8
	for _, promptTokens := range []int{2047, 2048} {
		for mode := range 4 {
			prefixCache, overlap := mode&1 != 0, mode&2 != 0
			r := newRig(t, Limits{Rows: 512, Outputs: 8, Pages: 200}, prefixCache, overlap)
			request := newRequest(2, promptTokens, candidates, replyTokens)
			banned := soloTokens(request, 0)[0]
			request.NewCensor = forAll(func(reply []int32) (int, bool) { return len(reply), len(reply) == 1 && reply[0] == banned })
			j := r.start(request)
			r.drain()
			reply := j.sequences[0].tokens
			if surplus := r.runner.rows - promptTokens - candidates*replyTokens; len(reply) != replyTokens || reply[0] == banned || surplus > 2*pageTokens {
				t.Errorf("%d tokens, cache %t, overlap %t: %v took %d more rows", promptTokens, prefixCache, overlap, reply, surplus)
			}
		}
	}
}

func TestAReplyEndsWhenEverythingIsBanned(t *testing.T) {
	r := newCountingRig(t, testLimits)
	request := newRequest(1, 5, 2, 1000)
	request.NewCensor = forAll(func(reply []int32) (int, bool) { return max(len(reply)-3, 0), len(reply) > 4 })
	j := r.start(request)
	r.drain()
	if got := generationOf(j).whole(); !slices.Equal(lengths(got), []int{3, 3}) || got[0].Finish != Length || r.scheduler.steps > 300 {
		t.Errorf("got %v after %d steps", got, r.scheduler.steps)
	}
}

// forAll gives all candidates one Censor.
func forAll(censor Censor) func() Censor { return func() Censor { return censor } }
