package server

import (
	"bytes"
	"encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"testing"

	"google.golang.org/grpc/codes"

	"bora/internal/invalid"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	borav1 "bora/proto/bora/v1"
	"bora/server/internal/kserve/oippb"
)

// awkwardSchema has keys out of order, keys that are refused as fields, and nulls that are values.
const awkwardSchema = `{"type":"object","properties":{"tools":{"const":null},"2":{"enum":[null,1.50,"<a>"]},"1":{},"temperature":{"grammar":"a"}}}`

// routesWithAliases leaves out the JSON form of gRPC, which has only the .proto file's names.
func routesWithAliases() []textRoute {
	return slices.DeleteFunc(slices.Clone(textRoutes), func(route textRoute) bool { return route.path == "/playground/chat" })
}

func TestEveryNameOfAConstraint(t *testing.T) {
	h := servingFake(t, Config{})
	schema, regex, choice := settings.Structured{JSON: json.RawMessage(awkwardSchema)}, settings.Structured{Regex: new("12")}, settings.Structured{Choice: []string{"b", "a"}}
	quoted := strconv.Quote(awkwardSchema)
	for _, test := range []struct {
		fields, name string
		want         settings.Structured
	}{
		{`"structured_outputs":{"json":` + awkwardSchema + `,"regex":null,"json_object":false}`, "structured_outputs.json", schema},
		{`"structured_outputs":{"json":` + quoted + `}`, "structured_outputs.json", schema},
		{`"structured_outputs":{"json":{}}`, "structured_outputs.json", settings.Structured{JSON: json.RawMessage(`{}`)}},
		{`"structured_outputs":{"json_object":true}`, "structured_outputs.json_object", settings.Structured{JSONObject: true}},
		{`"structured_outputs":{"regex":"12"}`, "structured_outputs.regex", regex},
		{`"structured_outputs":{"choice":["b","a"]}`, "structured_outputs.choice", choice},
		{`"structured_outputs":{"json":null}`, "structured_outputs", settings.Structured{}},

		{`"response_format":{"type":"json_schema","json_schema":{"name":"a","description":"b","strict":false,"schema":` + awkwardSchema + `}}`, "response_format.json_schema.schema", schema},
		{`"response_format":{"type":"json_object","schema":` + quoted + `}`, "response_format.schema", schema},
		{`"response_format":{"type":"json_schema","schema":` + awkwardSchema + `}`, "response_format.schema", schema},
		{`"response_format":{"type":"json_object"}`, "response_format", settings.Structured{JSONObject: true}},
		{`"response_format":{"type":"text","json_schema":null}`, "structured_outputs", settings.Structured{}},
		{`"guided_json":` + awkwardSchema + `,"response_format":{"type":"text"},"json_schema":{}`, "guided_json", schema},
		{`"json_schema":` + quoted + `,"guided_json":` + awkwardSchema, "guided_json", schema},
		{`"json_schema":` + quoted + `,"guided_choice":[],"regex":""`, "json_schema", schema},
		{`"guided_regex":"12"`, "guided_regex", regex},
		{`"regex":"12"`, "regex", regex},
		{`"guided_choice":["b","a"]`, "guided_choice", choice},
	} {
		routes := routesWithAliases()
		if strings.HasPrefix(test.fields, `"structured_outputs"`) {
			routes = textRoutes
		}
		for _, route := range routes {
			h.post(route.path, route.with(test.fields)).is(200)
			got := *h.only().Params.StructuredOutputs
			if !strings.HasSuffix(got.Name(), test.name) {
				t.Errorf("%s with %s would blame %s", route.path, test.fields, got.Name())
			}
			got.Field = ""
			equal(t, got, test.want)
		}
	}
	h.post("/tokenize", `{`+userSaysHi+`,"response_format":{"type":"json_object"},"include_reasoning":false}`).is(200)
	equal(t, strings.Contains(h.log.String(), "unknown field"), false)
}

func TestAConstraintInAStringParameter(t *testing.T) {
	h := servingFake(t, Config{})
	for name, text := range map[string]string{
		"structured_outputs": `{"json":` + awkwardSchema + `}`, "response_format": `{"type":"json_object","schema":` + awkwardSchema + `}`,
		"guided_json": awkwardSchema, "guided_choice": `["a"]`, "regex": `["a"]`,
	} {
		request := rawInfer([]byte("\x02\x00\x00\x00hi"), 1)
		request.Parameters = map[string]*oippb.InferParameter{name: {ParameterChoice: &oippb.InferParameter_StringParam{StringParam: text}}}
		_, err := h.oip.ModelInfer(t.Context(), request)
		must(t, err)
		switch got := h.only().Params.StructuredOutputs; name {
		case "guided_choice":
			equal(t, got.Choice, []string{"a"})
		case "regex":
			equal(t, got.Regex, &text)
		default:
			equal(t, string(got.JSON), awkwardSchema)
		}
	}
}

