package bench

import (
	"context"
	"fmt"
	"net"
	"slices"
	"strings"
	"sync"
	"testing"

	"google.golang.org/grpc"
	"google.golang.org/grpc/metadata"

	borav1 "bora/proto/bora/v1"
)

// fakeServer answers at once. It takes a word for a token, and caches prefixes.
type fakeServer struct {
	borav1.UnimplementedInferenceServer
	// alter, unless nil, spoils the reply to the request with that number.
	alter func(ctx context.Context, number int, reply *borav1.PredictResponse) error

	mutex    sync.Mutex
	requests []*borav1.PredictRequest
	prompts  [][]string
	// turns counts the requests by the conversation that they name.
	turns map[string]int
}

func (f *fakeServer) start(t *testing.T, options ...grpc.ServerOption) Target {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	server := grpc.NewServer(append(options, grpc.WaitForHandlers(true))...)
	borav1.RegisterInferenceServer(server, f)
	go func() { _ = server.Serve(listener) }()
	t.Cleanup(server.Stop)
	return Target{Addr: listener.Addr().String()}
}

func (f *fakeServer) received() []*borav1.PredictRequest {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return slices.Clone(f.requests)
}

// prompt locks, since a request that the profiler gave up on may still arrive.
func (f *fakeServer) prompt(number int) []string {
	f.mutex.Lock()
	defer f.mutex.Unlock()
	return f.prompts[number]
}

func (f *fakeServer) Describe(context.Context, *borav1.DescribeRequest) (*borav1.DescribeResponse, error) {
	return &borav1.DescribeResponse{
		ModelNames: []string{"fake"}, Profile: "s0", DeviceKind: "cuda", DeviceName: "Fake GPU", VocabularySize: 1000,
	}, nil
}

func (f *fakeServer) Predict(ctx context.Context, request *borav1.PredictRequest) (*borav1.PredictResponse, error) {
	params := request.GenerationParams
	var prompt []string
	for _, id := range request.GetTokens().GetIds() {
		prompt = append(prompt, fmt.Sprint(id))
	}
	for _, turn := range request.GetConversation().GetChatHistory() {
		prompt = append(prompt, strings.Fields(turn.Sender+": "+turn.Message)...)
	}
	if excess := len(prompt) - int(params.GetMaxInputTokens()); excess > 0 {
		step := max(1, int(request.GetFormatter().GetTruncateStep()))
		prompt = prompt[(excess+step-1)/step*step:]
	}
	reply := &borav1.PredictResponse{
		Text:         strings.Repeat(" yes", int(params.GetMaxOutputTokens())),
		ModelInput:   strings.Join(prompt, " "),
		PromptTokens: int32(len(prompt)),
	}
	for range params.GetBestOf() {
		reply.Candidates = append(reply.Candidates, &borav1.Candidate{TokenIds: make([]int32, params.GetMaxOutputTokens())})
	}

	f.mutex.Lock()
	for _, earlier := range f.prompts {
		shared := 0
		for shared < min(len(earlier), len(prompt)) && earlier[shared] == prompt[shared] {
			shared++
		}
		reply.CachedTokens = max(reply.CachedTokens, int32(shared/16*16))
	}
	f.requests, f.prompts = append(f.requests, request), append(f.prompts, prompt)
	number := len(f.requests)
	if f.turns == nil {
		f.turns = map[string]int{}
	}
	for _, id := range metadata.ValueFromIncomingContext(ctx, "x-conversation-id") {
		f.turns[id]++
	}
	f.mutex.Unlock()

	if f.alter != nil {
		return reply, f.alter(ctx, number, reply)
	}
	return reply, nil
}

func smallProfile(batches ...int) ProfileOptions {
	workload := DefaultWorkload()
	workload.BestOf, workload.InputTokens, workload.OutputTokens = 3, 32, 4
	return ProfileOptions{Settings: Settings{Workload: workload, Batches: batches, Samples: 6, Warmup: 1}}
}

func wantError(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("got error %v, want one with %q", err, text)
	}
}
