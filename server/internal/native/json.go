package native

import (
	"encoding/json"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/predict/predictpb"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// Routes returns PredictStream and Describe as the playground calls them, and the table
// from which it builds its form.
func Routes(g *gate.Gate) []web.Route {
	s := &service{gate: g}
	return []web.Route{
		{Method: http.MethodPost, Path: "/playground/chat", Handle: s.streamJSON},
		{Method: http.MethodGet, Path: "/playground/info", Handle: func(x *web.Exchange) error {
			about, err := s.Describe(x.Context(), &borav1.DescribeRequest{Model: x.Request.URL.Query().Get("model")})
			if err != nil {
				return err
			}
			return sendJSON(x.JSON, about)
		}},
		{Method: http.MethodGet, Path: "/playground/settings", Access: gate.Public, Handle: func(x *web.Exchange) error {
			return x.JSON(settings.Table)
		}},
	}
}

func (s *service) streamJSON(x *web.Exchange) error {
	body, err := x.Body()
	if err != nil {
		return err
	}
	request, err := predictpb.ParseRequest(decode.TrimBOM(body))
	if err != nil {
		return fault.Invalid("body", "%v", err)
	}
	return s.stream(x.Context(), request, func(message *borav1.PredictStreamResponse) error {
		return sendJSON(x.Event, message)
	})
}

// sendJSON writes zeros out, since a script would read a missing index as undefined.
func sendJSON(send func(any) error, message proto.Message) error {
	// A large reply would be held twice while its buffer grew.
	buffer := make([]byte, 0, 5*proto.Size(message))
	data, err := protojson.MarshalOptions{UseProtoNames: true, EmitDefaultValues: true}.MarshalAppend(buffer, message)
	if err != nil {
		return err
	}
	return send(json.RawMessage(data))
}
