package reply

import (
	"encoding/json"
	"math/rand/v2"
	"regexp"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/santhosh-tekuri/jsonschema/v6"

	"bora/internal/engine"
	"bora/internal/toolcall"
)

type outcomes = map[string]string

const moodSchema = `structured_outputs: {json: {type: object, properties: {mood: {enum: [calm, cross]}}, required: [mood], additionalProperties: false}}`

func TestThoughts(t *testing.T) {
	either := outcomes{
		"[THINK]I must hide the twist.[/THINK]Hello!</s>": "(I must hide the twist.)Hello!",
		"<think>\nplan\n</think>\n\nHi</s>":               "(\nplan\n)Hi",
		"\n<think>a</think>Hi there</s>":                  "(a)Hi there",
		"<think>a</think></s>":                            "(a)",
		"<think>cut after it</think>\n\n":                 "(cut after it)!",
		"<think>a</think>cut in the answer":               "(a)cut in the answer",
		"<think>never closed</s>":                         "(never closed)!",
		"<think>cut at </thi":                             "(cut at </thi)!",
		"<think>a[INST]b</think>c</s>":                    "(ab)c",
		" Hi <think>a</think></s>":                        " Hi <think>a</think>",
		" <thin</s>":                                      " <thin",
		"<reasoning>a</reasoning>b</s>":                   "<reasoning>a</reasoning>b",
		"<think>é</think>😀</s>":                           "(é)😀",
	}
	stops := outcomes{
		"<think>\na\nb\n</think>\n\nHi\nthere": "(\na\nb\n)Hi",
		"\n<think>a</think>b\nc":               "(a)b",
		"\nHi":                                 "",
	}
	bans := outcomes{
		"<think>the twist</think>A turn</s>": "(the twist)A turn",
		"<think>a</think>A twist":            "banned: twist",
		"<think>a tw</think>ist</s>":         "(a tw)ist",
		"<think>a</think>\n\nb</s>":          "(a)b",
		"a\n\n":                              "banned: \n\n",
	}
	var scripts []script
	for _, plain := range []bool{false, true} {
		scripts = append(scripts,
			script{scene{plain: plain}, either},
			script{scene{plain: plain, params: `stopping_words: ["\n"]`}, stops},
			script{scene{plain: plain, params: `banned_strings: [twist, "\n\n"]`}, bans},
			script{scene{plain: plain, ending: "<think>\n", inThought: true}, outcomes{"a\n</think>\n\nb</s>": "(a\n)b", "a[/THINK]b": "(a[/THINK]b)!"}},
			script{scene{plain: plain, ending: "<think>\n\n</think>\n\n"}, outcomes{"Hi</s>": "Hi", "<think>a</think>b</s>": "(a)b"}},
			script{scene{plain: plain, prefilled: true}, outcomes{" <think>a</s>": " <think>a"}},
			script{scene{plain: plain, raw: true}, outcomes{"[THINK]a[/THINK]b[INST]</s>": "[THINK]a[/THINK]b"}},
		)
	}
	playAll(t, append(scripts,
		script{scene{}, outcomes{"<think>say </~think> so</think>a</s>": "(say </think> so)a", "<~think>a</s>": "<think>a"}},
		script{scene{params: `bad_words: ["<think>"]`}, outcomes{"<think>": "banned: <think>"}},
	))
}

func TestABudgetClosesAThought(t *testing.T) {
	playAll(t, []script{
		{scene{params: "thinking_token_budget: 2"}, outcomes{
			"<think>a~b~c":                   "masked: <think>abc",
			"<think>a~b</s>":                 "masked: <think>ab</s>",
			"<think>a~b</think>c~d~e</s>":    "(ab)cde",
			"<think>a</think>b</s>":          "(a)b",
			"<think>a~b</think><think>c":     "masked: <think>ab</think><think>c",
			"an answer with no thought</s>":  "an answer with no thought",
			"[THINK]a~b[/THINK] the end</s>": "(ab)the end",
		}},
		{scene{params: "thinking_token_budget: 0", ending: "<think>", inThought: true}, outcomes{"a": "masked: a", "</think>a</s>": "a"}},
	})
	s := loadLanguages(t).stage(t, scene{params: "thinking_token_budget: 1", plain: true})
	s.play("<think>a")
	for allowed := s.allowed(); len(allowed) == 1 && len(s.reply) < 30; allowed = s.allowed() {
		s.reply = append(s.reply, allowed[0])
	}
	if got := s.play("b</s>"); got != "(a)b" {
		t.Errorf("a tag that is text: got %q", got)
	}
}

