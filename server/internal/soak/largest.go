package main

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"
	"sync"
	"time"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/web"
)

// burst is a legal request that costs as much as any of its kind, and how many are sent at once.
type burst struct {
	name  string
	count int
	call  call
}

const backlogBurst = "128 inputs of 2,000 tokens to /classify"

func (s *server) bursts(prose string) []burst {
	// A body's other fields fit in the rest.
	const room = web.MaxBodyBytes - 1024
	word := strings.Repeat("l", room)
	chat := func(memory, message string, formatter object) call {
		return s.postJSON("/models/soak/chat", object{
			"bot_name": "Bo", "memory": memory, "chat_history": []prompt.Turn{{Sender: "Al", Message: message}}, "formatter": formatter,
			"generation_params": object{"seed": 1, "max_input_tokens": 64, "max_output_tokens": 8, "best_of": 2},
		})
	}
	fields := object{"prompt": "Once upon", "seed": 1}
	for i := range room / len(`"00000":0,`) {
		fields[fmt.Sprintf("%05x", i)] = 0
	}
	choices, properties := make([]string, settings.MaxChoices), object{}
	for i := range choices {
		choices[i] = fmt.Sprintf("%x", i*7919)
	}
	for _, name := range choices[:2000] {
		properties[name] = object{"type": "string", "maxLength": 50}
	}
	const top = 1 + settings.MaxLogprobs
	wide := &borav1.PredictRequest{
		Input: &borav1.PredictRequest_Text{Text: "Once upon"},
		GenerationParams: &borav1.GenerationParams{
			Seed: new(int64(1)), BestOf: new(int32(settings.MaxBestOf)), MaxOutputTokens: new(int32(32)), IgnoreEos: new(true),
			Logprobs: new(int32(settings.MaxLogprobs)), Prune: []*borav1.Cut{{AfterTokens: 16, Keep: 64}},
		},
	}
	return []burst{
		{"a 2 kB memory, formatted 1,000 times", 40, chat(strings.Repeat("the ferry ", 200), "Hi", object{"memory_template": strings.Repeat("{memory}", 1000)})},
		{"a 4 MiB word, formatted 4 times", 16, chat("", word, object{"user_template": strings.Repeat("{message}", 4)})},
		{"a 4 MiB word to /tokenize", 16, s.postJSON("/tokenize", object{"prompt": word, "return_token_strs": true})},
		{"128 texts of 32 kB to /classify", 16, s.postJSON("/classify", object{
			"input": slices.Repeat([]string{word[:room/predict.MaxScoreTexts]}, predict.MaxScoreTexts), "truncate_prompt_tokens": -1,
		})},
		{"10,000 messages in a chat", 16, s.postJSON("/v1/chat/completions", object{
			"messages": slices.Repeat([]object{{"role": "user", "content": word[:350]}, {"role": "assistant", "content": "Yes."}}, predict.MaxMessages/2)[:predict.MaxMessages-1],
			"seed":     1, "max_tokens": 8, "best_of": 2,
		})},
		{"4 MiB of unknown fields", 16, s.postJSON("/v1/completions", fields)},
		{"65,536 choices", 16, s.postJSON("/v1/completions", object{"prompt": "Once upon", "seed": 1, "guided_choice": choices})},
		{"a schema of 2,000 properties", 16, s.postJSON("/v1/completions", object{
			"prompt": "Once upon", "seed": 1, "best_of": 8, "max_tokens": 128, "guided_json": object{"type": "object", "properties": properties},
		})},
		{"2 million logprobs, of 64 prompts", 5, s.postJSON("/v1/completions", object{
			"prompt": slices.Repeat([]string{"Once upon"}, 64), "n": settings.MaxBestOf, "logprobs": settings.MaxLogprobs,
			"max_tokens": predict.MaxReplyEntries / 64 / settings.MaxBestOf / top, "ignore_eos": true, "seed": 1,
		})},
		{"2 million prompt logprobs", 2, s.postJSON("/v1/completions", object{
			"prompt": prose, "truncate_prompt_tokens": predict.MaxReplyEntries / settings.MaxBestOf / top, "n": settings.MaxBestOf,
			"prompt_logprobs": settings.MaxLogprobs, "max_tokens": 1, "seed": 1,
		})},
		{backlogBurst, 1, s.backlog()},
		{"128 candidates, pruned and ranked", 8, func(ctx context.Context) (string, error) { return s.stream(ctx, wide) }},
	}
}

// sendBursts serves each burst's request alone. Then it sends the burst beside a light mix, where
// the most of it gets in and takes memory, and then so many times under overload.
func (l *load) sendBursts(ctx context.Context, rounds int, capacity float64) error {
	fmt.Println("\nalone, s  sent  served  peak MiB  request")
	for _, b := range l.server.bursts(l.prose) {
		began := time.Now()
		solo, err := b.call(ctx)
		if err != nil {
			return fmt.Errorf("%s, alone: %w", b.name, err)
		}
		alone, before := time.Since(began), l.count(servedLarge)
		answered := l.startBurst(ctx, b, solo)
		err = l.send(ctx, int(capacity/2)+1, capacity/2, nil)
		<-answered
		for round := 0; round < rounds && err == nil; round++ {
			err = l.sendBurst(ctx, b, solo, capacity)
		}
		if err != nil {
			return err
		}
		peak, err := l.server.peakMiB()
		if err != nil {
			return err
		}
		fmt.Printf("%8.2f  %4d  %6d  %8.0f  %s\n", alone.Seconds(), (1+rounds)*b.count, l.count(servedLarge)-before, peak, b.name)
	}
	return nil
}

// sendBurst lets the burst reach the server, and then keeps up the overload until the burst has been answered.
func (l *load) sendBurst(ctx context.Context, b burst, solo string, capacity float64) error {
	const leastBeside, mostBeside = overload * maxQueue, 2000
	answered := l.startBurst(ctx, b, solo)
	defer func() { <-answered }()
	// A backlog that has gone before the metrics were read shows nothing, and is sent again.
	for tries := 1; b.name == backlogBurst; tries++ {
		if seen, err := l.server.awaitMetric(ctx, "vllm:num_requests_waiting", maxQueue, answered); err != nil {
			return err
		} else if seen {
			break
		} else if tries == 20 {
			return errors.New("vllm:num_requests_waiting never showed a classifier's backlog")
		}
		answered = l.startBurst(ctx, b, solo)
	}
	if err := l.send(ctx, maxQueue/2, capacity/2, nil); err != nil {
		return err
	}
	enough := errors.New("the burst is over")
	err := l.send(ctx, mostBeside, overload*capacity, func(sent int) error {
		select {
		case <-answered:
			if sent >= leastBeside {
				return enough
			}
		default:
		}
		return nil
	})
	if errors.Is(err, enough) {
		return nil
	}
	return err
}

// startBurst returns a channel that is closed once all of the burst has been answered.
func (l *load) startBurst(ctx context.Context, b burst, solo string) <-chan struct{} {
	var large sync.WaitGroup
	for range b.count {
		large.Go(func() { l.judge(ctx, trial{call: b.call, want: servedLarge, solo: solo, patience: time.Hour}) })
	}
	answered := make(chan struct{})
	go func() {
		large.Wait()
		close(answered)
	}()
	return answered
}
