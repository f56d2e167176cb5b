package predictpb

import (
	"bytes"
	"encoding/json"
	"strings"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/invalid"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
)

// ParseRequest reads the message's JSON, in which a schema may be an object as well as its text.
func ParseRequest(data []byte) (*borav1.PredictRequest, error) {
	request := &borav1.PredictRequest{}
	data = edit(data, quoteSchema, "chat", "tools", eachElement, "parameters")
	return request, unmarshalWithParams(data, request, request.GetGenerationParams, "generationparams")
}

// ParseParams reads the message's JSON. As in the other JSON protocols, an empty list is a
// value, and a schema may be an object.
func ParseParams(data []byte) (settings.Params, error) {
	message := &borav1.GenerationParams{}
	if err := unmarshalWithParams(data, message, func() *borav1.GenerationParams { return message }); err != nil {
		return settings.Params{}, err
	}
	var written map[string]any
	err := json.Unmarshal(data, &written)
	params := ParamsFrom(message)
	for _, setting := range settings.Table {
		for _, key := range []string{setting.Name, fieldNamed(setting.Name).JSONName()} {
			if list, ok := written[key].([]any); ok && len(list) == 0 && !setting.Adds {
				setting.Clear(&params)
			}
		}
	}
	return params, err
}

// unmarshalWithParams reads a message whose settings stand at path, and are then given by params.
func unmarshalWithParams(data []byte, into proto.Message, params func() *borav1.GenerationParams, path ...string) error {
	hasChoice := false
	data = edit(data, func(structured []byte) []byte {
		edit(structured, func(choice []byte) []byte {
			hasChoice = choice[0] == '['
			return choice
		}, "choice")
		return edit(structured, quoteSchema, "json")
	}, append(path, "structuredoutputs")...)
	if err := protojson.Unmarshal(data, into); err != nil {
		return err
	}
	// The message cannot tell an empty list from none, which would leave the reply free.
	if hasChoice && !structuredFrom(params().GetStructuredOutputs()).Constrains() {
		return invalid.Field("structured_outputs.choice", "%s", settings.NoChoices)
	}
	return nil
}

func quoteSchema(value []byte) []byte {
	if bytes.ContainsAny(value[:1], "{tf") {
		value, _ = json.Marshal(string(value)) // A string always has its JSON.
	}
	return value
}

const eachElement = "*"

// edit replaces the values at a path of keys, given in lower case and without underscores so
// that both of protobuf's spellings match. It leaves all else as written, faults included.
func edit(data []byte, change func([]byte) []byte, path ...string) []byte {
	if len(path) == 0 {
		return change(data)
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	opening, _ := decoder.Token()
	if opening != json.Delim('{') && opening != json.Delim('[') {
		return data
	}
	var edited []byte
	copied := 0
	for decoder.More() {
		key := eachElement
		if opening == json.Delim('{') {
			token, _ := decoder.Token()
			key, _ = token.(string)
		}
		var value json.RawMessage
		if decoder.Decode(&value) != nil {
			return data
		}
		if strings.EqualFold(strings.ReplaceAll(key, "_", ""), path[0]) {
			end := int(decoder.InputOffset())
			edited = append(append(edited, data[copied:end-len(value)]...), edit(value, change, path[1:]...)...)
			copied = end
		}
	}
	if copied == 0 {
		return data
	}
	return append(edited, data[copied:]...)
}