func TestHiddenReasoningLeavesNoToken(t *testing.T) {
	s := loadLanguages(t).stage(t, scene{options: Options{HideReasoning: true}})
	s.play("<think>a~b</think>c</s>")
	if c := s.content(engine.Stopped); c.ReasoningTokens != 4 || len(c.Tokens) != 2 || c.Tokens[0].Token != s.reply[4] {
		t.Errorf("got %+v", c)
	}
}

func TestConstrainedAnswers(t *testing.T) {
	playAll(t, []script{
		{scene{params: moodSchema + `, stopping_words: ["\n", calm]`}, outcomes{
			" {\n\"mood\": \"calm\"}</s>":                 "{\n\"mood\": \"calm\"}",
			`<think>a}</think>` + "\n\n" + `{"mood":"cro`: `(a}){"mood":"cro!`,
			`<think>a</s>`:                        "masked: <think>a</s>",
			`<think>a</think><think>`:             "masked: <think>a</think><think>",
			`{"mood":"calm"</s>`:                  `masked: {"mood":"calm"</s>`,
			`{"mood":"calm"} `:                    `masked: {"mood":"calm"} `,
			"\n~\n~\n~\n~\n":                      "masked: \n\n\n\n\n",
			`{"mood":"[INST]`:                     `masked: {"mood":"[INST]`,
			`[THINK][/THINK]{"mood":"cross"}</s>`: `{"mood":"cross"}`,
		}},
		{scene{params: moodSchema, ending: "</think>\n\n"}, outcomes{"<think>": "masked: <think>"}},
		{scene{params: moodSchema, plain: true, ending: "<think>", inThought: true}, outcomes{
			`a</think>Hi{"mood":"calm"}</s>`:      `(a){"mood":"calm"}`,
			"a</think>\n" + `{"mood":"calm"}</s>`: `(a){"mood":"calm"}`,
		}},
		{scene{params: `structured_outputs: {choice: ["the end", "no"]}`}, outcomes{" the end</s>": "the end", "no</s>": "no", "the</s>": "masked: the</s>"}},
		{scene{params: `structured_outputs: {choice: [" the", "no"]}`}, outcomes{" the</s>": " the", " no": "masked:  no"}},
		{scene{params: `structured_outputs: {regex: "[a-z]+"}`, raw: true}, outcomes{"the</s>": "the", " the": "masked:  the"}},
		// A stopping word ends the answer only where the text before it matches.
		{scene{params: `structured_outputs: {regex: "(\\w+,){2}[a-z,]*"}, stopping_words: [",c", ",,"]`}, outcomes{
			"a,c,d,ce": "a,c,d",
			"a,b,,,d":  "a,b,",
		}},
		{scene{params: `structured_outputs: {regex: "(a,)+"}, stopping_words: [","]`, options: Options{KeepStopText: true}}, outcomes{"a,a,": "a,"}},
		{scene{params: `structured_outputs: {regex: "[a-z ]+"}, banned_strings: [twist]`}, outcomes{"<think>twist</think>a twist": "banned: twist"}},
	})
}

func TestAGuideFollowsARewindingOfAnyLength(t *testing.T) {
	first := loadLanguages(t).stage(t, scene{params: `structured_outputs: {regex: "(abcdefg|hijkl)*"}`})
	random, rewound := rand.New(rand.NewPCG(1, 2)), first.again()
	for range 600 {
		direct := first.again()
		direct.reply = rewound.reply
		got, want := rewound.allowed(), direct.allowed()
		if !slices.Equal(got, want) {
			t.Fatalf("after %v, got %v, want %v", rewound.reply, got, want)
		}
		// The highest ids are markup, and the lowest is the end.
		letters := slices.DeleteFunc(got, func(id int32) bool { return id == endToken || id >= 1024 })
		if rewound.reply = append(rewound.reply, letters[random.IntN(len(letters))]); random.IntN(30) == 0 {
			rewound.reply = rewound.reply[:max(len(rewound.reply)-1-random.IntN(3*savedEvery), 0)]
		}
	}
}

