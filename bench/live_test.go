package bench

import (
	"context"
	"encoding/json"
	"errors"
	"math"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"testing"

	"google.golang.org/grpc/metadata"

	borav1 "bora/proto/bora/v1"
)

func liveProfile(think float64, batches ...int) ProfileOptions {
	options := ProfileOptions{Settings: DefaultLiveSettings(5, think)}
	options.BestOf, options.InputTokens, options.Batches, options.AutoBatch = 2, 1216, batches, 0
	return options
}

// startChatRoute puts the fake behind /v1/chat/completions, with that context. Like
// vLLM with a Mistral template, it wants the roles to alternate and no empty message.
func (f *fakeServer) startChatRoute(t *testing.T, context int32) Target {
	routes := http.NewServeMux()
	routes.HandleFunc("POST /v1/chat/completions", func(w http.ResponseWriter, r *http.Request) {
		var request struct {
			Messages  []struct{ Role, Content string }
			N         int32
			MaxTokens int32 `json:"max_tokens"`
			Truncate  *int  `json:"truncate_prompt_tokens"`
		}
		if json.NewDecoder(r.Body).Decode(&request) != nil {
			return // a surplus request, cancelled on its way
		}
		conversation := &borav1.Conversation{}
		for i, message := range request.Messages {
			if message.Role != []string{"user", "assistant"}[i%2] || message.Content == "" || len(request.Messages)%2 == 0 || request.Truncate != nil {
				t.Errorf("request %+v", request)
			}
			conversation.ChatHistory = append(conversation.ChatHistory, &borav1.Turn{Sender: message.Role, Message: message.Content})
		}
		reply, _ := f.Predict(metadata.NewIncomingContext(r.Context(), metadata.MD{"x-conversation-id": r.Header.Values("X-Conversation-Id")}), &borav1.PredictRequest{
			Input:            &borav1.PredictRequest_Conversation{Conversation: conversation},
			GenerationParams: &borav1.GenerationParams{MaxInputTokens: &context, MaxOutputTokens: &request.MaxTokens},
		})
		type object = map[string]any
		_ = json.NewEncoder(w).Encode(object{
			"choices": slices.Repeat([]object{{"finish_reason": "length", "message": object{"content": reply.Text}}}, int(request.N)),
			"usage": object{
				"prompt_tokens": reply.PromptTokens, "completion_tokens": request.N * request.MaxTokens,
				"prompt_tokens_details": object{"cached_tokens": reply.CachedTokens},
			},
		})
	})
	server := httptest.NewServer(routes)
	t.Cleanup(server.Close)
	return Target{URL: server.URL}
}

func TestLiveChats(t *testing.T) {
	const chats = 60
	// One turn in 4.8 moves a window by 384 tokens and misses about 870 of them. The
	// others miss their own 80 and half a page, which leaves 75% of 1,024 cached.
	for name, test := range map[string]struct {
		url            bool
		step           *int
		prompt, cached float64
	}{
		"the server steps":  {false, new(384), 1024, 0.75},
		"the server slides": {false, nil, 1216, 0},
		"the client steps":  {true, nil, 1024, 0.75},
		"the client slides": {true, new(0), 1176, 0},
	} {
		t.Run(name, func(t *testing.T) {
			server, options := &fakeServer{}, liveProfile(0.01, chats)
			options.TruncateStep = test.step
			target := server.start(t)
			if test.url {
				target = server.startChatRoute(t, 1<<20)
			}
			summary, err := Profile(t.Context(), target, options)
			if err != nil {
				t.Fatal(err)
			}
			got := summary.Latencies[0]
			if got.Requests != 5*chats || math.Abs(got.PromptTokensMean-test.prompt) > 50 || math.Abs(got.CacheHitRate-test.cached) > 0.08 {
				t.Errorf("got %+v, want about %v tokens with %v cached", got.Figures, test.prompt, test.cached)
			}
			server.mutex.Lock()
			named := 0
			for _, turns := range server.turns {
				named += turns
			}
			if len(server.turns) != chats || named != len(server.requests)-3 {
				t.Errorf("%d of %d requests name a chat, with %d ids", named, len(server.requests), len(server.turns))
			}
			server.mutex.Unlock()
			var firstLengths []int
			for i, request := range server.received()[3:] { // three measure a turn
				prompt := server.prompt(3 + i)
				if len(prompt) < 1216-384-80 || len(prompt) > 1216 {
					t.Fatalf("a prompt has %d tokens", len(prompt))
				}
				if !strings.Contains(request.String(), "yes yes") {
					firstLengths = append(firstLengths, len(prompt))
				}
			}
			if len(firstLengths) != chats || test.cached > 0 && slices.Max(firstLengths)-slices.Min(firstLengths) < 384*2/3 {
				t.Errorf("the prompts that hold no reply of the server's have the lengths %v", firstLengths)
			}
		})
	}
}

