package fleet

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/credentials/insecure"
	"google.golang.org/grpc/metadata"

	borav1 "bora/proto/bora/v1"
)

// request is one turn, on any protocol.
type request struct {
	id, conversation, model string
	// padding is the bytes that the body has beyond its needs.
	padding            int
	candidates, tokens int
	// offerH2C asks to upgrade to HTTP/2, as Java's client does.
	offerH2C bool
}

// reply is as much of an answer as came.
type reply struct {
	// begun says that a stream's first event came.
	begun                       bool
	fingerprint, rankedBy, text string
}

// caller makes calls that are never sent twice.
type caller struct {
	address, key string
	http         *http.Client
	grpc         *grpc.ClientConn
}

func newCaller(t *testing.T, address, key string, transport *http.Transport) *caller {
	connection, err := grpc.NewClient(address, grpc.WithTransportCredentials(insecure.NewCredentials()), grpc.WithDisableRetry())
	must(t, err)
	t.Cleanup(func() {
		connection.Close()
		transport.CloseIdleConnections()
	})
	return &caller{address, key, &http.Client{Transport: transport}, connection}
}

type statusError struct {
	status int
	body   []byte
}

func (e statusError) Error() string { return fmt.Sprintf("status %d: %s", e.status, e.body) }

func (c *caller) post(ctx context.Context, r request, path string, fields map[string]any) (io.ReadCloser, error) {
	body, err := json.Marshal(fields)
	if err != nil {
		return nil, err
	}
	call, err := http.NewRequestWithContext(ctx, http.MethodPost, "http://"+c.address+path,
		bytes.NewReader(append(body, strings.Repeat(" ", r.padding)...)))
	if err != nil {
		return nil, err
	}
	// Without it, net/http cannot send the request again.
	call.GetBody = nil
	call.Header.Set("Content-Type", "application/json")
	if r.offerH2C {
		call.Header.Set("Connection", "Upgrade, HTTP2-Settings")
		call.Header.Set("Upgrade", "h2c")
		call.Header.Set("HTTP2-Settings", "AAMAAABk")
	}
	for name, values := range c.headers(r) {
		call.Header.Set(name, values[0])
	}
	response, err := c.http.Do(call)
	if err != nil {
		return nil, err
	}
	if response.StatusCode != http.StatusOK {
		defer response.Body.Close()
		body, _ := io.ReadAll(response.Body)
		return nil, statusError{response.StatusCode, body}
	}
	return response.Body, nil
}

func (c *caller) headers(r request) metadata.MD {
	headers := metadata.Pairs("authorization", "Bearer "+c.key, "x-request-id", r.id)
	if r.conversation != "" {
		headers.Set("x-conversation-id", r.conversation)
	}
	return headers
}

func (c *caller) whole(ctx context.Context, r request, path string, fields map[string]any, answer any) error {
	body, err := c.post(ctx, r, path, fields)
	if err != nil {
		return err
	}
	defer body.Close()
	text, err := io.ReadAll(body)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, answer)
}

func (r request) chatBody(stream bool) map[string]any {
	return map[string]any{
		"model": r.model, "messages": []any{map[string]string{"role": "user", "content": "What is light?"}},
		"n": r.candidates, "max_tokens": r.tokens, "ignore_eos": true, "stream": stream,
	}
}

func (c *caller) chat(ctx context.Context, r request) (reply, error) {
	var answer struct {
		Fingerprint string `json:"system_fingerprint"`
	}
	if err := c.whole(ctx, r, "/v1/chat/completions", r.chatBody(false), &answer); err != nil {
		return reply{}, err
	}
	return reply{fingerprint: answer.Fingerprint}, unless(answer.Fingerprint != "", "the reply has no fingerprint")
}

func (c *caller) chatOfferingH2C(ctx context.Context, r request) (reply, error) {
	r.offerH2C = true
	return c.chat(ctx, r)
}

func (c *caller) chatStream(ctx context.Context, r request) (reply, error) {
	body, err := c.post(ctx, r, "/v1/chat/completions", r.chatBody(true))
	if err != nil {
		return reply{}, err
	}
	defer body.Close()
	events, err := io.ReadAll(body)
	whole := bytes.HasSuffix(events, []byte("data: [DONE]\n\n")) && !bytes.Contains(events, []byte(`data: {"error"`))
	return reply{begun: true}, errors.Join(err, unless(whole, "the stream ends in %q", events[max(0, len(events)-100):]))
}

// conversation sends KServe's body.
func (c *caller) conversation(ctx context.Context, r request) (reply, error) {
	var answer struct{ Predictions []string }
	if err := c.whole(ctx, r, "/v1/models/"+r.model+":predict", map[string]any{
		"instances": []any{map[string]any{
			"bot_name": "Isaac", "user_name": "You", "chat_history": []any{map[string]string{"sender": "You", "message": "What is light?"}},
		}},
		"parameters": map[string]int{"best_of": r.candidates, "max_tokens": r.tokens},
	}, &answer); err != nil {
		return reply{}, err
	}
	return reply{}, unless(len(answer.Predictions) == 1, "the reply has %d predictions", len(answer.Predictions))
}

