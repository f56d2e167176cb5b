package toolcall

import (
	"encoding/json"
	"fmt"
	"reflect"
	"regexp"
	"strings"
	"testing"

	"bora/internal/prompt"
)

func TestRecognize(t *testing.T) {
	for written, want := range map[string]string{
		`[TOOL_CALLS] [{"name": "NAME", "arguments": ARGUMENTS, "id": "@"}]</s>`:    "Mistral v2 to v7",
		`[TOOL_CALLS][{"name":"NAME","arguments":ARGUMENTS}]`:                       "Mistral v2 to v7",
		`[TOOL_CALLS]NAME[CALL_ID]@[ARGS]ARGUMENTS</s>`:                             "Mistral v11",
		`[TOOL_CALLS]NAME[ARGS]ARGUMENTS</s>`:                                       "Mistral v13",
		"<tool_call>\n{\"name\": \"NAME\", \"arguments\": ARGUMENTS}\n</tool_call>": "Qwen",
		`{"name": "NAME", "parameters": ARGUMENTS}<|eot_id|>`:                       "Llama 3",
		"<tool_call>\n<function=NAME>ARGUMENTS</function>\n</tool_call>":            "",
	} {
		got := ""
		if format := Recognize(func(calls []prompt.ToolCall) (string, bool) {
			return strings.NewReplacer("NAME", calls[0].Name, "ARGUMENTS", calls[0].Arguments, "@", calls[0].ID).Replace(written), true
		}); format != nil {
			got = format.Name
		}
		if got != want {
			t.Errorf("%q: got %q, want %q", written, got, want)
		}
	}
}

func TestCheckTools(t *testing.T) {
	for names, want := range map[string]string{
		"get_time,files/read.v2":  "<nil>",
		"a,":                      `tools[1].function.name: is ""`,
		`a"b`:                     "tools[0].function.name",
		"a[ARGS]":                 "tools[0].function.name",
		"a,b,a":                   `tools[2].function.name: is "a", as is that of tools[0]`,
		strings.Repeat("a", 129):  "must be 1 to 128",
		strings.Repeat("a,", 512): "has 513 tools",
	} {
		var tools []prompt.Tool
		for name := range strings.SplitSeq(names, ",") {
			tools = append(tools, prompt.Tool{Name: name})
		}
		if got := fmt.Sprint(CheckTools(tools)); !strings.Contains(got, want) {
			t.Errorf("%.20q: got %s, want %s", names, got, want)
		}
	}
}

// parse gives the parser so many bytes at a time, and checks that its deltas add up.
func parse(t *testing.T, f *Format, text string, step int) []prompt.ToolCall {
	parser := f.NewParser(7)
	var sum []prompt.ToolCall
	for at := 0; at < len(text); at += step {
		for _, delta := range parser.Write(text[at:min(at+step, len(text))]) {
			if delta.ID != "" {
				sum = append(sum, prompt.ToolCall{ID: delta.ID, Name: delta.Name})
			}
			sum[delta.Index].Arguments += delta.Arguments
		}
	}
	if calls := parser.Calls(); !reflect.DeepEqual(sum, calls) {
		t.Errorf("%s: the deltas of %q add up to %q, not %q", f.Name, text, sum, calls)
	}
	return sum
}

// FuzzParser takes text as a call's argument, which must come back whole, and as a whole reply, which must do no harm.
func FuzzParser(f *testing.F) {
	for _, seed := range []string{"", `}}"{\`, `[TOOL_CALLS]x[ARGS]{"a": 1}`, `"name": "y", "arguments": {"b": {`, "</tool_call>é"} {
		f.Add(seed, uint8(0))
		f.Add(seed, uint8(200))
	}
	id := regexp.MustCompile(`^[a-zA-Z0-9]{9}$`)
	f.Fuzz(func(t *testing.T, text string, step uint8) {
		arguments, _ := json.Marshal(map[string]any{"name": text, "more": []any{map[string]string{text: "}"}}})
		for _, format := range formats {
			parse(t, format, text, int(step)+1)
			call := strings.NewReplacer("NAME", "a.b-c", "ARGUMENTS", string(arguments), "«", "", "»", "").Replace(format.call)
			calls := parse(t, format, format.before+call+format.between+call+format.after, int(step)+1)
			if len(calls) != 2 || calls[0].ID == calls[1].ID {
				t.Fatalf("%s: got %q", format.Name, calls)
			}
			for _, got := range calls {
				if got.Name != "a.b-c" || got.Arguments != string(arguments) || !id.MatchString(got.ID) {
					t.Errorf("%s: got %q, want the arguments %s", format.Name, got, arguments)
				}
			}
		}
	})
}