func TestAServerThatShortensLiveChatsFailsTheRun(t *testing.T) {
	_, err := Profile(t.Context(), new(fakeServer).startChatRoute(t, 256), liveProfile(0, 1))
	wantError(t, err, "used 256 prompt tokens of a chat")
}

func TestAnEmptyReplyKeepsTheWindowFull(t *testing.T) {
	server := &fakeServer{alter: func(_ context.Context, _ int, reply *borav1.PredictResponse) error {
		reply.Text = ""
		return nil
	}}
	options := liveProfile(0, 1)
	options.Turns = 40
	summary, err := Profile(t.Context(), server.startChatRoute(t, 1<<20), options)
	if err != nil || summary.Latencies[0].PromptTokensMean < 950 {
		t.Errorf("summary %+v, error %v", summary, err)
	}
}

func TestLiveSizesCloseInOnTheTargetLatency(t *testing.T) {
	// The fake answers at once, so only the sizes that are given as measured are slow.
	for _, test := range []struct{ batches, slow, want []int }{
		{[]int{20, 40, 80}, []int{40, 35}, []int{20, 27, 31, 33, 35, 40}},
		{[]int{9, 18}, []int{9, 4}, []int{2, 3, 4, 9}},
		{[]int{1, 2}, []int{1}, []int{1}},
		{[]int{1, 2}, nil, []int{1, 2}},
	} {
		options := liveProfile(0, test.batches...)
		options.AutoBatch, options.Turns, options.InputTokens = 5, 1, 128
		for _, size := range test.slow {
			options.Measured = append(options.Measured, Latency{BatchSize: size, Figures: Figures{LatencyMean: 9}})
		}
		summary, err := Profile(t.Context(), new(fakeServer).start(t), options)
		if err != nil {
			t.Fatal(err)
		}
		if got := batchSizes(summary); !slices.Equal(got, test.want) {
			t.Errorf("measured %v, want %v", got, test.want)
		}
	}
}

func TestDefaultLiveSizes(t *testing.T) {
	for think, want := range map[float64][2]int{0: {1, 256}, 30: {9, 2332}, maxThink: {974, maxClients}} {
		settings := DefaultLiveSettings(3, think)
		if got := [2]int{settings.Batches[0], slices.Max(settings.Batches)}; got != want || settings.Validate() != nil {
			t.Errorf("with %v s: sizes %v, error %v", think, settings.Batches, settings.Validate())
		}
	}
}

func TestTheHeadlineCountsThePause(t *testing.T) {
	const latencies = `"latencies": [{"batch_size": 400, "latency_mean": 2.7}, {"batch_size": 480, "latency_mean": 4.7}]`
	// Halfway is 440 chats. 440 / 33.7 = 13.056, and 440 / 3.7 = 118.919.
	for think, want := range map[string]string{"30": "13.06", "0": "118.92"} {
		summaries, err := ParseSummaries([]byte(`{"settings": {"turns": 3, "think": ` + think + `}, ` + latencies + `}`))
		if err != nil {
			t.Fatal(err)
		}
		var table, page strings.Builder
		if err := errors.Join(summaries[0].WriteTable(&table), WriteReport(&page, summaries)); err != nil {
			t.Fatal(err)
		}
		if !strings.HasSuffix(table.String(), "throughput_3p7s: "+want+"\nlive_chats_3p7s: 440\n") {
			t.Errorf("the table is:\n%s", &table)
		}
		if !strings.Contains(page.String(), "<td>"+want+"</td><td>440</td>") {
			t.Errorf("the report is:\n%s", &page)
		}
	}
}
