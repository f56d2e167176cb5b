package main

import (
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"math"
	"os"
	"path/filepath"
	"time"

	"bora/internal/predict"
	"bora/internal/rank"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/outcome"
)

// The server blends two classifiers, and the second has a floor that vetoes some of the mix's candidates.
const (
	engaging, safe    = "engaging", "safe"
	safeWeight, floor = 0.5, 0.0
)

func writeConfig(folder string) (path string, _ error) {
	// It always encodes.
	config, _ := json.Marshal(object{"scorers": []settings.Scorer{
		{Name: engaging, Model: testmodel.Fixture("mistral-classifier")},
		{Name: safe, Model: testmodel.Fixture("gpt2-classifier"), Weight: new(safeWeight), Min: new(floor), MaxInputTokens: new(96)},
	}})
	path = filepath.Join(folder, "config.json")
	return path, os.WriteFile(path, config, 0o600)
}

// checkFloor holds a candidate of any protocol to the floor. shown says that it has text or tokens.
func checkFloor(scores map[string]float64, finishReason string, shown bool) error {
	value, scored := scores[safe]
	if filtered := finishReason == predict.FinishFiltered; filtered && shown || scored && filtered != (value < floor) {
		return fmt.Errorf("a candidate with the scores %v ended with %q; it is shown: %t", scores, finishReason, shown)
	}
	return nil
}

// checkRanking holds a reply to the scorers' own values, so that a solo run cannot be wrong either.
func checkRanking(reply *borav1.PredictResponse) error {
	if reply.GetRankedBy() != rank.ByBlend || reply.GetRankingFallback() != "" || reply.GetText() != reply.GetCandidates()[0].Text {
		return fmt.Errorf("a reply was not ranked by the scorers: %.500v", reply)
	}
	best := reply.Candidates[0]
	for _, c := range reply.Candidates {
		if err := checkFloor(c.Scores, c.FinishReason, c.Text != "" || len(c.TokenIds)+len(c.Logprobs) > 0); err != nil {
			return err
		}
		if len(c.Scores) != 2 || math.Abs(c.Score-c.Scores[engaging]-safeWeight*c.Scores[safe]) > 1e-9 {
			return fmt.Errorf("the score %g is not the blend of %v", c.Score, c.Scores)
		}
		if canWin(c) && (!canWin(best) || c.Score > best.Score) {
			return fmt.Errorf("%.200v won against %.200v", best, c)
		}
	}
	return nil
}

// checkOutcome is for the JSON protocols, of whose events some say nothing of ranking.
func checkOutcome(about outcome.Outcome, text string) error {
	if about.RankingFallback != "" || about.RankedBy != "" && about.RankedBy != rank.ByBlend {
		return fmt.Errorf("a reply was not ranked by the scorers: %+v", about)
	}
	return checkFloor(about.Scores, about.FinishReason, text != "")
}

func canWin(c *borav1.Candidate) bool {
	return c.FinishReason != predict.FinishFiltered && c.FinishReason != predict.FinishPruned
}

// checkRankingMetrics fails if anything fell back, or if the load never met a cut or the floor.
func checkRankingMetrics(m map[string]float64) error {
	fallbacks, pruned, vetoed := m["bora_ranking_fallbacks_total"], m["bora_pruned_candidates_total"], m["bora_filtered_candidates_total"]
	fmt.Printf("ranking: %.0f fallbacks, %.0f pruned and %.0f vetoed candidates\n", fallbacks, pruned, vetoed)
	if fallbacks > 0 || pruned == 0 || vetoed == 0 {
		return errors.New("a reply fell back, or no candidate was pruned, or none was vetoed")
	}
	return nil
}

// backlog is one call that fills the first classifier's queue many times over. Its inputs
// share no start, and each call has a salt of its own, so that none comes from the prefix cache.
func (s *server) backlog() call {
	const tokens = 2000
	inputs := make([][]int, predict.MaxScoreTexts)
	for i := range inputs {
		for position := range tokens {
			inputs[i] = append(inputs[i], 100+(i+position)%512)
		}
	}
	return func(ctx context.Context) (string, error) {
		return s.postJSON("/classify", object{"input": inputs, "cache_salt": time.Now().String()})(ctx)
	}
}