func TestCalls(t *testing.T) {
	const two = ` look{"at": "a \"}"} look_up{}`
	qwen := func(call string) string { return "<tool_call>\n{\"name\": " + call + "}\n</tool_call>" }
	look, lookUp := qwen(`"look", "arguments": {"at": "a \"}"}`), qwen(`"look_up", "arguments": {}`)
	var scripts []script
	for _, plain := range []bool{false, true} {
		scripts = append(scripts,
			script{scene{plain: plain, family: "qwen", params: `stopping_words: ["\n"], banned_strings: [look]`}, outcomes{
				look + "\n" + lookUp + "</s>":                    two,
				"Wait.\n" + lookUp + "</s>":                      "Wait. look_up{}",
				"<think>a</think>\n\n" + lookUp + "</s>":         "(a) look_up{}",
				"<think>" + lookUp + "</think>No</s>":            "(" + lookUp + ")No",
				"No.\nMore":                                      "No.",
				"I look":                                         "banned: look",
				"<tool_call>\n{\"name\": \"z":                    "masked: <tool_call>\n{\"name\": \"z",
				lookUp + "a":                                     "masked: " + lookUp + "a",
				`<tool_call>{"name":"look","arguments":{"at":"b`: ` look{"at":"b!`,
				`<tool_call>{"name":"look","arguments":{}`:       `masked: <tool_call>{"name":"look","arguments":{}`,
				`<tool_call>{"name":"lo`:                         "!",
			}},
			script{scene{plain: plain, family: "v3"}, outcomes{
				`[TOOL_CALLS] [{"name": "look", "arguments": {"at": "a \"}"}, "id": "abcdefghi"}, {"name": "look_up", "arguments": {}}]</s>`: two,
				`[TOOL_CALLS][{"name": "look_up", "arguments": {}}</s>`:                                                                      `masked: [TOOL_CALLS][{"name": "look_up", "arguments": {}}</s>`,
			}},
			script{scene{plain: plain, family: "v11"}, outcomes{`[TOOL_CALLS]look[CALL_ID]abcdefghi[ARGS]{"at": "a \"}"}[TOOL_CALLS]look_up[ARGS]{}</s>`: two}},
			script{scene{plain: plain, family: "v13"}, outcomes{`So.[TOOL_CALLS]look[ARGS]{"at": "a \"}"}[TOOL_CALLS]look_up[ARGS]{}</s>`: "So." + two, "a \n</s>": "a \n"}},
			script{scene{plain: plain, family: "llama"}, outcomes{
				`{"name": "look_up", "parameters": {}}</s>`:                     " look_up{}",
				`<|python_tag|>{"name":"look_up","parameters":{}}</s>`:          " look_up{}",
				`{"type": "function", "name": "look_up", "parameters": {}}</s>`: " look_up{}",
				`{"name": "look_up", "parameters": {}}{`:                        `masked: {"name": "look_up", "parameters": {}}{`,
				`{"names": []}</s>`:                                             `{"names": []}`,
				`Try {"name": "z"}</s>`:                                         `Try {"name": "z"}`,
			}},
			// With a schema too, the reply is a value or calls, even where both begin alike.
			script{scene{plain: plain, family: "llama", params: `structured_outputs: {json: {properties: {name: {type: string}}, type: object, additionalProperties: false}}`}, outcomes{
				`{"name": "look"}</s>`:                      `{"name": "look"}`,
				`{"name": "look_up", "parameters": {}}</s>`: " look_up{}",
				"a": "masked: a",
			}},
			script{scene{plain: plain, family: "qwen", tools: Tools{Required: true}}, outcomes{"a": "masked: a", "</s>": "masked: </s>", look + lookUp + "</s>": two}},
			script{scene{plain: plain, family: "qwen", tools: Tools{Offer: toolcall.Offer{Single: true}}}, outcomes{lookUp + "~\n": "masked: " + lookUp + "\n"}},
			script{scene{plain: plain, family: "v13", tools: Tools{Required: true, Offer: toolcall.Offer{Only: "look"}}}, outcomes{"[TOOL_CALLS]look_": "masked: [TOOL_CALLS]look_"}},
		)
	}
	playAll(t, append(scripts,
		script{scene{family: "v13", tools: Tools{Forbidden: true}}, outcomes{"a[TOOL_CALLS]": "masked: a[TOOL_CALLS]", "a</s>": "a"}},
		script{scene{family: "v13"}, outcomes{"[TOOL~_CALLS]z</s>": "[TOOL_CALLS]z"}},
		script{scene{family: "qwen", plain: true}, outcomes{"Write <tool_call>.</s>": "Write <tool_call>.", "a <tool</s>": "a <tool"}},
	))
}

