package server

import (
	"encoding/json"
	"log/slog"
	"maps"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strconv"
	"strings"
	"testing"

	"bora/server/internal/conns"
)

// fuzzed serves one request without a socket. Whatever it holds, it must be answered
// or refused as the client's fault, in JSON.
func (h *harness) fuzzed(t *testing.T, path, body string, header http.Header) {
	request := httptest.NewRequest(http.MethodPost, "/", strings.NewReader(body))
	request.URL.Path, request.Header = path, header
	recorder := httptest.NewRecorder()
	socket, _ := net.Pipe()
	conn := h.clients.Add(socket)
	defer conn.Close()
	h.Server.http.server.Handler.ServeHTTP(recorder, request.WithContext(conns.Attach(request.Context(), conn)))
	h.model.seen()
	if recorder.Code >= 500 || recorder.Code != 200 && !json.Valid(recorder.Body.Bytes()) {
		t.Fatalf("status %d: %s", recorder.Code, recorder.Body)
	}
}

func FuzzRequests(f *testing.F) {
	for _, path := range slices.Sorted(maps.Keys(inferenceRoutes)) {
		f.Add(path, inferenceRoutes[path])
	}
	f.Add(completions, `{"prompt":[[1,2],"a"],"n":2,"best_of":3,"logprobs":1,"logit_bias":{"1":2},"stop":["a"],"tools":[],"tfs":1}`)
	f.Add(chat, `{"messages":[{"role":"user","content":[{"type":"text","text":"a"}]}],"logprobs":true,"stream":true,"stream_options":{"include_usage":true}}`)
	f.Add(predictV1, `{"instances":[{`+conversationFields+`}],"parameters":`+allParamsJSON+`}`)
	f.Add(completions, `{"prompt":"a","response_format":{"type":"json_schema","json_schema":{"name":"a","schema":`+awkwardSchema+`}},"guided_choice":[]}`)
	f.Add(chaiversePath, `{"bot_name":"Bo","generation_params":{"structured_outputs":{"regex":"a+","choice":null},"thinking_token_budget":0}}`)
	f.Add(chat, `{"messages":[{"role":"assistant","content":[{"type":"thinking","thinking":"a"}],"tool_calls":[{"id":"a","function":{"name":"clock","arguments":{}}}]},
		{"role":"tool","tool_call_id":"a","content":"b"}],`+twoTools+`,"tool_choice":{"type":"allowed_tools","allowed_tools":{"mode":"auto","tools":[`+clockTool+`]}},"stream":true}`)
	f.Add("/playground/chat", `{"chat":{"tools":[{"name":"a","parameters":{"b":1}}],"required_tool":"a"},"generation_params":{"structured_outputs":{"json":{"a":1},"choice":[]}}}`)
	f.Add("/tokenize", `{"prompt":"a","return_token_strs":true}`)
	f.Add("/detokenize", `{"tokens":[1,2.0]}`)
	h := servingFake(f, Config{Logger: slog.New(slog.DiscardHandler)})
	f.Fuzz(func(t *testing.T, path, body string) { h.fuzzed(t, path, body, http.Header{}) })
}

func FuzzBinaryTensors(f *testing.F) {
	f.Add("[2]", `{"stop":"[\"a\"]","top_p":"0.5"}`, rawHiAndEmpty)
	f.Add("[2]", `{"structured_outputs":"{\"choice\":[\"a\"]}","guided_choice":"[\"a\"]"}`, rawHiAndEmpty)
	for raw := range badRawTensors {
		f.Add("[2,1]", `{"binary_data_output":true}`, raw)
	}
	h := servingFake(f, Config{Logger: slog.New(slog.DiscardHandler)})
	f.Fuzz(func(t *testing.T, shape, parameters, raw string) {
		head := `{"parameters":` + parameters + `,"inputs":[{"name":"text_input","datatype":"BYTES","shape":` + shape +
			`,"parameters":{"binary_data_size":` + strconv.Itoa(len(raw)) + `}}]}`
		h.fuzzed(t, modelV2+"/infer", head+raw, http.Header{jsonLength: {strconv.Itoa(len(head))}})
	})
}
