package settings

import (
	"encoding/json"
	"reflect"
	"strconv"
	"strings"
	"testing"
)

func TestASchemaIsKeptAsWritten(t *testing.T) {
	const schema = `{"type":"object","properties":{"z":{"const":null},"seed":{"pattern":"a\\n"},"2":{"enum":["2020-01-31",null,0.5]},"a":{"type":"string","maxLength":3}}}`
	for _, file := range []string{
		`{"generation_params": {"structured_outputs": {"json": ` + schema + `}}}`,
		`{"generation_params": {"structured_outputs": {"json": ` + strconv.Quote(schema) + `, "regex": null, "json_object": false, "choice": []}}}`,
		`generation_params: {structured_outputs: {json: '` + schema + `'}}`,
		`generation_params:
  structured_outputs:
    json:
      type: object
      properties:
        z: {const: null}
        seed: {pattern: 'a\n'}
        "2": {enum: [2020-01-31, null, 0.5]}
        a: {<<: [{type: string, maxLength: 9}, {type: integer}], maxLength: 3}
`,
	} {
		params := decoded(t, file).GenerationParams
		if got := string(params.StructuredOutputs.JSON); got != schema || params.Validate() != nil {
			t.Errorf("%s\ngives %s, %v", file, got, params.Validate())
		}

		// A record may pass through a map, which sorts keys.
		var loose map[string]any
		var back Params
		stored, _ := json.Marshal(params)
		_ = json.Unmarshal(stored, &loose)
		stored, _ = json.Marshal(loose)
		if err := json.Unmarshal(stored, &back); err != nil || string(back.StructuredOutputs.JSON) != schema {
			t.Errorf("it is stored as %s: %v", stored, err)
		}
	}
}

func TestBadConstraints(t *testing.T) {
	for structured, want := range map[string]string{
		`{regex: a, choice: [a]}`:  "structured_outputs: has choice and regex",
		`{choice: []}`:             "structured_outputs.choice: is empty",
		`{choice: [1]}`:            "structured_outputs.choice: expected text in quotes",
		`{json: "{"}`:              "structured_outputs.json: is not valid JSON",
		`{json: ""}`:               "structured_outputs.json: is not valid JSON",
		`{json: [1]}`:              "structured_outputs.json: must be a JSON Schema",
		`{json: {enum: [{1: a}]}}`: "a key is not text",
		`{grammar: a}`:             `unknown key "grammar"`,
	} {
		var file File
		err := Decode([]byte("generation_params: {structured_outputs: "+structured+"}"), &file)
		if err == nil {
			err = file.Validate()
		}
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", structured, err, want)
		}
	}
}

func TestARequestsConstraintReplacesTheServers(t *testing.T) {
	server := Params{StructuredOutputs: &Structured{JSONObject: true}}
	for _, own := range []*Structured{{}, {Regex: new("a")}} {
		if got := (Params{StructuredOutputs: own}).WithDefaults(server).StructuredOutputs; !reflect.DeepEqual(got, own) {
			t.Errorf("%+v became %+v", own, got)
		}
	}
	if !(Params{}).WithDefaults(server).StructuredOutputs.Constrains() {
		t.Error("the server's constraint is lost")
	}
}
