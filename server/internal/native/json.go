package native

import (
	"bytes"
	"encoding/json"
	"net/http"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/predict/predictpb"
	"bora/internal/prompt"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// Routes returns PredictStream and Describe as the playground calls them, the table
// from which it builds its form, and the check of the config file that it exports.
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
		{Method: http.MethodPost, Path: "/playground/config", Handle: checkConfig},
	}
}

// checkConfig refuses a body that a server would not start with as its --config file.
// It takes only the parts that the page writes, and only JSON, which cannot expand as YAML can.
func checkConfig(x *web.Exchange) error {
	body, err := x.Text()
	if err != nil {
		return err
	}
	var file settings.File
	parts := struct {
		Params    *settings.Params          `json:"generation_params"`
		Formatter *prompt.FormatterSettings `json:"formatter"`
	}{&file.GenerationParams, &file.Formatter}
	decoder := json.NewDecoder(bytes.NewReader(body))
	decoder.DisallowUnknownFields()
	if err = decoder.Decode(&parts); err == nil {
		err = file.Validate()
	}
	if err != nil {
		return fault.Invalid("", "%v", err)
	}
	return x.JSON(struct{}{})
}

func (s *service) streamJSON(x *web.Exchange) error {
	body, err := x.Text()
	if err != nil {
		return err
	}
	request, err := predictpb.ParseRequest(body)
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