// walk writes whatever the masks allow, favouring markup and what ends a value, so that it gets everywhere.
func (s *stage) walk(random *rand.Rand) engine.Finish {
	favoured := s.encode(`</s>"~}~]<think></think>[TOOL_CALLS]<tool_call><|python_tag|>` + "\"}}>\n")
	for len(s.reply) < 300 {
		allowed := s.allowed()
		if len(allowed) == 0 {
			s.t.Fatalf("no token may follow %q", s.rules.tokenizer.Decode(s.reply, true))
		}
		token := allowed[random.IntN(len(allowed))]
		if wanted := favoured[random.IntN(len(favoured))]; slices.Contains(allowed, wanted) {
			token = wanted
		}
		if s.reply = append(s.reply, token); token == endToken || s.stopper != nil && s.stopper(token, true) {
			return engine.Stopped
		}
	}
	return engine.Length
}

func validates(t testing.TB, schema, text string) bool {
	document, err := jsonschema.UnmarshalJSON(strings.NewReader(schema))
	compiler := jsonschema.NewCompiler()
	if err != nil || compiler.AddResource("schema.json", document) != nil {
		t.Fatal(schema, err)
	}
	value, err := jsonschema.UnmarshalJSON(strings.NewReader(text))
	return err == nil && compiler.MustCompile("schema.json").Validate(value) == nil
}

// FuzzReplies holds whatever the masks let a model write to the promises of a finished reply.
func FuzzReplies(f *testing.F) {
	const schema, pattern = `{"type": "array", "items": {"type": "string"}, "minItems": 1}`, `[a-z ]{3,9}\.[a-z .]*`
	quoted, _ := json.Marshal(schema)
	constraints := []string{"seed: 1", "structured_outputs: {json: " + string(quoted) + "}", "structured_outputs: {regex: '" + pattern + "'}"}
	families := []string{"", "v3", "v11", "v13", "qwen", "llama"}
	for seed := range uint64(200) {
		f.Add(seed)
	}
	all := loadLanguages(f)
	f.Fuzz(func(t *testing.T, seed uint64) {
		random := rand.New(rand.NewPCG(seed, 0))
		constraint, family := random.IntN(len(constraints)), families[random.IntN(len(families))]
		one := scene{params: constraints[constraint] + ", stopping_words: [' ', e]", family: family, plain: random.IntN(2) == 0}
		if one.tools.Required = family != "" && random.IntN(2) == 0; random.IntN(3) == 0 {
			one.params, one.ending, one.inThought = one.params+", thinking_token_budget: 5", "<think>", true
		}
		s := all.stage(t, one)
		finish := s.walk(random)
		c := s.content(finish)
		sound := utf8.ValidString(c.Text) && utf8.ValidString(c.Reasoning)
		switch {
		case finish != engine.Stopped:
		case len(c.ToolCalls) > 0:
			for _, call := range c.ToolCalls {
				parameters := map[string]string{"look": string(testTools[0].Parameters), "look_up": `{"const": {}}`}[call.Name]
				sound = sound && validates(t, parameters, call.Arguments)
			}
		case one.tools.Required:
			sound = false
		case constraint == 1:
			sound = sound && validates(t, schema, c.Text)
		case constraint == 2:
			sound = sound && regexp.MustCompile("^"+pattern+"$").MatchString(c.Text)
		}
		if !sound {
			t.Errorf("%+v: %q became %q", one, s.rules.tokenizer.Decode(s.reply, true), show(c))
		}
	})
}
