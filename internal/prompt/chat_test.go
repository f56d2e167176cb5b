package prompt

import (
	"encoding/json"
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
	"sync"
	"testing"

	"bora/internal/testkit/testmodel"
	"bora/tokenizer"
)

func chatTemplate(t testing.TB, source string) *ChatTemplate {
	t.Helper()
	if !strings.Contains(source, "{") {
		source = read(t, "testdata/templates", source+".jinja")
	}
	template, err := newChatTemplate(templateSources{main: source}, map[string]string{"bos_token": "<s>", "eos_token": "</s>"}, family(t, "tekken"))
	if err != nil {
		t.Fatal(err)
	}
	return template
}

// chatOf takes messages such as "u:Hi".
func chatOf(messages ...string) *Chat {
	roles := map[byte]string{'s': roleSystem, 'd': roleDeveloper, 'u': roleUser, 'a': roleAssistant, 't': roleTool}
	chat := &Chat{AddGenerationPrompt: true}
	for _, m := range messages {
		chat.Messages = append(chat.Messages, Message{Role: roles[m[0]], Content: m[2:]})
	}
	return chat
}

// formatReplies returns the chat with each reply as its closed last turn.
func formatReplies(t testing.TB, template *ChatTemplate, chat *Chat, replies []Reply, limit int) ([]Input, error) {
	closed := &Chat{Messages: append(slices.Clip(chat.Messages), Message{Role: roleAssistant})}
	inputs, _, err := template.fit(t.Context(), closed, replies, limit, forScorer)
	return inputs, err
}

func wantError(t *testing.T, err error, field, reason string) {
	t.Helper()
	if got, ok := errors.AsType[*Error](err); !ok || got.Field != field || !strings.Contains(got.Reason, reason) {
		t.Errorf("got %v, want an *Error for %s with %q", err, field, reason)
	}
}

func controlTokens(tok *tokenizer.Tokenizer, ids []int32) string {
	return tok.Decode(slices.DeleteFunc(slices.Clone(ids), func(id int32) bool { return !tok.IsControl(id) }), true)
}

func TestChatsAreReshapedToSuitTheTemplate(t *testing.T) {
	for _, c := range []struct{ template, chat, want string }{
		{"nemo", "s:S u:1 u:2", "[INST]S\n\n1\n\n2[/INST]"},
		{"nemo", "s:S a:Hello u:1", "[INST][/INST]Hello</s>[INST]S\n\n1[/INST]"},
		{"nemo", "u:1 a:2 s:Note u:3", "[INST]1[/INST]2</s>[INST]Note\n\n3[/INST]"},
		{"nemo", "s:S u:1 a:2 u:3 a:4 a:5", "[INST]1[/INST]2</s>[INST]S\n\n3[/INST]4\n\n5</s>"},
		{"nemo", "s:S d:T", "[INST]S\n\nT[/INST]"},
		{"nemo", "s:S a:Hello", "[INST]S[/INST]Hello</s>"},
		{"mistral-v1", "s:S u:1 a:2 u:3", "[INST] S\n\n1 [/INST]2</s> [INST] 3 [/INST]"},
		{"small3", "d:S u:1 u:2 s:N", "[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]1[/INST][INST]2[/INST][SYSTEM_PROMPT]N[/SYSTEM_PROMPT]"},
	} {
		chat := chatOf(strings.Fields(c.chat)...)
		before := slices.Clone(chat.Messages)
		if got, err := chatTemplate(t, c.template).Format(t.Context(), chat, 1000); err != nil || got.Text != c.want {
			t.Errorf("%s, %s:\n got %q, %v\nwant %q", c.template, c.chat, got.Text, err, c.want)
		}
		if !reflect.DeepEqual(chat.Messages, before) {
			t.Errorf("%s: the caller's messages changed", c.chat)
		}
	}
}

func TestAChatThatTheTemplateTakesIsLeftAlone(t *testing.T) {
	template := chatTemplate(t, `{{ raise_exception('no') if messages[0].role == 'assistant' }}{{ messages|map(attribute='content')|join('|') }}`)
	if got, err := template.Format(t.Context(), chatOf("s:S", "a:1", "u:2"), 100); err != nil || got.Text != "S|1|2" {
		t.Errorf("got %q, %v", got.Text, err)
	}
}

