package server

import (
	"bufio"
	"context"
	"fmt"
	"net"
	"net/http"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/budget"
	"bora/internal/registry"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/web"
)

// leaveLargeRequestsNothing takes the part of the budget that is not kept for small
// requests, until the function that it returns is called.
func (h *harness) leaveLargeRequestsNothing() (giveBack func()) {
	var accounts []*budget.Account
	for _, bytes := range []int{1 << 30, 16 << 20, 1<<20 + 1} {
		for err := error(nil); err == nil; {
			ctx, account := h.gate.Memory.Open(h.t.Context())
			accounts, err = append(accounts, account), budget.Take(ctx, bytes)
		}
	}
	return func() {
		for _, account := range accounts {
			account.Close()
		}
	}
}

func TestSmallBodiesAreChargedForWhatTheyCost(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 4096, RewardModel: testmodel.Fixture("mistral-classifier")})
	formatted := func(field, placeholder string, times int, text string) string {
		return toJSON(t, map[string]any{
			"bot_name": "Bo", "memory": text, "chat_history": []any{map[string]string{"sender": "Al", "message": text}},
			"formatter":         map[string]string{field: strings.Repeat(placeholder, times)},
			"generation_params": map[string]int{"max_input_tokens": 64, "max_output_tokens": 1},
		})
	}
	word := strings.Repeat("l", 50<<10)
	costly := [][2]string{
		{"/models/org/model/chat", formatted("memory_template", "{memory}", 1000, word[:2000])},
		{"/models/org/model/chat", formatted("user_template", "{message}", 40, word)},
		{"/tokenize", `{"prompt":"` + word + `"}`},
		{"/classify", `{"truncate_prompt_tokens":-1,"input":"` + word + `","a":[` + strings.Repeat(`{"":0},`, 5000) + `0]}`},
		{completions, `{"prompt":["a","b","c","d"],"n":16,"logprobs":20,"max_tokens":12,"stream":true}`},
		{completions, `{"prompt":"` + strings.Repeat("the rain ", 300) + `","prompt_logprobs":20,"max_tokens":1}`},
	}
	// This one is small at first, and grows.
	growing := textRequest("Once", &borav1.GenerationParams{Temperature: new(0.0), MaxOutputTokens: new(int32(600)), Logprobs: new(int32(20))})

	giveBack := h.leaveLargeRequestsNothing()
	for _, request := range costly {
		equal(t, h.post(request[0], request[1]).is(429, "memory for requests").header.Get("Retry-After"), "1")
	}
	deltas, _, err := h.stream(growing)
	failsWith(t, err, codes.ResourceExhausted, "memory for requests")
	equal(t, len(deltas) > 0, true)
	h.post("/models/org/model/chat", toJSON(t, proseConversation(t, 0, 40, 8))).is(200)

	giveBack()
	for _, request := range costly {
		h.post(request[0], request[1]).is(200)
	}
	_, _, err = h.stream(growing)
	must(t, err)
	eventually(t, "the budget's return", func() bool { return h.gate.Memory.Held() == 0 })
}

func TestARefusalReachesAClientThatSendsAllFirst(t *testing.T) {
	h := servingFake(t, Config{})
	defer h.leaveLargeRequestsNothing()()
	conn, err := net.Dial("tcp", h.HTTPAddr())
	must(t, err)
	defer conn.Close()
	must(t, conn.(*net.TCPConn).SetWriteBuffer(64<<10))
	request, err := http.NewRequest(http.MethodPost, h.url+completions, strings.NewReader(strings.Repeat(" ", web.MaxBodyBytes)))
	must(t, err)
	must(t, request.Write(conn))
	response, err := http.ReadResponse(bufio.NewReader(conn), request)
	must(t, err)
	h.finish(response).is(429)
}

func TestAReplyOfManyPiecesIsWhole(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 2048})
	body := `{"prompt":"` + strings.Repeat("the rain ", 150) + `","echo":true,"logprobs":20,"max_tokens":1,"seed":1,"stream":%v}`
	whole := h.post(completions, fmt.Sprintf(body, false)).is(200)
	equal(t, len(whole.body) > 128<<10, true)
	equal(t, float64(len(whole.at("choices.0.logprobs.top_logprobs").([]any))), whole.at("usage.total_tokens").(float64))
	equal(t, h.post(completions, fmt.Sprintf(body, true)).events()[0].at("choices.0.logprobs"), whole.at("choices.0.logprobs"))
}

func TestAShortRequestPassesTheWidest(t *testing.T) {
	h := servingModel(t, registry.Options{Model: testmodel.Dir()})
	model, err := h.gate.Find(t.Context(), "model", "")
	must(t, err)
	const long = `,"ignore_eos":true,"stream":true,"max_tokens":2000}`
	for _, wide := range [][]string{
		{completions, `{"prompt":"Once upon","n":128` + long},
		{chat, `{"messages":[{"role":"user","content":"Hi"}],"n":128` + long},
		{completions, `{"prompt":"Once upon","n":8` + long, `{"prompt":"Twice","n":8` + long},
		{completions, `{"prompt":[` + strings.Repeat(`"Once upon",`, 15) + `"Once"],"n":128,"ignore_eos":true,"stream":true,"max_tokens":1000}`},
	} {
		ctx, hangUp := context.WithCancel(t.Context())
		for _, body := range wide[1:] {
			response := h.open(ctx, http.MethodPost, wide[0], strings.NewReader(body))
			defer response.Body.Close()
			equal(t, response.StatusCode, 200)
		}
		before := model.Stats().Steps
		h.post(completions, `{"prompt":"Hi","max_tokens":4}`).is(200)
		// Waiting for any wide candidate to end would take 1,000. The scheduler's tests have the exact bound.
		if steps := model.Stats().Steps - before; steps >= 1000 {
			t.Errorf("%d steps have passed behind %s", steps, wide[1])
		}
		hangUp()
		eventually(t, "the hang-up", func() bool { return model.Stats().PagesInUse == 0 })
	}
}
