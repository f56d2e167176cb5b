package settings

import (
	"bytes"
	"cmp"
	"encoding/json"
	"slices"
	"strings"
	"unicode/utf8"

	"bora/internal/invalid"
)

// Structured constrains a reply, in at most one of four ways. With none, it turns the
// server's default off.
type Structured struct {
	// JSON is a JSON Schema as it was written, since properties are generated in its order.
	JSON json.RawMessage
	// JSONObject asks for any JSON object.
	JSONObject bool
	// Regex matches the whole reply.
	Regex *string
	// Choice lists the texts of which the reply is one.
	Choice []string
	// Field is the client's name for the value, where that is not structured_outputs. Errors use Name.
	Field string
}

const structuredName = "structured_outputs"

// NoChoices is why an empty Choice is refused. Taken for unset, it would leave the reply free.
const NoChoices = "is empty: list the replies that are allowed"

// kinds lists the ways that are set, by their keys.
func (s *Structured) kinds() (keys []string) {
	for key, set := range map[string]bool{"json": s.JSON != nil, "json_object": s.JSONObject, "regex": s.Regex != nil, "choice": len(s.Choice) > 0} {
		if set {
			keys = append(keys, key)
		}
	}
	slices.Sort(keys)
	return keys
}

// Constrains reports whether s, which may be nil, restricts a reply at all.
func (s *Structured) Constrains() bool {
	return s != nil && (s.JSON != nil || s.JSONObject || s.Regex != nil || len(s.Choice) > 0)
}

// Name is the field that errors blame, such as "structured_outputs.regex" or "guided_json".
func (s *Structured) Name() string {
	return cmp.Or(s.Field, strings.Join(append([]string{structuredName}, s.kinds()...), "."))
}

// validate leaves what a schema or a pattern means, and their sizes, to their compiler.
func (s *Structured) validate() error {
	if s == nil {
		return nil
	}
	switch kinds := s.kinds(); {
	case len(kinds) > 1:
		return invalid.Field(structuredName, "has %s, but a reply can have only one constraint", strings.Join(kinds, " and "))
	case len(kinds) == 0 && s.Choice != nil:
		return invalid.Field(cmp.Or(s.Field, structuredName+".choice"), "%s", NoChoices)
	case slices.ContainsFunc(s.Choice, func(text string) bool { return !utf8.ValidString(text) }):
		return invalid.Field(s.Name(), "an entry is not valid UTF-8")
	case s.JSON != nil:
		return CheckSchema(s.Name(), s.JSON)
	}
	return invalid.OverLimit(s.Name(), len(s.Choice), MaxChoices, "entries")
}

// CheckSchema refuses text that cannot be a JSON Schema, which is an object or a boolean.
func CheckSchema(field string, schema []byte) error {
	if !json.Valid(schema) {
		return invalid.Field(field, "is not valid JSON: %v", json.Unmarshal(schema, new(json.RawMessage)))
	}
	if !bytes.ContainsAny(bytes.TrimSpace(schema)[:1], "{tf") {
		return invalid.Field(field, "must be a JSON Schema: an object, or a string that holds one")
	}
	return nil
}

// SchemaIn returns the schema in a JSON value, which is the schema itself or a string that
// holds it. It is nil for null.
func SchemaIn(value json.RawMessage) json.RawMessage {
	var text *string
	if json.Unmarshal(value, &text) != nil {
		return value
	}
	if text == nil {
		return nil
	}
	return json.RawMessage(*text)
}

type structuredJSON struct {
	JSON       json.RawMessage `json:"json,omitempty"`
	JSONObject bool            `json:"json_object,omitempty"`
	Regex      *string         `json:"regex,omitempty"`
	Choice     []string        `json:"choice,omitzero"`
}

// MarshalJSON writes the schema as a string, whose keys no reader will sort.
func (s Structured) MarshalJSON() ([]byte, error) {
	written := structuredJSON{JSONObject: s.JSONObject, Regex: s.Regex, Choice: s.Choice}
	if s.JSON != nil {
		written.JSON, _ = json.Marshal(string(s.JSON)) // A string always has its JSON.
	}
	return json.Marshal(written)
}

// UnmarshalJSON refuses unknown keys, since a misspelt one would leave the reply free.
func (s *Structured) UnmarshalJSON(data []byte) error {
	var written structuredJSON
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	err := decoder.Decode(&written)
	*s = Structured{JSON: SchemaIn(written.JSON), JSONObject: written.JSONObject, Regex: written.Regex, Choice: written.Choice}
	return err
}
