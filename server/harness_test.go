package server

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"io"
	"log/slog"
	"net/http"
	"reflect"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"google.golang.org/grpc"
	"google.golang.org/grpc/codes"
	"google.golang.org/grpc/status"

	"bora/internal/predict"
	"bora/internal/tools/client"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/kserve/oippb"
)

// modelName has a slash, as hub ids do.
const modelName = "org/model"

// harness is a server on free ports, with clients of it.
type harness struct {
	*Server
	t     testing.TB
	model *fake
	log   *syncBuffer
	http  *http.Client
	url   string
	// header goes with each HTTP request.
	header http.Header
	conn   *grpc.ClientConn
	bora   borav1.InferenceClient
	oip    oippb.GRPCInferenceServiceClient
}

type syncBuffer struct {
	mu     sync.Mutex
	buffer bytes.Buffer
}

func (b *syncBuffer) Write(data []byte) (int, error) {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.Write(data)
}

func (b *syncBuffer) String() string {
	b.mu.Lock()
	defer b.mu.Unlock()
	return b.buffer.String()
}

// loading returns a server that is not yet ready.
func loading(t testing.TB, config Config, limits limits) *harness {
	t.Helper()
	h := &harness{t: t, model: &fake{}, log: &syncBuffer{}, header: http.Header{}, http: &http.Client{Transport: &http.Transport{}}}
	config.HTTPAddr, config.GRPCAddr, config.Version = "127.0.0.1:0", "127.0.0.1:0", "abc123"
	if config.Logger == nil {
		config.Logger = slog.New(slog.NewTextHandler(h.log, nil))
	}
	if config.Names == nil {
		config.Names = []string{modelName}
	}
	var err error
	h.Server, err = listen(config, limits)
	must(t, err)
	t.Cleanup(func() {
		h.http.CloseIdleConnections()
		ended, cancel := context.WithCancel(context.Background())
		cancel()
		must(t, h.Shutdown(ended))
	})
	h.url = "http://" + h.HTTPAddr()
	h.dial(h.GRPCAddr(), client.Options{})
	return h
}

// servingFake returns a ready server of the fake model.
func servingFake(t testing.TB, config Config) *harness {
	h := loading(t, config, standardLimits)
	h.gate.Open(h.model)
	return h
}

// dial points the gRPC clients at addr.
func (h *harness) dial(addr string, options client.Options) {
	conn, err := client.Dial(addr, options)
	must(h.t, err)
	h.t.Cleanup(func() { conn.Close() })
	h.conn, h.bora, h.oip = conn, borav1.NewInferenceClient(conn), oippb.NewGRPCInferenceServiceClient(conn)
}

// answer is a whole HTTP response.
type answer struct {
	t      testing.TB
	status int
	header http.Header
	body   string
}

func (h *harness) open(ctx context.Context, method, path string, body io.Reader) *http.Response {
	h.t.Helper()
	request, err := http.NewRequestWithContext(ctx, method, h.url+path, body)
	must(h.t, err)
	request.Header = h.header.Clone()
	response, err := h.http.Do(request)
	must(h.t, err)
	return response
}

func (h *harness) finish(response *http.Response) answer {
	h.t.Helper()
	defer response.Body.Close()
	body, err := io.ReadAll(response.Body)
	must(h.t, err)
	return answer{h.t, response.StatusCode, response.Header, string(body)}
}

func (h *harness) get(path string) answer {
	h.t.Helper()
	return h.finish(h.open(h.t.Context(), http.MethodGet, path, nil))
}

func (h *harness) post(path, body string) answer {
	h.t.Helper()
	return h.finish(h.open(h.t.Context(), http.MethodPost, path, strings.NewReader(body)))
}

// only returns the one request that reached the model since the last look.
func (h *harness) only() predict.Request {
	h.t.Helper()
	requests := h.model.seen()
	if len(requests) != 1 {
		h.t.Fatalf("the model saw %d requests, want 1", len(requests))
	}
	return requests[0]
}

// is checks the status, and that the body holds each of parts.
func (a answer) is(status int, parts ...string) answer {
	a.t.Helper()
	if a.status != status {
		a.t.Errorf("status %d, want %d: %.300s", a.status, status, a.body)
	}
	for _, part := range parts {
		if !strings.Contains(a.body, part) {
			a.t.Errorf("the body lacks %q: %.1000s", part, a.body)
		}
	}
	return a
}

