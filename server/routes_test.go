package server

import (
	"fmt"
	"strings"
)

// textRoute is one way to ask for a reply in JSON.
type textRoute struct {
	// body has a %s where the settings go.
	path, body string
	// textAt is where a reply has its text, and aboutAt the object with its finish_reason and scores.
	textAt, aboutAt string
}

const (
	hiTensor      = `"inputs":[{"name":"text_input","datatype":"BYTES","shape":[1],"data":["hi"]}]`
	chaiversePath = "/models/org/model/chat"
)

var (
	inferRoute = textRoute{modelV2 + "/infer", `{` + hiTensor + `,"parameters":{%s}}`, "outputs.0.data.0", "parameters.details"}
	textRoutes = []textRoute{
		{completions, `{"prompt":"hi","return_scores":true,%s}`, "choices.0.text", "choices.0"},
		{completions, `{"prompt":"hi","return_scores":true,"stream":true,%s}`, "choices.0.text", "choices.0"},
		{chat, `{` + userSaysHi + `,"return_scores":true,%s}`, "choices.0.message.content", "choices.0"},
		{chat, `{` + userSaysHi + `,"return_scores":true,"stream":true,%s}`, "choices.0.delta.content", "choices.0"},
		{chaiversePath, `{"bot_name":"Bo","generation_params":{%s}}`, "model_output", ""},
		{predictV1, `{"instances":["hi"],"parameters":{%s}}`, "predictions.0", "details.0"},
		inferRoute,
		{modelV2 + "/generate", `{"text_input":"hi",%s}`, "text_output", ""},
		{modelV2 + "/generate_stream", `{"text_input":"hi","parameters":{%s}}`, "text_output", ""},
		{"/playground/chat", `{"text":"hi","generation_params":{%s}}`, "reply.text", "reply.candidates.0"},
	}
)

func (r textRoute) with(settings string) string { return fmt.Sprintf(r.body, settings) }

// pieces returns a stream's JSON events, or else the whole answer.
func (a answer) pieces() []answer {
	if a.header.Get("Content-Type") != "text/event-stream" {
		return []answer{a}
	}
	a.body = strings.TrimSuffix(a.body, "data: [DONE]\n\n")
	return a.events()
}

func (a answer) last() answer {
	pieces := a.pieces()
	return pieces[len(pieces)-1]
}

func (r textRoute) text(a answer) (text string) {
	for _, piece := range a.pieces() {
		more, _ := piece.at(r.textAt).(string)
		text += more
	}
	return text
}

// about returns what a reply says of its best candidate.
func (r textRoute) about(a answer) answer {
	about := a.last().at(r.aboutAt)
	if quoted, ok := about.(string); ok {
		about = answer{t: a.t, body: quoted}.at("0")
	}
	return answer{t: a.t, body: toJSON(a.t, about)}
}
