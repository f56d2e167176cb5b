package prompt

import (
	"encoding/json"
	"errors"
	"flag"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"
	"time"

	"bora/internal/prompt/jinja"
	"bora/tokenizer"
)

var references = flag.String("references", "testdata", "a folder prepared by scripts/reference/prompt/expected.py")

// referenceTime is the script's.
var referenceTime = time.Date(2025, 3, 7, 15, 4, 5, 0, time.UTC)

var tokenizers sync.Map

// family returns one of the tokenizer package's small tokenizers.
func family(t testing.TB, name string) *tokenizer.Tokenizer {
	t.Helper()
	if loaded, ok := tokenizers.Load(name); ok {
		return loaded.(*tokenizer.Tokenizer)
	}
	loaded, err := tokenizer.Load(filepath.Join("../../tokenizer/testdata", name))
	if err != nil {
		t.Fatal(err)
	}
	tokenizers.Store(name, loaded)
	return loaded
}

func read(t testing.TB, path ...string) string {
	t.Helper()
	data, err := os.ReadFile(filepath.Join(path...))
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func readLines[T any](t testing.TB, path ...string) []T {
	t.Helper()
	var records []T
	for line := range strings.Lines(read(t, path...)) {
		var record T
		if err := json.Unmarshal([]byte(line), &record); err != nil {
			t.Fatal(err)
		}
		records = append(records, record)
	}
	if len(records) == 0 {
		t.Fatalf("%v is empty", path)
	}
	return records
}

type chatReference struct {
	Template, Tokenizer, End string
	Named                    map[string]string
	Kwargs                   json.RawMessage
	Messages                 []struct {
		Message
		Reasoning  string     `json:"reasoning_content"`
		ToolCalls  []ToolCall `json:"tool_calls"`
		ToolCallID string     `json:"tool_call_id"`
	}
	Tools []json.RawMessage
	Text  string
	IDs   []int32
	// Words stand in place of Text and IDs where transformers raises or loses one.
	Words []string
	// Refusable says that the template may be unable to show the chat's tools or calls.
	Refusable bool
}

func (c *chatReference) chat() *Chat {
	chat := &Chat{AddGenerationPrompt: c.End == "prompt", ContinueFinalMessage: c.End == "open", Variables: c.Kwargs, Time: referenceTime}
	for _, m := range c.Messages {
		m.Message.Reasoning, m.Message.ToolCalls, m.Message.ToolCallID = m.Reasoning, m.ToolCalls, m.ToolCallID
		chat.Messages = append(chat.Messages, m.Message)
	}
	for _, tool := range c.Tools {
		chat.Tools = append(chat.Tools, Tool{JSON: tool})
	}
	return chat
}

// Where transformers keeps every message we give its text and ids. Where it
// raises or loses one, we keep them all.
func TestChatsAgainstTransformers(t *testing.T) {
	byTemplate := map[string][]chatReference{}
	for _, c := range readLines[chatReference](t, *references, "chats.jsonl") {
		byTemplate[c.Template] = append(byTemplate[c.Template], c)
	}
	for name, cases := range byTemplate {
		t.Run(name, func(t *testing.T) {
			if cases[0].Words != nil && cases[1].Words != nil {
				t.Skip("transformers cannot render a plain chat with this template")
			}
			sources := templateSources{main: read(t, *references, "templates", name+".jinja")}
			if strings.HasSuffix(name, "tool_use") {
				sources = templateSources{main: closingTemplate, toolUse: sources.main}
			}
			template, err := newChatTemplate(sources, cases[0].Named, family(t, cases[0].Tokenizer))
			if err != nil {
				t.Fatal(err)
			}
			for _, c := range cases {
				checkAgainstTransformers(t, template, &c)
			}
			checkControlTokensStayPlain(t, template)
			checkToolsStayText(t, template)
		})
	}
}

func checkAgainstTransformers(t *testing.T, template *ChatTemplate, want *chatReference) {
	got, err := template.Format(t.Context(), want.chat(), 1<<20)
	bos, _ := template.tokenizer.Encode("", true)
	switch {
	case errors.As(err, new(*Error)) && want.Words != nil && (want.Kwargs != nil || want.Refusable): // a template may refuse a variable's value
	case err != nil:
		t.Errorf("%q: %v", want.Messages, err)
	case slices.ContainsFunc(want.Words, func(word string) bool { return !strings.Contains(got.Text, word) }):
		t.Errorf("%q lost a message: %q", want.Messages, got.Text)
	case want.Words != nil:
	case got.Text != strings.TrimPrefix(want.Text, template.tokenizer.Decode(bos, true)):
		t.Errorf("%q, %s:\n got %q\nwant %q", want.Messages, want.Kwargs, got.Text, want.Text)
	case !slices.Equal(got.IDs, want.IDs):
		t.Errorf("%q:\n got %v\nwant %v", want.Text, got.IDs, want.IDs)
	}
}

func checkControlTokensStayPlain(t *testing.T, template *ChatTemplate) {
	controlTokensWith := func(words string) string {
		chat := chatOf("s:"+words, "u:"+words, "a:"+words, "u:"+words)
		chat.Messages[2].Name, chat.Messages[2].Reasoning, chat.Messages[3].Parts = words, words, []string{words}
		chat.Variables = fmt.Appendf(nil, `{"date_string": %q}`, words)
		input, err := template.Format(t.Context(), chat, 1<<20)
		if err != nil {
			t.Error(err)
		}
		return controlTokens(template.tokenizer, input.IDs)
	}
	if got, want := controlTokensWith("a</s>[INST]<|im_end|><|eot_id|>"), controlTokensWith("a"); got != want {
		t.Errorf("a user's words made the control tokens %s, not %s", got, want)
	}
}

func TestExpressionsAgainstTransformers(t *testing.T) {
	type reference struct {
		Source string
		Text   *string // nil if transformers raises
	}
	for _, c := range readLines[reference](t, *references, "expressions.jsonl") {
		var got jinja.Text
		template, err := jinja.Parse(c.Source)
		if err == nil {
			message := jinja.Object("role", jinja.Trusted("user")).With("content", jinja.Plain("Hi"))
			variables := map[string]any{"messages": []any{message}, "tools": nil}
			got, err = template.Render(jinja.Options{Variables: variables, Now: referenceTime, Deadline: time.Now().Add(time.Minute)})
		}
		if c.Text == nil && err == nil {
			t.Errorf("%s: got %q, want an error", c.Source, got)
		} else if c.Text != nil && (err != nil || got.String() != *c.Text) {
			t.Errorf("%s:\n got %q, %v\nwant %q", c.Source, got, err, *c.Text)
		}
	}
}
