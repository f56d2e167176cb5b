package target

import (
	"context"
	"errors"
	"fmt"

	"google.golang.org/grpc"

	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

type grpcServer struct {
	connection *grpc.ClientConn
	inference  borav1.InferenceClient
}

// GRPC is Bora's gRPC port at addr.
func GRPC(addr string, options client.Options) (Server, error) {
	connection, err := client.Dial(addr, options)
	if err != nil {
		return nil, err
	}
	return &grpcServer{connection, borav1.NewInferenceClient(connection)}, nil
}

func (s *grpcServer) Describe(ctx context.Context) (*borav1.DescribeResponse, error) {
	return s.inference.Describe(ctx, &borav1.DescribeRequest{})
}

func (s *grpcServer) Predict(ctx context.Context, request *borav1.PredictRequest) (Reply, error) {
	response, err := s.inference.Predict(ctx, request)
	if err != nil {
		return Reply{}, err
	}
	want := int(request.GetGenerationParams().GetMaxOutputTokens())
	for _, candidate := range response.Candidates {
		// A floor withholds a candidate's tokens only after all the work on them.
		if got := len(candidate.TokenIds); got != want && candidate.FinishReason != finishFiltered {
			return Reply{}, fmt.Errorf("a candidate ended after %d of %d tokens", got, want)
		}
	}
	if err := checkRanking(response.RankingFallback); err != nil {
		return Reply{}, err
	}
	reply := Reply{
		Text:         response.Reasoning + response.Text,
		ModelInput:   response.ModelInput,
		PromptTokens: int(response.PromptTokens),
		CachedTokens: int(response.CachedTokens),
	}
	return reply, errors.Join(checkCandidates(request, len(response.Candidates)), checkPrompt(request, reply.PromptTokens))
}

func (s *grpcServer) Close() { s.connection.Close() }