func TestBadConstraintsNameTheField(t *testing.T) {
	h := servingFake(t, Config{})
	for fields, want := range map[string]string{
		`"guided_regex":"a","guided_choice":["a"]`:                            "guided_choice: cannot be given together with guided_regex",
		`"response_format":{"type":"json_object"},"json_schema":{"a":1}`:      "json_schema: cannot be given together with response_format",
		`"structured_outputs":{"choice":[]},"regex":"a"`:                      "structured_outputs.choice: is empty",
		`"structured_outputs":{"grammar":"root ::= a"}`:                       "structured_outputs.grammar: is not supported",
		`"structured_outputs":{"structural_tag":"{}"}`:                        "structured_outputs.structural_tag: is not supported",
		`"structured_outputs":{"json":{},"disable_any_whitespace":true}`:      "structured_outputs.disable_any_whitespace: is not supported",
		`"structured_outputs":{"schema":{"a":1}}`:                             "structured_outputs.schema: is not a known",
		`"response_format":{"type":"structural_tag","format":{"a":1}}`:        `response_format.type: \"structural_tag\" is not supported`,
		`"response_format":{"type":"text","schema":{"a":1}}`:                  "response_format.type: is text",
		`"response_format":{"type":"json_schema"}`:                            "response_format.json_schema: is required",
		`"response_format":{"type":"json_schema","json_schema":{"name":"a"}}`: "response_format.json_schema.schema: is required",
		`"response_format":{"type":"json_object","scheme":{"a":1}}`:           "response_format.scheme: is not a known",
		`"guided_choice":"a"`:                                                 "guided_choice: must be a list",
	} {
		for _, route := range routesWithAliases() {
			h.post(route.path, route.with(fields)).is(400, want)
		}
	}
	h.post("/playground/chat", `{"text":"hi","generationParams":{"structuredOutputs":{"choice":[]}}}`).is(400, "structured_outputs.choice: is empty")
	h.post(chaiversePath, `{"bot_name":"Bo","guided_regex":"a"}`).is(400, "guided_regex: is not read here")

	// A property is the client's own word, even if a setting has it too.
	h.model.failWith(&invalid.Error{Field: "structured_outputs", Reason: `/properties/stopping_words has "max_output_tokens"`})
	h.post(completions, `{"prompt":"hi","guided_json":{"a":1}}`).is(400, `guided_json: /properties/stopping_words has \"max_output_tokens\"`)
}

func TestGRPCCarriesASchemaAsWritten(t *testing.T) {
	h := servingFake(t, Config{})
	_, err := h.bora.Predict(t.Context(), textRequest("hi", &borav1.GenerationParams{StructuredOutputs: &borav1.StructuredOutputs{Json: new(awkwardSchema)}}))
	must(t, err)
	given := h.only().Params
	equal(t, string(given.StructuredOutputs.JSON), awkwardSchema)

	h.model.set(func() { h.model.defaults = given })
	h.get("/playground/info").is(200).has("generation_params.structured_outputs.json", fmt.Sprintf("%q", awkwardSchema))
	_, err = h.bora.Predict(t.Context(), chatRequest(&borav1.Chat{Tools: []*borav1.Tool{{Name: "a", Parameters: "{"}}}))
	failsWith(t, err, codes.InvalidArgument, "tools[0].parameters: is not valid JSON")
}

func TestEveryRouteConstrainsARealModel(t *testing.T) {
	defaults := paramsOf(t, `{"seed":1,"structured_outputs":{"choice":["yes","no"]}}`)
	h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 2048, Settings: settings.File{GenerationParams: defaults}})
	const schema = `{"properties":{"tools":{"const":null},"2":{"const":1},"1":{"const":"<a>"}},"required":["1","2","tools"],"additionalProperties":false,"type":"object"}`
	for _, route := range textRoutes {
		reply := func(fields string) string { return route.text(h.post(route.path, route.with(fields)).is(200)) }
		var compact bytes.Buffer
		must(t, json.Compact(&compact, []byte(reply(`"structured_outputs":{"json":`+schema+`},"best_of":2`))))
		equal(t, compact.String(), `{"tools":null,"2":1,"1":"<a>"}`)

		isChoice := func(text string) bool { return slices.Contains(defaults.StructuredOutputs.Choice, text) }
		equal(t, []bool{isChoice(reply(`"best_of":1`)), isChoice(reply(`"structured_outputs":{},"max_output_tokens":8`))}, []bool{true, false})
		h.post(route.path, route.with(`"structured_outputs":{"regex":"a","json_object":true}`)).is(400, "structured_outputs: has json_object and regex")
		h.post(route.path, route.with(`"structured_outputs":{"regex":"(a"}`)).is(400, "structured_outputs.regex: ")
	}
	for _, route := range routesWithAliases() {
		h.post(route.path, route.with(`"guided_json":"{"`)).is(400, "guided_json: is not valid JSON")
		h.post(route.path, route.with(`"response_format":{"type":"json_object","schema":{"$ref":"a.json"}}`)).is(400, "response_format.schema: ", "$ref")
	}
}

func TestTheFingerprintFollowsADefaultSchemasOrder(t *testing.T) {
	fingerprints := map[any]bool{}
	for _, structured := range []string{`null`, `{"json":{"properties":{"a":{},"b":{}}}}`, `{"json":{"properties":{"b":{},"a":{}}}}`} {
		file := settings.File{GenerationParams: paramsOf(t, `{"structured_outputs":`+structured+`}`)}
		h := servingModel(t, registry.Options{Model: testmodel.Dir(), KVTokens: 256, Settings: file})
		fingerprints[h.get("/playground/info").at("system_fingerprint")] = true
	}
	equal(t, len(fingerprints), 3)
}
