package main

import (
	"context"
	"encoding/json"
	"fmt"
	"regexp"
	"slices"
	"strings"

	"bora/internal/predict"
	borav1 "bora/proto/bora/v1"
)

// Each constraint is bounded, so that a candidate ends with stop well within constrainedTokens.
const (
	moodSchema = `{"type":"object","properties":{"mood":{"enum":["calm","cross"]},"says":{"type":"string","maxLength":12},
		"trust":{"type":"integer","minimum":1,"maximum":99}},"required":["mood","says","trust"],"additionalProperties":false}`
	wordsPattern      = `[A-Z][a-z]{2,8}( [a-z]{1,8}){1,4}[.?]`
	constrainedTokens = 300
)

var (
	// The test model fills JSON with all the white space that it may. Banning that also makes candidates rewind.
	wideGaps     = []string{"  ", "\t", "\n"}
	moods        = []string{"calm", "cross"}
	wordsMatcher = regexp.MustCompile(`^(?:` + wordsPattern + `)$`)
)

func isMood(text string) bool {
	var state struct {
		Mood  string
		Says  *string
		Trust float64
	}
	decoder := json.NewDecoder(strings.NewReader(text))
	decoder.DisallowUnknownFields()
	return json.Valid([]byte(text)) && decoder.Decode(&state) == nil &&
		slices.Contains(moods, state.Mood) && state.Says != nil && len([]rune(*state.Says)) <= 12 && state.Trust >= 1 && state.Trust <= 99
}

// constrainedCalls returns seeded requests of each kind of constraint. Those over gRPC check every candidate.
func (s *server) constrainedCalls(text string, seed int64) []call {
	checked := func(constraint *borav1.StructuredOutputs, isValid func(string) bool) call {
		request := &borav1.PredictRequest{
			Input: &borav1.PredictRequest_Text{Text: text},
			GenerationParams: &borav1.GenerationParams{
				Seed: &seed, BestOf: new(int32(4)), MaxOutputTokens: new(int32(constrainedTokens)), StructuredOutputs: constraint,
				BannedStrings: wideGaps,
			},
		}
		return func(ctx context.Context) (string, error) {
			reply, err := borav1.NewInferenceClient(s.grpc).Predict(ctx, request)
			if err != nil {
				return "", err
			}
			for _, c := range reply.Candidates {
				if canWin(c) && (c.FinishReason != predict.FinishStop || !isValid(c.Text)) {
					return "", fmt.Errorf("a candidate under %v ended with %q as %q", constraint, c.FinishReason, c.Text)
				}
			}
			return describe(reply)
		}
	}
	return []call{
		checked(&borav1.StructuredOutputs{Json: new(moodSchema)}, isMood),
		checked(&borav1.StructuredOutputs{Regex: new(wordsPattern)}, wordsMatcher.MatchString),
		checked(&borav1.StructuredOutputs{Choice: moods}, func(text string) bool { return slices.Contains(moods, text) }),
		s.postJSON("/v1/chat/completions", object{
			"messages": []object{{"role": "user", "content": text}}, "seed": seed, "n": 2, "max_tokens": constrainedTokens, "banned_strings": wideGaps,
			"response_format": object{"type": "json_schema", "json_schema": object{"schema": json.RawMessage(moodSchema)}},
		}),
	}
}
