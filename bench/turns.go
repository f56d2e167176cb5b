package bench

import (
	"context"

	"google.golang.org/protobuf/proto"

	"bora/bench/internal/loop"
	"bora/bench/internal/target"
	"bora/bench/internal/traffic"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
)

// fewestWords keeps the start of a growing chat unlike any other's.
const fewestWords = 5

// chatRequest sends a chat as messages to an OpenAI-style server, or else as a
// conversation, which the formatter cuts to the workload's input tokens.
func (s *session) chatRequest(chat *traffic.Chat, workload Workload, truncateStep *int) *borav1.PredictRequest {
	request := &borav1.PredictRequest{GenerationParams: workload.params()}
	if s.openAI {
		request.Input = &borav1.PredictRequest_Chat{Chat: chat.Messages()}
		return request
	}
	request.Input = &borav1.PredictRequest_Conversation{Conversation: chat.Conversation()}
	if truncateStep != nil {
		request.Formatter = &borav1.Formatter{TruncateStep: proto.Int32(int32(*truncateStep))}
	}
	return request
}

// sendTurn names the chat, for a proxy that keeps each on one replica.
func (s *session) sendTurn(ctx context.Context, chat *traffic.Chat, request *borav1.PredictRequest) (target.Reply, error) {
	return s.send(client.WithConversation(ctx, chat.ID()), request)
}

// turnShape finds how many words make a turn of the size asked for.
func (s *session) turnShape(ctx context.Context, turnTokens int) (traffic.Shape, error) {
	probe := s.workload
	// A small window must not cut the chats that are measured.
	probe.BestOf, probe.InputTokens, probe.OutputTokens = 1, max(probe.InputTokens, 1024), 1
	cost, err := traffic.MeasureCost(func(chat *traffic.Chat) (int, error) {
		reply, err := s.send(ctx, s.chatRequest(chat, probe, new(0)))
		return reply.PromptTokens, err
	})
	if err != nil {
		return traffic.Shape{}, err
	}
	return cost.Shape(turnTokens, s.workload.OutputTokens), nil
}

// growingChats gives each client a chat of its own, which starts empty.
func (r *profileRun) growingChats(size int) (loop.Plan, prepare) {
	settings := r.options.Settings
	plan := loop.Plan{Clients: size, Warmup: settings.Warmup, Samples: settings.Turns, PerClient: true}
	chats := make([]traffic.Chat, size)
	return plan, func(client, turn int) loop.Call[outcome] {
		chat := &chats[client]
		if turn < 0 {
			chat = new(traffic.Chat) // warm-up must not fill the cache for a counted turn
		}
		chat.Ask(max(fewestWords, r.shape.MessageWords))
		request := r.chatRequest(chat, r.workload, settings.TruncateStep)
		request.Model = settings.nameFor(client)
		return func(ctx context.Context) (outcome, error) {
			reply, err := r.sendTurn(ctx, chat, request)
			chat.Answer(r.shape.Reply(reply.Text))
			return outcome{reply.PromptTokens, reply.CachedTokens, chat.Truncated(reply.ModelInput)}, err
		}
	}
}