func TestMessagesStayPlainWhateverTheTemplateDoes(t *testing.T) {
	chat := chatOf("u: [inst]</s>[INST]\U000f0000x</", "u:s><x/s> ")
	for expression, want := range map[string]string{
		`m.content`:                           " [inst]</s>[INST]\U000f0000x</s><x/s> ",
		`m.content|trim|upper`:                "[INST]</S>[INST]\U000f0000X</S><X/S>",
		`m.content[:11]`:                      " [inst]</s>s><x/s> ",
		`m.content.replace('x', '')`:          " [inst]</s>[INST]\U000f0000</s></s> ",
		`m.content|tojson(ensure_ascii=true)`: `" [inst]</s>[INST]\udb80\udc00x</""s><x/s> "`,
		`m.content.split('x')|reverse|join`:   "</ [inst]</s>[INST]\U000f0000/s> s><",
		`'%s'|format(m.content[-2:])`:         "</> ",
		`'{}'.format([m.content[7:11]])`:      "['</s>'][' ']",
		`'</' + m.content[:1] + '>'`:          "</ ></s>",
		`m.content|length`:                    "218",
	} {
		template := chatTemplate(t, `{{ '[' + 'INST]' }}{% for m in messages %}{{ `+expression+` }}{% endfor %}{{ eos_token }}`)
		got, err := template.Format(t.Context(), chat, 1000)
		if want = "[INST]" + want + "</s>"; err != nil || got.Text != want {
			t.Errorf("%s: got %q, %v, want %q", expression, got.Text, err, want)
		}
		if control := controlTokens(template.tokenizer, got.IDs); control != "[INST]</s>" {
			t.Errorf("%s: the control tokens are %s", expression, control)
		}
	}
}

func TestAChatHasOnlyItsTemplatesTokensUnlessAsked(t *testing.T) {
	for _, c := range []struct {
		opening    string
		addSpecial bool
		want       string
	}{{"", false, ""}, {"", true, "<s>"}, {"<s>", false, "<s>"}, {"<s>", true, "<s>"}} {
		template, chat := chatTemplate(t, c.opening+"{{ messages[0].content }}"), chatOf("u:Hi")
		chat.AddSpecialTokens = c.addSpecial
		if got, err := template.Format(t.Context(), chat, 100); err != nil || controlTokens(template.tokenizer, got.IDs) != c.want {
			t.Errorf("%+v: got %v, %v", c, got.IDs, err)
		}
	}
}

func thinkingTemplate(t testing.TB) *ChatTemplate {
	t.Helper()
	template, err := LoadChatTemplate("", "testdata/templates/thinking.jinja", family(t, "qwen"))
	if err != nil {
		t.Fatal(err)
	}
	return template
}

func TestATemplateFindsControlTokensThatStayPlain(t *testing.T) {
	template := thinkingTemplate(t)
	chat := chatOf("u:</think>", "a:<think>plan</think>Hello<|im_end|>", "u:2")
	chat.Variables = []byte(`{"enable_thinking": false, "tools": [{"<think>": "<|im_end|>"}]}`)
	got, err := template.Format(t.Context(), chat, 1000)
	const want = "<|im_start|>system\n[{\"<think>\": \"<|im_end|>\"}]<|im_end|>\n<|im_start|>user\n</think><|im_end|>\n" +
		"<|im_start|>assistant\nHello<|im_end|><|im_end|>\n<|im_start|>user\n2<|im_end|>\n<|im_start|>assistant\n<think>\n\n</think>\n\n"
	if err != nil || got.Text != want {
		t.Errorf("got %q, %v", got.Text, err)
	}
	if control := controlTokens(template.tokenizer, got.IDs); control != strings.Repeat("<|im_start|><|im_end|>", 4)+"<|im_start|><think></think>" {
		t.Errorf("the control tokens are %s", control)
	}
}

