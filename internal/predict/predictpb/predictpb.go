// Package predictpb calls a predict.Service with the messages of bora.v1. It is safe
// for concurrent use.
package predictpb

import (
	"context"

	"bora/internal/predict"
	borav1 "bora/proto/bora/v1"
)

// Predict answers a request, whose model the caller has found. onDelta may be nil, and
// its more is predict.Delta's.
func Predict(ctx context.Context, service predict.Service, message *borav1.PredictRequest, onDelta func(delta *borav1.Delta, more bool) error) (*borav1.PredictResponse, error) {
	request, err := requestFromProto(message)
	if err != nil {
		return nil, err
	}
	withLogprobs := request.Params.Logprobs != nil || service.Info().Defaults.Logprobs != nil
	var convert func(predict.Delta) error
	if onDelta != nil {
		convert = func(delta predict.Delta) error { return onDelta(deltaToProto(delta, withLogprobs), delta.More) }
	}
	reply, err := service.Predict(ctx, request, convert)
	if err != nil {
		return nil, respell(err, message.GetChat())
	}
	response := replyToProto(reply, withLogprobs)
	response.SystemFingerprint = service.Info().Fingerprint
	return response, nil
}

// Score runs the classifier.
func Score(ctx context.Context, service predict.Service, request *borav1.ScoreRequest) (*borav1.ScoreResponse, error) {
	inputs := make([]predict.Input, len(request.GetTexts()))
	for i := range inputs {
		inputs[i].Text = &request.Texts[i]
	}
	classes, err := service.Classify(ctx, &predict.ClassifyRequest{Scorer: request.GetScorer(), Inputs: inputs, CacheSalt: request.GetCacheSalt()})
	if err != nil {
		return nil, err
	}
	response := &borav1.ScoreResponse{}
	for _, class := range classes {
		response.Scores = append(response.Scores, class.Score)
		response.Logits = append(response.Logits, &borav1.ClassLogits{Values: class.Logits})
	}
	return response, nil
}

// Describe leaves the names and the version to its caller.
func Describe(info predict.Info) *borav1.DescribeResponse {
	var scorers []*borav1.Scorer
	for _, s := range info.Scorers {
		scorers = append(scorers, &borav1.Scorer{Name: s.Name, Weight: s.Weight, Min: s.Min})
	}
	return &borav1.DescribeResponse{
		SystemFingerprint:  info.Fingerprint,
		Scorers:            scorers,
		Architecture:       info.Architecture,
		Profile:            info.Profile,
		DeviceKind:         info.DeviceKind,
		DeviceName:         info.DeviceName,
		VocabularySize:     int32(info.Vocabulary),
		MaxContext:         int32(info.MaxContext),
		HasTokenizer:       info.HasTokenizer,
		ClassifierOnly:     info.ClassifierOnly,
		GenerationParams:   ParamsTo(info.Defaults),
		ConfiguredSettings: info.Configured,
		Formatter:          formatterToProto(info.Formatter),
	}
}
