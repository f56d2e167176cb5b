package openai

import (
	"fmt"
	"slices"

	"bora/internal/predict"
	"bora/internal/predict/predictpb"
	"bora/internal/prompt"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
)

// maxListed only bounds the work of reading. The service has the limits of tools and calls.
const maxListed = predict.MaxMessages

// readFunction hands read the function of a tool, a call or a choice. Mistral's clients leave the type out.
func readFunction(o *decode.Object, read func(function *decode.Object)) {
	if kind := o.Take("type"); kind.IsSet() && !kind.Equals(`"function"`) {
		kind.Fail("%q is not supported: use function", fault.Clip(decode.Or(kind.Text(), "")))
	}
	o.Require("function").Object(read)
}

func readName(function *decode.Object) string { return decode.Or(function.Require("name").Text(), "") }

// toolChoice is the service's, with the place that each offered tool had in the body, for errors.
type toolChoice struct {
	predict.ToolChoice
	places fault.Spelling
}

// readTools takes tools, tool_choice and parallel_tool_calls.
func readTools(body *decode.Object) (tools []prompt.Tool, choice toolChoice) {
	if list := body.Take("tools"); !list.IsZero() {
		list.Each(maxListed, func(value decode.Value) { tools = append(tools, readTool(value)) })
	}
	choice.Single = !flag(body, "parallel_tool_calls", true)
	switch value := body.Take("tool_choice"); {
	case value.IsZero():
	case !value.IsObject():
		choice.Mode = readMode(value)
	default:
		value.Object(func(o *decode.Object) {
			if !o.Peek("type").Equals(`"allowed_tools"`) {
				readFunction(o, func(function *decode.Object) { choice.Mode, choice.Name = predict.ToolsRequired, readName(function) })
				if choice.Name == "" {
					value.Fail("names no tool")
				}
				return
			}
			o.Ignore("type")
			o.Require("allowed_tools").Object(func(o *decode.Object) {
				choice.Mode = readMode(o.Require("mode"))
				tools, choice.places = allowedOf(tools, o.Require("tools"))
			})
		})
	}
	return tools, choice
}

func readTool(value decode.Value) prompt.Tool {
	tool := prompt.Tool{JSON: value.RawObject()}
	value.Object(func(o *decode.Object) {
		if !o.Peek("type").IsSet() && o.Peek("function").IsObject() {
			tool.JSON = slices.Concat([]byte(`{"type":"function","function":`), o.Peek("function").RawObject(), []byte("}"))
		}
		readFunction(o, func(function *decode.Object) {
			tool.Name, tool.Parameters = readName(function), function.Take("parameters").RawObject()
			function.Take("description").Text()
			// The template gets every key, and arguments are constrained whatever strict says.
			function.Ignore(function.Remaining()...)
		})
	})
	return tool
}

func readMode(value decode.Value) predict.ToolMode {
	name := decode.Or(value.Text(), "")
	mode, err := predictpb.ToolMode(name)
	if err != nil {
		value.Fail("%q is not auto, none, required or an object that names a tool", fault.Clip(name))
	}
	return mode
}

// allowedOf keeps the tools that list names. The model is not shown the others.
func allowedOf(tools []prompt.Tool, list decode.Value) (kept []prompt.Tool, places fault.Spelling) {
	allowed := make(map[string]bool, len(tools))
	for _, tool := range tools {
		allowed[tool.Name] = false
	}
	list.Each(maxListed, func(value decode.Value) {
		name := readTool(value).Name
		if _, offered := allowed[name]; !offered {
			value.Fail("no tool is named %q", fault.Clip(name))
		}
		allowed[name] = true
	})
	places = fault.Spelling{}
	for place, tool := range tools {
		if allowed[tool.Name] {
			places[fmt.Sprintf("tools[%d]", len(kept))] = fmt.Sprintf("tools[%d]", place)
			kept = append(kept, tool)
		}
	}
	return kept, places
}

// readCall reads a call of the history, as a reply or a client's helper wrote it.
func readCall(o *decode.Object) prompt.ToolCall {
	call := prompt.ToolCall{ID: decode.Or(o.Take("id").Text(), "")}
	o.Ignore("index")
	readFunction(o, func(function *decode.Object) {
		call.Name = readName(function)
		// Mistral and transformers have an object where OpenAI has its text.
		if arguments := function.Take("arguments"); arguments.IsObject() {
			call.Arguments = string(arguments.RawObject())
		} else {
			call.Arguments = decode.Or(arguments.Text(), "")
		}
		function.Ignore("parsed_arguments")
	})
	return call
}