func (r request) message() *borav1.PredictRequest {
	message := &borav1.PredictRequest{
		Model: r.model, Input: &borav1.PredictRequest_Text{Text: "The rays of"},
		GenerationParams: &borav1.GenerationParams{
			BestOf: new(int32(r.candidates)), MaxOutputTokens: new(int32(r.tokens)), IgnoreEos: new(true),
			Seed: new(int64(1)),
		},
	}
	if r.padding > 0 {
		// The server cuts this long history without reading its start.
		message.Input = &borav1.PredictRequest_Conversation{Conversation: &borav1.Conversation{
			BotName: "Isaac", UserName: "You", ChatHistory: []*borav1.Turn{
				{Sender: "Isaac", Message: strings.Repeat("light ", r.padding/6)}, {Sender: "You", Message: "What is light?"},
			},
		}}
	}
	return message
}

func (c *caller) predict(ctx context.Context, r request) (reply, error) {
	answer, err := borav1.NewInferenceClient(c.grpc).Predict(metadata.NewOutgoingContext(ctx, c.headers(r)), r.message())
	return reply{fingerprint: answer.GetSystemFingerprint(), rankedBy: answer.GetRankedBy(), text: answer.GetText()}, err
}

func (c *caller) predictStream(ctx context.Context, r request) (got reply, _ error) {
	stream, err := borav1.NewInferenceClient(c.grpc).PredictStream(metadata.NewOutgoingContext(ctx, c.headers(r)), r.message())
	for err == nil {
		var event *borav1.PredictStreamResponse
		if event, err = stream.Recv(); err == nil {
			got = reply{begun: true, fingerprint: event.GetReply().GetSystemFingerprint()}
		}
	}
	if !errors.Is(err, io.EOF) {
		return got, err
	}
	return got, unless(got.fingerprint != "", "the stream ended without a reply")
}

// kind is one way to ask.
type kind struct {
	name            string
	call            func(*caller, context.Context, request) (reply, error)
	tokens, padding int
	newConnections  bool
}

var kinds = []kind{
	{name: "chat", call: (*caller).chat, tokens: 8},
	{name: "new-connection", call: (*caller).chat, tokens: 8, newConnections: true},
	{name: "h2c-offer", call: (*caller).chatOfferingH2C, tokens: 8},
	{name: "long-body", call: (*caller).chat, tokens: 8, padding: 200_000},
	{name: "chat-stream", call: (*caller).chatStream, tokens: 128},
	{name: "conversation", call: (*caller).conversation, tokens: 8},
	{name: "grpc", call: (*caller).predict, tokens: 8},
	{name: "grpc-stream", call: (*caller).predictStream, tokens: 128},
}

type failure struct {
	id    string
	sent  time.Time
	begun bool
	err   error
}

// load has a client of each kind for each address. Each sends a request soon after its last.
type load struct {
	finished []*atomic.Int64
	stopping atomic.Bool
	clients  sync.WaitGroup

	mu       sync.Mutex
	failures []failure
}

// startLoad takes the addresses by their Services' names.
func startLoad(t *testing.T, key string, addresses map[string]string) *load {
	l := &load{}
	for service, address := range addresses {
		for _, kind := range kinds {
			c, finished := newCaller(t, address, key, &http.Transport{DisableKeepAlives: kind.newConnections}), new(atomic.Int64)
			l.finished = append(l.finished, finished)
			l.clients.Go(func() {
				for ; !l.stopping.Load(); time.Sleep(100 * time.Millisecond) {
					id := fmt.Sprintf("%s/%s/%s/%d", t.Name(), service, kind.name, finished.Load())
					l.send(t.Context(), c, kind, request{id: id, conversation: id, model: "chat", padding: kind.padding, candidates: 1, tokens: kind.tokens})
					finished.Add(1)
				}
			})
		}
	}
	t.Cleanup(func() {
		l.stopping.Store(true)
		l.clients.Wait()
	})
	l.advance(t)
	return l
}

func (l *load) send(ctx context.Context, c *caller, kind kind, r request) {
	ctx, cancel := context.WithTimeout(ctx, patience)
	defer cancel()
	sent := time.Now()
	if got, err := kind.call(c, ctx, r); err != nil {
		l.mu.Lock()
		defer l.mu.Unlock()
		l.failures = append(l.failures, failure{r.id, sent, got.begun, err})
	}
}

// advance waits until every client has finished a few more requests.
func (l *load) advance(t *testing.T) {
	var targets []int64
	for _, finished := range l.finished {
		targets = append(targets, finished.Load()+6)
	}
	for i, finished := range l.finished {
		await(t, func() error { return unless(finished.Load() >= targets[i], "a client is stuck") })
	}
}

// stop returns the failures.
func (l *load) stop(t *testing.T) []failure {
	l.advance(t)
	l.stopping.Store(true)
	l.clients.Wait()
	var total int64
	for _, finished := range l.finished {
		total += finished.Load()
	}
	t.Logf("%d of %d requests failed", len(l.failures), total)
	return l.failures
}

func (l *load) stopWithoutFailures(t *testing.T) {
	for _, f := range l.stop(t) {
		t.Errorf("%s, sent at %s: %v", f.id, f.sent.Format(time.StampMilli), f.err)
	}
}
