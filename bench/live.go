package bench

import (
	"cmp"
	"context"
	"math"
	"slices"
	"time"

	"bora/bench/internal/loop"
	"bora/bench/internal/traffic"
)

const (
	// maxThink is in seconds.
	maxThink = 3600
	// clientStep is how many tokens a client drops at once, where it cuts its own chat.
	clientStep = 384
)

// DefaultLiveSettings walk live chats up to a mean latency of 5 s. Each counts
// that many turns, with a mean pause of think seconds. The batch sizes keep about
// as many requests under way as those of DefaultSettings.
func DefaultLiveSettings(turns int, think float64) Settings {
	settings := DefaultSettings()
	settings.Turns, settings.TurnTokens, settings.Think = turns, 80, &think
	if !validThink(think) {
		return settings // Validate names the fault.
	}
	for i, size := range settings.Batches {
		settings.Batches[i] = min(maxClients, int(math.Round(float64(size)/busyShare(think))))
	}
	settings.Batches = slices.Compact(settings.Batches)
	return settings
}

func validThink(seconds float64) bool { return seconds >= 0 && seconds <= maxThink }

// busyShare is the share of live chats that wait for a reply, at the target latency.
func busyShare(think float64) float64 { return targetLatency / (targetLatency + think) }

// liveChats gives each client a chat whose window is already full.
func (r *profileRun) liveChats(size int) (loop.Plan, prepare) {
	settings := r.options.Settings
	plan := loop.Plan{
		Clients: size, Warmup: max(1, settings.Warmup), Samples: size * settings.Turns,
		Pace: &loop.Pace{
			Think:   time.Duration(*settings.Think * float64(time.Second)),
			Joining: int(math.Ceil(float64(size) * busyShare(*settings.Think) / 2)),
		},
	}
	step := cmp.Or(settings.TruncateStep, new(int(r.about.GetFormatter().GetTruncateStep())))
	window := traffic.Window{Tokens: settings.InputTokens, Step: *step, ClientCuts: r.openAI}
	chats := make([]*traffic.Live, size)
	for client := range chats {
		chats[client] = traffic.NewLive(r.shape, window)
	}
	return plan, func(client, _ int) loop.Call[outcome] {
		chat := chats[client]
		chat.Ask()
		request := r.chatRequest(&chat.Chat, r.workload, settings.TruncateStep)
		request.Model = settings.nameFor(client)
		return func(ctx context.Context) (outcome, error) {
			reply, err := r.sendTurn(ctx, &chat.Chat, request)
			if err == nil {
				err = chat.Answer(reply.Text, reply.PromptTokens)
			}
			return outcome{promptTokens: reply.PromptTokens, cachedTokens: reply.CachedTokens}, err
		}
	}
}

// narrow halves the gap between the sizes on either side of the target latency,
// until it is a tenth of the smaller. The latency of live chats is flat until the
// server or its cache is full and then steep, so a line across a wide gap would miss it.
func (r *profileRun) narrow(ctx context.Context) error {
	for {
		measured := r.summary.Latencies
		slow := slices.IndexFunc(measured, func(l Latency) bool { return l.LatencyMean > targetLatency })
		if slow < 0 {
			return nil
		}
		below, above := 0, measured[slow].BatchSize
		if slow > 0 {
			below = measured[slow-1].BatchSize
		}
		if above-below <= max(1, below/10) {
			return nil
		}
		if _, err := r.measureOnce(ctx, (below+above)/2); err != nil {
			return err
		}
	}
}