// at returns the JSON value at a dotted path, such as choices.0.text, or nil.
func (a answer) at(path string) any {
	a.t.Helper()
	var value any
	if err := json.Unmarshal([]byte(a.body), &value); err != nil {
		a.t.Fatalf("%v in %q", err, a.body)
	}
	for step := range strings.FieldsFuncSeq(path, func(r rune) bool { return r == '.' }) {
		object, _ := value.(map[string]any)
		list, _ := value.([]any)
		if index, err := strconv.Atoi(step); err == nil && index < len(list) {
			value = list[index]
		} else {
			value = object[step]
		}
	}
	return value
}

// has checks the value at a dotted path against JSON.
func (a answer) has(path, want string) answer {
	a.t.Helper()
	if !reflect.DeepEqual(a.at(path), answer{t: a.t, body: want}.at("")) {
		a.t.Errorf("%s is not %s in %s", path, want, a.body)
	}
	return a
}

// events splits a stream of server-sent events.
func (a answer) events() []answer {
	a.t.Helper()
	equal(a.t, a.header.Get("Content-Type"), "text/event-stream")
	var events []answer
	for event := range strings.SplitSeq(strings.TrimSuffix(a.body, "\n\n"), "\n\n") {
		data, ok := strings.CutPrefix(event, "data: ")
		if !ok {
			a.t.Fatalf("not an event: %q", event)
		}
		events = append(events, answer{a.t, a.status, a.header, data})
	}
	return events
}

func must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func equal[T any](t testing.TB, got, want T) {
	t.Helper()
	if !reflect.DeepEqual(got, want) {
		gotJSON, _ := json.Marshal(got)
		wantJSON, _ := json.Marshal(want)
		t.Errorf("got  %s\nwant %s", gotJSON, wantJSON)
	}
}

func failsWith(t testing.TB, err error, code codes.Code, part string) {
	t.Helper()
	if got := status.Convert(err); got.Code() != code || !strings.Contains(got.Message(), part) {
		t.Errorf("got %v, want %v with %q", err, code, part)
	}
}

// eventually waits for something that another goroutine is about to do.
func eventually(t testing.TB, what string, condition func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !condition(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("gave up waiting for %s", what)
		}
	}
}

func textRequest(text string, params *borav1.GenerationParams) *borav1.PredictRequest {
	return &borav1.PredictRequest{Input: &borav1.PredictRequest_Text{Text: text}, GenerationParams: params}
}

// inferenceRoutes has a good body for every HTTP route that runs the model.
var inferenceRoutes = map[string]string{
	"/v1/completions":                      `{"prompt":"hi"}`,
	"/v1/chat/completions":                 `{"messages":[{"role":"user","content":"hi"}],"stream":true}`,
	"/openai/v1/completions":               `{"prompt":["hi","ho"],"stream":true}`,
	"/openai/v1/chat/completions":          `{"messages":[{"role":"user","content":"hi"}]}`,
	"/v1/models/org/model:predict":         `{"instances":["hi",{"bot_name":"Bo"}]}`,
	"/v2/models/org/model/infer":           `{"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["hi"]}]}`,
	"/v2/models/org/model/generate":        `{"text_input":"hi"}`,
	"/v2/models/org/model/generate_stream": `{"text_input":"hi"}`,
	"/models/org/model/chat":               `{"bot_name":"Bo","chat_history":[{"sender":"Al","message":"hi"}]}`,
	"/playground/chat":                     `{"text":"hi"}`,
}

// inferenceCalls returns the error of every gRPC method that runs the model.
func (h *harness) inferenceCalls() []error {
	_, unary := h.bora.Predict(h.t.Context(), textRequest("hi", nil))
	_, _, streamed := h.stream(textRequest("hi", nil))
	_, infer := h.oip.ModelInfer(h.t.Context(), rawInfer([]byte("\x02\x00\x00\x00hi"), 1))
	return []error{unary, streamed, infer}
}

// stream reads a whole PredictStream.
func (h *harness) stream(request *borav1.PredictRequest) (deltas []*borav1.Delta, reply *borav1.PredictResponse, err error) {
	stream, err := h.bora.PredictStream(h.t.Context(), request)
	for err == nil {
		var message *borav1.PredictStreamResponse
		if message, err = stream.Recv(); message.GetDelta() != nil {
			deltas = append(deltas, message.GetDelta())
		} else if err == nil {
			reply = message.GetReply()
		}
	}
	if errors.Is(err, io.EOF) {
		err = nil
	}
	return deltas, reply, err
}
