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
