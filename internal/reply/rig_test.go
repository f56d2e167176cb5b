package reply

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"testing"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/internal/testkit/testmodel"
	"bora/internal/toolcall"
	"bora/sampler"
	"bora/tokenizer"
)

const endToken = 2

// languages has the test model's tokens, and some that cross the end of a tag or a value.
// In withMarks the markup is tokens, and in textOnly it has to be spelled.
type languages struct{ withMarks, textOnly *Language }

func loadLanguages(t testing.TB) languages {
	crossing := []string{">\n", ">Hi", ">.", "\"}}", "\n\n", `":"`}
	marks := []string{"<think>", "</think>", "[THINK]", "[/THINK]", "[TOOL_CALLS]", "[ARGS]", "[CALL_ID]", "<tool_call>", "</tool_call>", "<|python_tag|>"}
	return languages{loadLanguage(t, slices.Concat(crossing, marks)), loadLanguage(t, crossing)}
}

func loadLanguage(t testing.TB, added []string) *Language {
	var file map[string]any
	data, err := os.ReadFile(filepath.Join(testmodel.Dir(), "tokenizer.json"))
	if err = errors.Join(err, json.Unmarshal(data, &file)); err != nil {
		t.Fatal(err)
	}
	for i, content := range added {
		// As in the published files, Mistral's markup is flagged special and Qwen's is not.
		token := map[string]any{"id": 1024 + i, "content": content, "special": strings.ContainsAny(content, "[|"), "normalized": false}
		file["added_tokens"] = append(file["added_tokens"].([]any), token)
	}
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	data, err = json.Marshal(file)
	if err = errors.Join(err, os.WriteFile(path, data, 0o600)); err != nil {
		t.Fatal(err)
	}
	loaded, err := tokenizer.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	return NewLanguage(loaded, nil, loaded.Size())
}

// writtenCalls has a call as the templates of each family write it.
var writtenCalls = map[string]string{
	"v3":    `[TOOL_CALLS][{"name": "%[1]s", "arguments": %[2]s, "id": "%[3]s"}]`,
	"v11":   `[TOOL_CALLS]%[1]s[CALL_ID]%[3]s[ARGS]%[2]s`,
	"v13":   `[TOOL_CALLS]%[1]s[ARGS]%[2]s%.0[3]s`,
	"qwen":  "<tool_call>\n" + `{"name": "%[1]s", "arguments": %[2]s}%.0[3]s` + "\n</tool_call>",
	"llama": `{"name": "%[1]s", "parameters": %[2]s}%.0[3]s`,
}

var testTools = []prompt.Tool{
	{Name: "look", Parameters: []byte(`{"type": "object", "properties": {"at": {"type": "string", "maxLength": 12}}, "required": ["at"], "additionalProperties": false}`)},
	{Name: "look_up"},
}

// scene is a request.
type scene struct {
	// params is the inside of a YAML mapping.
	params string
	// family, unless empty, offers testTools in its format.
	family string
	tools  Tools
	// ending is how the prompt ends.
	ending                           string
	inThought, prefilled, raw, plain bool
	options                          Options
}

// stage plays the engine's part for one candidate.
type stage struct {
	t       testing.TB
	rules   *Rules
	request *engine.Request
	guide   engine.Guide
	censor  engine.Censor
	stopper engine.Stopper
	reply   []int32
	mask    []uint32
}

func (all languages) stage(t testing.TB, s scene) *stage {
	t.Helper()
	language := *all.withMarks
	if s.plain {
		language = *all.textOnly
	}
	options := s.options
	options.Raw, options.Input = s.raw, prompt.Input{Text: "Hello" + s.ending, InThought: s.inThought}
	if !s.raw {
		options.Chat = &prompt.Chat{Messages: []prompt.Message{{Content: "Hello"}}, ContinueFinalMessage: s.prefilled}
	}
	if s.family != "" {
		format := toolcall.Recognize(func(calls []prompt.ToolCall) (string, bool) {
			return fmt.Sprintf(writtenCalls[s.family], calls[0].Name, calls[0].Arguments, calls[0].ID), true
		})
		language.format, options.Tools = func() *toolcall.Format { return format }, s.tools
		language.vocabulary, options.Tools.Tools = language.newVocabulary, testTools
	}
	var params settings.Params
	if err := settings.Decode([]byte("{"+s.params+"}"), &params); err != nil {
		t.Fatal(err)
	}
	request := &engine.Request{Prompt: []int32{1, 338}, EndTokens: []int32{endToken}}
	rules, err := Apply(t.Context(), request, &language, params, options)
	if err != nil {
		t.Fatal(err)
	}
	return (&stage{t: t, rules: rules, request: request}).again()
}

