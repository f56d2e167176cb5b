package server

import (
	"bytes"
	"net/http"
	"testing"

	"google.golang.org/protobuf/proto"

	"bora/internal/invalid"
	"bora/internal/predict"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/web"
)

func TestAProxyMayAskForRefusalsAs503(t *testing.T) {
	h := servingFake(t, Config{})
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	h.http.Transport = &http.Transport{Protocols: &protocols}
	message, err := proto.Marshal(textRequest("hi", nil))
	must(t, err)
	framed := append([]byte{0, 0, 0, 0, byte(len(message))}, message...)

	for _, c := range []struct {
		cause      error
		plain      int
		plainText  string
		grpcStatus string
	}{
		{predict.ErrOverloaded, 429, "429", "8"},
		{predict.ErrUnavailable, 503, "503", "14"},
		{&invalid.Error{Field: "text", Reason: "is bad"}, 400, "", "3"},
	} {
		h.model.failWith(c.cause)
		for _, asks := range []bool{false, true} {
			h.header = http.Header{}
			status, grpcHTTPStatus, plainText, grpcPlainText := c.plain, 200, "", ""
			if asks {
				h.header.Set("X-Refuse-With", "503")
			}
			if asks && c.plainText != "" {
				status, grpcHTTPStatus, plainText, grpcPlainText = 503, 503, c.plainText, "200"
			}
			for _, body := range []string{`{"prompt":"hi"}`, `{"prompt":"hi","stream":true}`} {
				equal(t, h.post(completions, body).is(status).header.Get("X-Plain-Status"), plainText)
			}
			h.header.Set("Content-Type", "application/grpc")
			for _, method := range []string{borav1.Inference_Predict_FullMethodName, borav1.Inference_PredictStream_FullMethodName} {
				reply := h.finish(h.open(t.Context(), http.MethodPost, method, bytes.NewReader(framed))).is(grpcHTTPStatus)
				equal(t, reply.header.Get("Grpc-Status"), c.grpcStatus)
				equal(t, reply.header.Get("X-Plain-Status"), grpcPlainText)
			}
		}
	}
}

func TestAProxyIsNotToldToRetryABodyThatIsTooLarge(t *testing.T) {
	h := servingFake(t, Config{})
	var protocols http.Protocols
	protocols.SetUnencryptedHTTP2(true)
	h.http.Transport = &http.Transport{Protocols: &protocols}
	h.header = http.Header{"X-Refuse-With": {"503"}, "Content-Type": {"application/grpc"}}

	body := bytes.NewReader(make([]byte, 2*web.MaxBodyBytes))
	reply := h.finish(h.open(t.Context(), http.MethodPost, borav1.Inference_Predict_FullMethodName, body)).is(200)
	equal(t, reply.header.Get("Grpc-Status"), "8")
}