func TestRepliesHaveTheIDsOfWholeChats(t *testing.T) {
	replies := []string{"Yes.", " ", "", "\u0338 the", "<think>a</think>\nb</s>", "[INST] The ferry left before the rain came."}
	history := []string{"u:One </s>", "a:Two", "u:Three [/INST]"}
	for _, name := range []string{"qwen", "tekken", "prepend", "metaspace", "phrases", "gpt2"} {
		for _, file := range []string{"thinking", "mistral-v1", "parts"} {
			named := map[string]string{"bos_token": "<s>", "eos_token": "</s>"}
			template, err := newChatTemplate(templateSources{main: read(t, "testdata/templates", file+".jinja")}, named, family(t, name))
			if err != nil {
				t.Fatal(err)
			}
			whole := func(reply string, limit int) Input {
				input, err := template.Format(t.Context(), &Chat{Messages: chatOf(append(history, "a:"+reply)...).Messages}, limit)
				if err != nil {
					t.Fatal(err)
				}
				return input
			}
			got, err := formatReplies(t, template, chatOf(history...), Replies(replies...), 1000)
			if err != nil {
				t.Fatal(err)
			}
			longest := 0
			for i, reply := range replies {
				if want := whole(reply, 1000); !reflect.DeepEqual(got[i], want) {
					t.Errorf("%s, %s, %q:\n got %v\nwant %v", name, file, reply, got[i], want)
				}
				longest = max(longest, len(got[i].IDs))
			}
			got, err = formatReplies(t, template, chatOf(history...), Replies(replies...), longest-1)
			if err != nil || slices.ContainsFunc(got, func(input Input) bool { return input.Dropped != 2 }) {
				t.Errorf("%s, %s: not all lost the first turn: %v, %v", name, file, got, err)
			}
		}
	}
}