// again starts another candidate.
func (s *stage) again() *stage {
	next := &stage{t: s.t, rules: s.rules, request: s.request, mask: make([]uint32, (s.rules.sampled+31)/32)}
	if s.request.NewGuide != nil {
		next.guide = s.request.NewGuide()
	}
	if s.request.NewCensor != nil {
		next.censor = s.request.NewCensor()
	}
	if s.request.NewStopper != nil {
		next.stopper = s.request.NewStopper()
	}
	return next
}

// allowed lists the tokens that may come next.
func (s *stage) allowed() (tokens []int32) {
	verdict, err := engine.Free, error(nil)
	if s.guide != nil {
		if verdict, err = s.guide.Allow(s.reply, s.mask); err != nil {
			s.t.Fatal(err)
		}
	}
	for id := range s.rules.sampled {
		if verdict != engine.Masked || s.mask[id/32]>>(id%32)&1 == 1 {
			tokens = append(tokens, id)
		}
	}
	return tokens
}

// encode takes no space before the text. A ~ parts two tokens.
func (s *stage) encode(text string) (tokens []int32) {
	for piece := range strings.SplitSeq(text, "~") {
		ids, err := s.rules.tokenizer.Encode("<unk>"+piece, false)
		if err != nil {
			s.t.Fatal(err)
		}
		tokens = append(tokens, ids[1:]...)
	}
	return tokens
}

// play says what becomes of a candidate that tries to write text: its parts, or the text up to the
// token that a mask or a ban refuses.
func (s *stage) play(text string) string {
	for _, token := range s.encode(text) {
		allowed := slices.Contains(s.allowed(), token)
		s.reply = append(s.reply, token)
		if !allowed {
			return "masked: " + s.rules.tokenizer.Decode(append([]int32{0}, s.reply...), true)[len("<unk>"):]
		}
		if token == endToken {
			return show(s.content(engine.Stopped))
		}
		if s.censor != nil {
			if back, banned := s.censor(s.reply); banned {
				return "banned: " + s.rules.tokenizer.Decode(s.reply[len(s.reply)-back:], true)
			}
		}
		if s.stopper != nil && s.stopper(token, true) {
			return show(s.content(engine.Stopped))
		}
	}
	return show(s.content(engine.Length))
}

// content checks that a stream of single tokens adds up to the whole.
func (s *stage) content(finish engine.Finish) Content {
	s.t.Helper()
	whole, stream := engine.Piece{Finish: finish}, s.rules.NewWriter()
	var sum Content
	for i, token := range s.reply {
		piece := engine.Piece{Tokens: []device.Sample{{TokenLogprob: sampler.TokenLogprob{Token: token}}}}
		if whole.Tokens = append(whole.Tokens, piece.Tokens...); i == len(s.reply)-1 {
			piece.Finish = finish
		}
		gain := stream.Write(piece)
		sum.Text, sum.Reasoning, sum.Tokens = sum.Text+gain.Text, sum.Reasoning+gain.Reasoning, append(sum.Tokens, gain.Tokens...)
		for _, delta := range gain.ToolCalls {
			if delta.Name != "" {
				sum.ToolCalls = append(sum.ToolCalls, prompt.ToolCall{ID: delta.ID, Name: delta.Name})
			}
			sum.ToolCalls[delta.Index].Arguments += delta.Arguments
		}
	}
	content := s.rules.ContentOf(whole)
	if sum.ReasoningTokens, sum.Broken = content.ReasoningTokens, content.Broken; len(sum.Tokens) == 0 {
		sum.Tokens = content.Tokens[:0]
	}
	if !reflect.DeepEqual(sum, content) || !reflect.DeepEqual(stream.Content(), content) {
		s.t.Errorf("the stream adds up to %+v, but the whole is %+v", sum, content)
	}
	return content
}

// show writes (thought)answer name{arguments}, and ! after a broken candidate.
func show(c Content) string {
	text := c.Text
	if c.Reasoning != "" {
		text = "(" + c.Reasoning + ")" + text
	}
	for _, call := range c.ToolCalls {
		text += " " + call.Name + call.Arguments
	}
	if c.Broken {
		text += "!"
	}
	return text
}

type script struct {
	scene
	// outcomes has what play says of each text.
	outcomes map[string]string
}

func playAll(t *testing.T, scripts []script) {
	all := loadLanguages(t)
	for _, one := range scripts {
		first := all.stage(t, one.scene)
		for text, want := range one.outcomes {
			if got := first.again().play(text); got != want {
				t.Errorf("%+v\n%q: got %q, want %q", one.scene, text, got, want)
			}
		}
	}
}
