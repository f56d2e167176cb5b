package predictpb

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"bora/internal/invalid"
	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
)

// ToolMode reads a word of tool_choice. "any" is Mistral's word for required.
func ToolMode(word string) (predict.ToolMode, error) {
	switch word {
	case "", "auto":
		return predict.ToolsAuto, nil
	case "none":
		return predict.ToolsNone, nil
	case "required", "any":
		return predict.ToolsRequired, nil
	}
	return 0, invalid.Field("tool_choice", "must be auto, none or required; required_tool names one tool")
}

func toolChoiceFrom(chat *borav1.Chat) (choice predict.ToolChoice, err error) {
	choice.Name, choice.Single = chat.GetRequiredTool(), chat != nil && isFalse(chat.ParallelToolCalls)
	if choice.Mode, err = ToolMode(chat.GetToolChoice()); err != nil || choice.Name == "" {
		return choice, err
	}
	if chat.GetToolChoice() != "" && choice.Mode != predict.ToolsRequired {
		return choice, invalid.Field("required_tool", "cannot be given while tool_choice is %s", chat.GetToolChoice())
	}
	choice.Mode = predict.ToolsRequired
	return choice, nil
}

// respell names a tool's or a call's field as the .proto file does, where the service has OpenAI's name.
func respell(err error, chat *borav1.Chat) error {
	fault, ok := errors.AsType[*invalid.Error](err)
	switch {
	case !ok:
		return err
	case fault.Field == "tool_choice" && chat.GetRequiredTool() != "":
		return &invalid.Error{Field: "required_tool", Reason: fault.Reason}
	default:
		return &invalid.Error{Field: strings.Replace(fault.Field, "].function.", "].", 1), Reason: fault.Reason}
	}
}

// toolFrom gives the template the object that an OpenAI client would have sent.
func toolFrom(index int, message *borav1.Tool) (prompt.Tool, error) {
	tool := prompt.Tool{Name: message.GetName()}
	if message.GetParameters() != "" {
		tool.Parameters = json.RawMessage(message.GetParameters())
		if err := settings.CheckSchema(fmt.Sprintf("tools[%d].parameters", index), tool.Parameters); err != nil {
			return tool, err
		}
	}
	if definition := strings.TrimSpace(message.GetDefinition()); definition != "" {
		if tool.JSON = json.RawMessage(definition); definition[0] != '{' || !json.Valid(tool.JSON) {
			return tool, invalid.Field(fmt.Sprintf("tools[%d].definition", index), "must be a JSON object")
		}
		return tool, nil
	}
	type function struct {
		Name        string          `json:"name"`
		Description string          `json:"description,omitempty"`
		Parameters  json.RawMessage `json:"parameters,omitempty"`
	}
	var whole bytes.Buffer
	encoder := json.NewEncoder(&whole)
	encoder.SetEscapeHTML(false)
	err := encoder.Encode(struct {
		Type     string   `json:"type"`
		Function function `json:"function"`
	}{"function", function{tool.Name, message.GetDescription(), tool.Parameters}})
	tool.JSON = bytes.TrimSpace(whole.Bytes())
	return tool, err
}

func callsFrom(messages []*borav1.ToolCall) (calls []prompt.ToolCall) {
	for _, call := range messages {
		calls = append(calls, prompt.ToolCall{ID: call.GetId(), Name: call.GetName(), Arguments: call.GetArguments()})
	}
	return calls
}

func callsTo(calls []prompt.ToolCall) (messages []*borav1.ToolCall) {
	for _, call := range calls {
		messages = append(messages, &borav1.ToolCall{Id: call.ID, Name: wellFormed(call.Name), Arguments: wellFormed(call.Arguments)})
	}
	return messages
}

func callDeltasTo(calls []predict.ToolCallDelta) (messages []*borav1.ToolCallDelta) {
	for _, call := range calls {
		messages = append(messages, &borav1.ToolCallDelta{Index: int32(call.Index), Id: call.ID, Name: wellFormed(call.Name), Arguments: wellFormed(call.Arguments)})
	}
	return messages
}