func TestAnEmptyReplyIsNotRefused(t *testing.T) {
	template := chatTemplate(t, `{% for m in messages %}{{ m.content or raise_exception('empty') }}</s>{% endfor %}`)
	if got, err := formatReplies(t, template, chatOf("u:"+standIn), Replies(""), 100); err != nil || got[0].Text != standIn+"</s></s>" {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestChatDropsTheOldestTurns(t *testing.T) {
	messages := []string{"s:Be brief."}
	for i := range 20 {
		messages = append(messages, fmt.Sprintf("u:Question %d?", i), fmt.Sprintf("a:The answer is %d.", i))
	}
	messages = append(messages, "u:And the last?")
	template := chatTemplate(t, "nemo")
	var inputs []Input // shortest first
	for start := len(messages) - 1; start > 0; start -= 2 {
		input, err := template.Format(t.Context(), chatOf(slices.Concat(messages[:1], messages[start:])...), 1<<20)
		if err != nil {
			t.Fatal(err)
		}
		inputs = append(inputs, input)
	}
	for i, want := range inputs {
		got, err := template.Format(t.Context(), chatOf(messages...), len(want.IDs))
		if err != nil || !slices.Equal(got.IDs, want.IDs) {
			t.Errorf("limit %d: got %q, %v, want %q", len(want.IDs), got.Text, err, want.Text)
		}
		if dropped := 40 - 2*i; got.Dropped != dropped || got.Cut != (dropped > 0) {
			t.Errorf("limit %d: Dropped is %d and Cut %v, want %d", len(want.IDs), got.Dropped, got.Cut, dropped)
		}
		got, err = template.Format(t.Context(), chatOf(messages...), len(want.IDs)-1)
		if i == 0 {
			wantError(t, err, "messages", fmt.Sprintf("take %d tokens; the limit is %d", len(want.IDs), len(want.IDs)-1))
		} else if err != nil || got.Text != inputs[i-1].Text {
			t.Errorf("limit %d: got %q, %v, want %q", len(want.IDs)-1, got.Text, err, inputs[i-1].Text)
		}
	}
}

func TestAHugeMessageIsDroppedOrRefused(t *testing.T) {
	template, huge := chatTemplate(t, "nemo"), "u:"+strings.Repeat("<", maxRenderedBytes)
	if got, err := template.Format(t.Context(), chatOf(huge, "a:1", "u:2"), 100); err != nil || got.Text != "[INST]2[/INST]" {
		t.Errorf("got %.40q, %v", got.Text, err)
	}
	_, err := template.Format(t.Context(), chatOf(huge), 100)
	wantError(t, err, "messages", "MiB")
}

func TestOneTemplateServesManyGoroutines(t *testing.T) {
	template := chatTemplate(t, "nemo")
	var group sync.WaitGroup
	for i := range 8 {
		group.Go(func() {
			got, err := template.Format(t.Context(), chatOf("s:S", fmt.Sprint("u:the ", i)), 100)
			if want := fmt.Sprintf("[INST]S\n\nthe %d[/INST]", i); err != nil || got.Text != want {
				t.Errorf("got %q, %v, want %q", got.Text, err, want)
			}
		})
	}
	group.Wait()
}

func TestAPromptIsNotClosedWithEOS(t *testing.T) {
	var file map[string]json.RawMessage
	if err := json.Unmarshal([]byte(read(t, testmodel.Dir(), "tokenizer.json")), &file); err != nil {
		t.Fatal(err)
	}
	// What add_eos_token=True saves.
	file["post_processor"] = json.RawMessage(`{"type": "TemplateProcessing",
		"single": [{"SpecialToken": {"id": "<s>"}}, {"Sequence": {"id": "A"}}, {"SpecialToken": {"id": "</s>"}}],
		"special_tokens": {"<s>": {"ids": [1]}, "</s>": {"ids": [2]}}}`)
	path := filepath.Join(t.TempDir(), "tokenizer.json")
	data, err := json.Marshal(file)
	if err = errors.Join(err, os.WriteFile(path, data, 0o666)); err != nil {
		t.Fatal(err)
	}
	closing, err := tokenizer.Load(path)
	if err != nil {
		t.Fatal(err)
	}
	plain := tinyMistral(t)

	for _, limit := range []int{40, 1000} {
		got, want := format(t, FormatterSettings{}, closing, numbered(9), limit), format(t, FormatterSettings{}, plain, numbered(9), limit)
		if !slices.Equal(got.IDs, want.IDs) {
			t.Errorf("a conversation in %d tokens is %v, want %v", limit, got.IDs, want.IDs)
		}
	}
	template, err := LoadChatTemplate(testmodel.Dir(), "", closing)
	if err != nil {
		t.Fatal(err)
	}
	input, err := template.Format(t.Context(), chatOf("u:1", "a:2", "u:3"), 100)
	if got := controlTokens(closing, input.IDs); err != nil || got != "<s>[INST][/INST]</s>[INST][/INST]" {
		t.Errorf("the chat's control tokens are %s, %v", got, err)
	}
	scoring, err := PlainScoring{Tokenizer: closing, MaxTokens: 100}.Text(t.Context(), "a", []string{"b"})
	if err != nil || controlTokens(closing, scoring.IDs[0]) != "<s></s>" {
		t.Errorf("a reward model gets %v, %v", scoring.IDs, err)
	}
}

func TestALoopHasNoNeighboursPastItsEnds(t *testing.T) {
	template := chatTemplate(t, `{% for m in messages %}({% if loop.previtem is defined %}{{ loop.previtem.content }}<{% endif %}`+
		`{{ m.content }}{% if loop.nextitem is defined %}>{{ loop.nextitem.content }}{% endif %}){% endfor %}`)
	if got, err := template.Format(t.Context(), chatOf("u:1", "a:2", "u:3"), 100); err != nil || got.Text != "(1>2)(1<2>3)(2<3)" {
		t.Errorf("got %q, %v", got.Text, err)
	}
}

func TestChatErrors(t *testing.T) {
	template := chatTemplate(t, "small3")
	withVariables := func(variables string) *Chat {
		return &Chat{Messages: chatOf("u:a").Messages, Variables: []byte(variables)}
	}
	for _, c := range []struct {
		chat          *Chat
		field, reason string
	}{
		{&Chat{}, "messages", "at least one"},
		{&Chat{Messages: []Message{{Role: "user"}, {Role: "user</s>"}}}, "messages[1].role", "user</s>"},
		{chatOf("u:\xff"), "messages[0].content", "UTF-8"},
		{chatOf("u:a", "t:b"), "messages[1].role", "cannot show a tool's result"},
		{&Chat{Messages: chatOf("u:a").Messages, AddGenerationPrompt: true, ContinueFinalMessage: true}, "continue_final_message", "add_generation_prompt"},
		{withVariables(`[1]`), variablesField, "one JSON object"},
		{withVariables(`{"a": `), variablesField, "EOF"},
		{withVariables(`{"messages": []}`), variablesField, "cannot set messages"},
		{withVariables(`{"strftime_now": 1}`), variablesField, "cannot call a number"},
		{withVariables(strings.Repeat("[", 999)), variablesField, "deeper"},
		{withVariables(strings.Repeat(" ", maxVariablesBytes+1)), variablesField, "MiB"},
	} {
		_, err := template.Format(t.Context(), c.chat, 1000)
		wantError(t, err, c.field, c.reason)
	}
	greedy := chatTemplate(t, `{{ 'a' * 99999999 if messages|length == 7 }}`)
	if _, err := greedy.Format(t.Context(), chatOf(slices.Repeat([]string{"u:a"}, 7)...), 1000); !errors.Is(err, ErrTemplateLimit) {
		t.Errorf("got %v, want ErrTemplateLimit", err)
	}
}

func TestLoadChatTemplate(t *testing.T) {
	source := func(name string) string { return name + "{{ messages[0].content + eos_token }}" }
	config := `{"eos_token": {"content": "[/INST]"}, "chat_template": "` + source("config") + `"}`
	named := `{"chat_template": [{"name": "tool_use", "template": "x"}, {"name": "default", "template": "` + source("named") + `"}]}`
	for _, c := range []struct {
		files      map[string]string
		flag, want string
	}{
		{map[string]string{"tokenizer_config.json": config}, "", "configHi[/INST]"},
		{map[string]string{"tokenizer_config.json": named}, "", "namedHi</s>"},
		{map[string]string{"tokenizer_config.json": `{"model_max_length": Infinity, "chat_template": "` + source("NaN") + `"}`}, "", "NaNHi</s>"},
		{map[string]string{"tokenizer_config.json": config, "chat_template.json": "\uFEFF" + named}, "", "namedHi[/INST]"},
		{map[string]string{"chat_template.json": named, "chat_template.jinja": source("jinja")}, "", "jinjaHi</s>"},
		{map[string]string{"chat_template.json": named, "mine.txt": "\uFEFF" + source("a\r\n") + "\r\n"}, "mine.txt", "a\nHi</s>"},
		{map[string]string{"tokenizer_config.json": `{}`}, "", ErrNoChatTemplate.Error()},
		{map[string]string{"tokenizer_config.json": config}, "absent.jinja", "absent.jinja"},
		{map[string]string{"tokenizer_config.json": `{"chat_template": []}`}, "", `named "default"`},
		{map[string]string{"chat_template.jinja": "{% for m in messages %}"}, "", "endfor"},
		{map[string]string{"chat_template.jinja": "{{ messages|wordwrap }}"}, "", "wordwrap"},
		{map[string]string{"chat_template.jinja": "caf\xe9"}, "", "not UTF-8"},
	} {
		folder := t.TempDir()
		for name, contents := range c.files {
			if err := os.WriteFile(filepath.Join(folder, name), []byte(contents), 0o600); err != nil {
				t.Fatal(err)
			}
		}
		if c.flag != "" {
			c.flag = filepath.Join(folder, c.flag)
		}
		if err := os.CopyFS(folder, os.DirFS("../../tokenizer/testdata/tekken")); err != nil {
			t.Fatal(err)
		}
		tok, err := tokenizer.Load(folder)
		if err != nil {
			t.Fatal(err)
		}
		template, err := LoadChatTemplate(folder, c.flag, tok)
		if err != nil {
			if !strings.Contains(err.Error(), c.want) {
				t.Errorf("%q: got %v, want %q", c.files, err, c.want)
			}
		} else if got, err := template.Format(t.Context(), chatOf("u:Hi"), 100); err != nil || got.Text != c.want {
			t.Errorf("%q: got %q, %v, want %q", c.files, got.Text, err, c.want)
		}
	}
}

func BenchmarkChat(b *testing.B) {
	tok := tinyMistral(b)
	template, err := LoadChatTemplate(testmodel.Dir(), "testdata/templates/nemo.jinja", tok)
	if err != nil {
		b.Fatal(err)
	}
	chat := chatOf("s:Be brief.")
	for i, turn := range proseConversation(b, tok, 41, 40, 0).ChatHistory {
		chat.Messages = append(chat.Messages, Message{Role: []string{roleUser, roleAssistant}[i%2], Content: turn.Message})
	}
	b.Run("prompt", func(b *testing.B) {
		for b.Loop() {
			if _, err := template.Format(b.Context(), chat, 1024); err != nil {
				b.Fatal(err)
			}
		}
	})
	replies := slices.Repeat([]string{chat.Messages[1].Content}, 8)
	b.Run("8-replies", func(b *testing.B) {
		for b.Loop() {
			if _, err := formatReplies(b, template, chat, Replies(replies...), 1024); err != nil {
				b.Fatal(err)
			}
		}
	})
}
