package engine

import (
	"context"
	"errors"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"
)

func prunedRequest() Request {
	request := newRequest(3, 40, 8, 60)
	request.Prune = []Cut{{AfterTokens: 16, Keep: 4}, {AfterTokens: 20, Keep: 4}, {AfterTokens: 32, Keep: 2}, {AfterTokens: 60, Keep: 1}}
	return request
}

func lengths(candidates []Piece) (counts []int) {
	for _, candidate := range candidates {
		counts = append(counts, len(candidate.Tokens))
	}
	return counts
}

func TestCutsFollowTheJudge(t *testing.T) {
	for _, overlap := range []bool{false, true} {
		synctest.Test(t, func(t *testing.T) {
			e := startEngine(t, func(c *Config, _ *fakeRunner) { c.Overlap = overlap })
			request := prunedRequest()
			var pages []int
			request.Judge = func(_ context.Context, candidates []Piece) error {
				time.Sleep(time.Minute)
				pages = append(pages, e.Stats()[0].PagesInUse)
				slices.Reverse(candidates)
				return nil
			}
			// A reader that stalls until all is over must not hold up the cuts.
			finishes := make([]Finish, 8)
			result, err := e.Lane("generator").Generate(t.Context(), request, func(piece Piece) error {
				time.Sleep(time.Hour)
				if finishes[piece.Candidate] = piece.Finish; e.Stats()[0].PagesInUse != 0 {
					t.Error("the request waits for its reader")
				}
				return nil
			})
			if err != nil {
				t.Fatal(err)
			}
			if got, want := lengths(result.Candidates), []int{16, 16, 16, 16, 32, 32, 60, 60}; !slices.Equal(got, want) || e.Stats()[0].GeneratedTokens != 248 {
				t.Errorf("got the lengths %v, want %v; %+v", got, want, e.Stats()[0])
			}
			if want := append(slices.Repeat([]Finish{Pruned}, 6), Length, Length); !slices.Equal(finishes, want) {
				t.Errorf("the stream ended with %v, want %v", finishes, want)
			}
			if want := []int{3 + 8*2, 3 + 4*3}; !slices.Equal(pages, want) {
				t.Errorf("%v pages were in use at the cuts, want %v", pages, want)
			}
			for i, candidate := range result.Candidates {
				if got := tokenIDs(candidate.Tokens); !slices.Equal(got, soloTokens(request, i)[:len(got)]) {
					t.Errorf("candidate %d changed: %v", i, got)
				}
			}
		})
	}
}

func TestFinishedCandidatesCompeteAsTheyAre(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		request := newRequest(3, 40, 16, 60)
		request.EndTokens, request.Prune = []int32{1, 2}, []Cut{{AfterTokens: 16, Keep: 6}}
		result, err := startEngine(t, nil).Lane("generator").Generate(t.Context(), request, nil)
		if err != nil {
			t.Fatal(err)
		}
		atCut := func(p Piece) float64 { return Piece{Tokens: p.Tokens[:min(len(p.Tokens), 16)]}.MeanLogprob() }
		var finishedAhead, finishedBehind int
		for i, candidate := range result.Candidates {
			ahead := 0
			for _, other := range result.Candidates {
				if atCut(other) > atCut(candidate) {
					ahead++
				}
			}
			finished := len(soloTokens(request, i)) <= 16
			if (candidate.Finish == Pruned) != (ahead >= 6 && !finished) {
				t.Errorf("candidate %d is behind %d others, and ended with %d", i, ahead, candidate.Finish)
			}
			if finished && ahead < 6 {
				finishedAhead++
			} else if finished {
				finishedBehind++
			}
		}
		if finishedAhead == 0 || finishedBehind == 0 {
			t.Errorf("the case needs finished candidates on both sides of the cut, but has %d and %d", finishedAhead, finishedBehind)
		}
	})
}

func TestTroubleAtACutEndsOnlyItsRequest(t *testing.T) {
	for want, judge := range map[string]Judge{
		"broken judge":      func(context.Context, []Piece) error { panic("broken judge") },
		"no scores":         func(context.Context, []Piece) error { return errors.New("no scores") },
		"deadline exceeded": func(ctx context.Context, _ []Piece) error { <-ctx.Done(); return ctx.Err() },
	} {
		synctest.Test(t, func(t *testing.T) {
			e, request := startEngine(t, nil), prunedRequest()
			request.Judge = judge
			ctx, cancel := context.WithTimeout(t.Context(), time.Hour)
			defer cancel()
			if _, err := e.Lane("generator").Generate(ctx, request, nil); err == nil || !strings.Contains(err.Error(), want) {
				t.Errorf("got %v, want %q", err, want)
			}
			if _, err := e.Lane("generator").Generate(t.Context(), prunedRequest(), nil); err != nil || e.Stats()[0].PagesInUse != 0 {
				t.Errorf("got %v with %+v", err, e.Stats()[0])
			}
		})
	}
}
