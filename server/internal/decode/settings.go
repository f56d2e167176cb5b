package decode

import (
	"encoding/json"
	"reflect"
	"slices"
	"strings"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	"bora/server/internal/fault"
)

func namesOf(setting settings.Setting) []string {
	return slices.Concat([]string{setting.Name}, setting.Aliases)
}

// clearName is the field that turns off the server's list.
func clearName(setting settings.Setting) string { return "clear_" + setting.Name }

// GenerationParams takes each setting under its name and its aliases, which must agree, and
// each list's clear_ field. The spelling is the one that the client chose.
func GenerationParams(o *Object) (params settings.Params, spelling fault.Spelling) {
	spelling = fault.Spelling{}
	for _, setting := range settings.Table {
		if field, ok := setting.Field(&params).(**settings.Structured); ok {
			*field = constraint(o, spelling)
			continue
		}
		if setting.IsList() && Or(o.Take(clearName(setting)).Bool(), false) {
			setting.Clear(&params)
		}
		for _, name := range namesOf(setting) {
			value := o.Take(name)
			if !value.IsSet() {
				continue
			}
			if first, given := spelling[setting.Name]; given {
				var again settings.Params
				if readSetting(setting, value, &again); !reflect.DeepEqual(setting.Field(&again), setting.Field(&params)) {
					value.Fail("means the same as %s, but has another value", first)
				}
				continue
			}
			spelling[setting.Name] = name
			readSetting(setting, value, &params)
		}
	}
	return params, spelling
}

// TextParams is GenerationParams for a protocol whose replies have no place for tokens. It takes all
// of o, and refuses a misspelt setting, which would change the reply.
func TextParams(o *Object) (settings.Params, fault.Spelling) {
	if logprobs := o.Take("logprobs"); logprobs.IsSet() && !logprobs.Equals("false") {
		logprobs.Fail("is not available here, since this protocol returns only text: use gRPC or an OpenAI route")
	}
	defer o.RefuseRemaining()
	return GenerationParams(o)
}

// IgnoreSettings is for a route whose answer none of them could change.
func IgnoreSettings(o *Object) {
	o.Ignore(settingNames()...)
	for _, field := range constraintFields {
		o.Ignore(field.name)
	}
}

func readSetting(setting settings.Setting, value Value, params *settings.Params) {
	switch field := setting.Field(params).(type) {
	case **float64:
		*field = value.Float()
	case **int:
		*field = value.Int()
	case **int64:
		*field = value.Int64()
	case **bool:
		*field = value.Bool()
	case *[]string:
		if setting.Quoted && value.IsString() {
			value = value.quotedList()
		}
		*field = value.Texts(setting.Entries)
	case *[]settings.Cut:
		*field = []settings.Cut{}
		value.Each(setting.Entries, func(element Value) {
			element.Object(func(o *Object) {
				*field = append(*field, settings.Cut{AfterTokens: Or(o.Require("after_tokens").Int(), 0), Keep: Or(o.Require("keep").Int(), 0)})
				o.RefuseRemaining()
			})
		})
	}
}

// quotedList returns the JSON list inside a string. As in text-generation-webui, its
// brackets may be left out.
func (v Value) quotedList() Value {
	text := strings.TrimSpace(Or(v.Text(), ""))
	if !strings.HasPrefix(text, "[") {
		text = "[" + text + "]"
	}
	if v.raw = []byte(text); !json.Valid(v.raw) {
		v.Fail(`must be a list, or a string that holds one as JSON, such as ["\n", ":"]`)
	}
	return v
}

// UnquoteSettings lets a string hold any setting's value as JSON. A string for a list of
// texts is still one of them, unless it holds a list.
func UnquoteSettings(o *Object) {
	for _, setting := range settings.Table {
		accept := Value.IsSet
		if setting.Kind == settings.Texts {
			accept = Value.IsList
		}
		for _, name := range namesOf(setting) {
			o.unquote(name, accept)
		}
		o.unquote(clearName(setting), Value.IsBool)
	}
	for _, field := range constraintFields {
		if field.quoted {
			o.unquote(field.name, Value.IsSet)
		}
	}
}

// CacheSalt takes cache_salt, which is empty if unset.
func CacheSalt(o *Object) string { return o.Take("cache_salt").TextUnlessZero() }

// Formatter takes a formatter's settings.
func Formatter(o *Object) prompt.FormatterSettings {
	return prompt.FormatterSettings{
		MemoryTemplate:    o.Take("memory_template").Text(),
		PromptTemplate:    o.Take("prompt_template").Text(),
		BotTemplate:       o.Take("bot_template").Text(),
		UserTemplate:      o.Take("user_template").Text(),
		ResponseTemplate:  o.Take("response_template").Text(),
		TruncateByMessage: o.Take("truncate_by_message").Bool(),
		TruncateStep:      o.Take("truncate_step").Int(),
	}
}

// Conversation takes a conversation's fields. It wants one of them at least, so
// that an object of another kind is not answered as an empty chat.
func Conversation(o *Object) *prompt.Conversation {
	before := len(o.fields)
	conversation := &prompt.Conversation{
		Memory:   Or(o.Take("memory").Text(), ""),
		Prompt:   Or(o.Take("prompt").Text(), ""),
		BotName:  Or(o.Take("bot_name").Text(), ""),
		UserName: Or(o.Take("user_name").Text(), ""),
	}
	history := o.Take("chat_history")
	if len(o.fields) == before {
		history.Fail("is missing: a conversation has memory, prompt, bot_name, user_name and chat_history")
	}
	history.Each(predict.MaxMessages, func(element Value) {
		element.Object(func(turn *Object) {
			conversation.ChatHistory = append(conversation.ChatHistory, prompt.Turn{
				Sender:  Or(turn.Require("sender").Text(), ""),
				Message: Or(turn.Require("message").Text(), ""),
			})
		})
	})
	return conversation
}
