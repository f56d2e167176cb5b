// Package native is Bora's own protocol: the gRPC services of bora.v1, and
// the same messages as JSON for the playground. It is safe for concurrent use.
package native

import (
	"context"

	"bora/internal/predict/predictpb"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

type service struct {
	borav1.UnimplementedInferenceServer
	gate *gate.Gate
}

// Service returns bora.v1.Inference.
func Service(g *gate.Gate) web.Service {
	return web.Service{Description: &borav1.Inference_ServiceDesc, Implementation: &service{gate: g}}
}

func (s *service) Predict(ctx context.Context, request *borav1.PredictRequest) (*borav1.PredictResponse, error) {
	return s.predict(ctx, request, nil)
}

func (s *service) predict(ctx context.Context, request *borav1.PredictRequest, onDelta func(*borav1.Delta, bool) error) (*borav1.PredictResponse, error) {
	model, err := s.gate.Find(ctx, "model", request.GetModel())
	if err != nil {
		return nil, err
	}
	return predictpb.Predict(ctx, model, request, onDelta)
}

func (s *service) PredictStream(request *borav1.PredictRequest, stream borav1.Inference_PredictStreamServer) error {
	return s.stream(stream.Context(), request, func(message *borav1.PredictStreamResponse) error {
		if stream.Send(message) != nil {
			return context.Canceled
		}
		return nil
	})
}

func (s *service) stream(ctx context.Context, request *borav1.PredictRequest, send func(*borav1.PredictStreamResponse) error) error {
	reply, err := s.predict(ctx, request, func(delta *borav1.Delta, more bool) error {
		if more {
			web.MoreFollows(ctx)
		}
		return send(&borav1.PredictStreamResponse{Event: &borav1.PredictStreamResponse_Delta{Delta: delta}})
	})
	if err != nil {
		return err
	}
	return send(&borav1.PredictStreamResponse{Event: &borav1.PredictStreamResponse_Reply{Reply: reply}})
}

func (s *service) Score(ctx context.Context, request *borav1.ScoreRequest) (*borav1.ScoreResponse, error) {
	model, err := s.gate.Find(ctx, "model", "")
	if err != nil {
		return nil, err
	}
	return predictpb.Score(ctx, model, request)
}

func (s *service) Describe(ctx context.Context, request *borav1.DescribeRequest) (*borav1.DescribeResponse, error) {
	model, err := s.gate.Find(ctx, "model", request.GetModel())
	if err != nil {
		return nil, err
	}
	about := predictpb.Describe(model.Info())
	about.ModelNames, about.Version = s.gate.Names, s.gate.Version
	for _, listing := range s.gate.Listed() {
		if listing.Parent != "" {
			about.Adapters = append(about.Adapters, listing.Name)
		}
	}
	return about, nil
}

type training struct {
	borav1.UnimplementedTrainingServer
	gate *gate.Gate
}

// Training returns bora.v1.Training.
func Training(g *gate.Gate) web.Service {
	return web.Service{Description: &borav1.Training_ServiceDesc, Implementation: &training{gate: g}}
}

func (s *training) Render(ctx context.Context, request *borav1.RenderRequest) (*borav1.RenderResponse, error) {
	model, err := s.gate.Find(ctx, "request.model", request.GetRequest().GetModel())
	if err != nil {
		return nil, err
	}
	return predictpb.Render(ctx, model, request)
}
