package batch

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"iter"
	"strconv"

	"google.golang.org/protobuf/encoding/protojson"
	"google.golang.org/protobuf/proto"

	"bora/internal/predict/predictpb"
	"bora/internal/settings"
	"bora/internal/textfile"
	borav1 "bora/proto/bora/v1"
)

// item is a line of the input.
type item struct {
	number int
	text   []byte
	// checksum tells a resumed run that the line is the one that was answered.
	checksum string
	// fault, unless nil, says why the line cannot be read.
	fault error
}

// readItems yields an error only if the file cannot be read.
func readItems(file io.Reader) iter.Seq2[item, error] {
	return func(yield func(item, error) bool) {
		for line, err := range textfile.Lines(file) {
			i := item{number: line.Number, text: line.Value, checksum: checksum(line.Value)}
			if errors.Is(err, textfile.ErrLongLine) {
				i.fault, err = err, nil
			}
			if !yield(i, err) {
				return
			}
		}
	}
}

// request has an id even with an error.
func (i item) request(model string, defaults *borav1.GenerationParams) (id json.RawMessage, _ *borav1.PredictRequest, _ error) {
	id = json.RawMessage(strconv.Itoa(i.number))
	line := parseObject(i.text)
	if err := cmp.Or(i.fault, line.err()); err != nil {
		return id, nil, err
	}
	line.take("id", &id)
	request := &borav1.PredictRequest{Model: model, Formatter: &borav1.Formatter{}}
	takeMessage(line, "formatter", request.Formatter)
	request.GenerationParams = predictpb.ParamsTo(takeParams(line).Over(predictpb.ParamsFrom(defaults)))

	chatKey := "messages"
	if !line.has(chatKey) && line.isList("prompt") {
		chatKey = "prompt"
	}
	var words []string
	switch text, chat, conversation := line.has("text"), line.has(chatKey), line.has("chat_history") || !line.isEmpty("bot_name"); {
	case text && !chat && !conversation:
		input := &borav1.PredictRequest_Text{}
		line.take("text", &input.Text)
		request.Input, words = input, []string{input.Text}
	case chat && !text && !conversation:
		input := takeChat(line, chatKey)
		for _, m := range input.GetMessages() {
			words = append(words, m.GetContent())
		}
		request.Input = &borav1.PredictRequest_Chat{Chat: input}
	case conversation && !text && !chat:
		input := takeConversation(line)
		words = []string{input.GetMemory(), input.GetPrompt()}
		for _, turn := range input.GetChatHistory() {
			words = append(words, turn.GetMessage())
		}
		request.Input = &borav1.PredictRequest_Conversation{Conversation: input}
	default:
		line.fail(errors.New("a line needs one of text, messages, a list of messages under prompt, and a conversation's bot_name and chat_history"))
	}
	line.refuseUnread(textKeys, words...)
	line.refuseUnread(otherInputKeys)
	if string(line.fields["add_special_tokens"]) == "false" {
		line.failAt("add_special_tokens", "can be false only beside messages")
	}
	return id, request, line.err()
}

// These keys hold part of a line's input, in Bora's formats or in those of common data sets and servers.
var (
	// textKeys hold words, which the input may have already.
	textKeys = []string{
		"prompt", "memory", "user_name", "system", "system_prompt", "system_message", "persona", "scenario", "context",
		"instruction", "instructions", "input", "history", "conversation", "conversations", "documents",
	}
	// otherInputKeys do not: a chat that says "low" has not set reasoning_effort.
	otherInputKeys = []string{
		"image", "images", variablesKey, "chat_template", "reasoning_effort", "continue_final_message", "add_generation_prompt", "add_special_tokens",
		"tools", "tool_choice", "functions", "function_call",
		"structured_outputs", "json_schema", "grammar", "guided_json", "guided_regex", "guided_choice", "guided_grammar",
	}
)

func takeConversation(line *object) *borav1.Conversation {
	c := &borav1.Conversation{}
	line.take("memory", &c.Memory)
	line.take("prompt", &c.Prompt)
	line.take("bot_name", &c.BotName)
	line.take("user_name", &c.UserName)
	line.each("chat_history", func(o *object) {
		turn := &borav1.Turn{}
		o.require("sender", &turn.Sender)
		o.require("message", &turn.Message)
		o.refuseUnread(messageKeys, turn.Message)
		c.ChatHistory = append(c.ChatHistory, turn)
	})
	return c
}

// takeParams reads generation_params, and OpenAI's response_format.
func takeParams(line *object) (params settings.Params) {
	var written json.RawMessage
	if line.take("generation_params", &written) {
		var err error
		if params, err = predictpb.ParseParams(written); err != nil {
			line.fail(fmt.Errorf("generation_params: %w", err))
		}
	}
	line.within("response_format", func(format *object) {
		if params.StructuredOutputs != nil {
			format.failAt("type", "cannot be given together with generation_params.structured_outputs")
		}
		var kind string
		format.require("type", &kind)
		structured := &settings.Structured{JSONObject: kind == "json_object"}
		switch params.StructuredOutputs = structured; kind {
		case "text", "json_object":
		case "json_schema":
			if !format.within("json_schema", func(o *object) { o.require("schema", &written) }) {
				format.failAt("json_schema", "is missing")
			}
			structured.JSON = settings.SchemaIn(written)
		default:
			format.failAt("type", "%.40q is not one of text, json_object and json_schema", kind)
		}
		format.refuseUnread([]string{"schema", "json_schema"})
	})
	return params
}

func takeMessage(o *object, key string, into proto.Message) {
	var written json.RawMessage
	if o.take(key, &written) {
		if err := protojson.Unmarshal(written, into); err != nil {
			o.failAt(key, "%v", err)
		}
	}
}
