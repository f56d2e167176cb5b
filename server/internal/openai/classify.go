package openai

import (
	"cmp"
	"time"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/web"
)

type classification struct {
	Index      int       `json:"index"`
	Label      string    `json:"label"`
	Probs      []float64 `json:"probs"`
	NumClasses int       `json:"num_classes"`
	Logits     []float64 `json:"logits"`
}

func (p protocol) classify(x *web.Exchange) error {
	var id, field string
	var request predict.ClassifyRequest
	var activate bool
	model, err := p.decode(x, func(body *decode.Object) {
		id = readID(body)
		request.Scorer = body.Take("scorer").TextUnlessZero()
		activate = decode.Or(body.TakeEither("use_activation", "activation").Bool(), true)
		request.MaxInputTokens = body.Take("truncate_prompt_tokens").Int()
		request.CacheSalt = decode.CacheSalt(body)
		input, messages := body.Take("input"), body.Take("messages")
		switch {
		case !messages.IsSet():
			field, request.Inputs = "input", readPrompts(input.Required())
			request.OmitSpecialTokens = !flag(body, "add_special_tokens", true)
		case input.IsSet():
			input.Fail("cannot be given together with messages")
		default:
			chat, _ := readChat(body, messages, false)
			field, request.Inputs = "messages", []predict.Input{{Chat: chat}}
		}
	})
	if err != nil {
		return err
	}
	classes, err := model.Classify(x.Context(), &request)
	if err != nil {
		return fault.Spelling{"texts": field, "max_input_tokens": "truncate_prompt_tokens"}.Apply(err)
	}
	data, tokens := make([]classification, len(classes)), 0
	for i, class := range classes {
		data[i] = classification{Index: i, Label: class.Label, Probs: class.Logits, NumClasses: len(class.Logits), Logits: class.Logits}
		if activate {
			data[i].Probs = class.Probs
		}
		tokens += class.Tokens
	}
	return x.JSON(map[string]any{
		"id": "classify-" + cmp.Or(id, x.Call.ID), "object": "list", "created": time.Now().Unix(), "model": model.Name, "data": data,
		// With these, another server that has this one as a scorer reads the logits as this one would.
		"labels": classes[0].Head.Labels, "problem_type": classes[0].Head.ProblemType,
		"usage": map[string]int{"prompt_tokens": tokens, "completion_tokens": 0, "total_tokens": tokens},
	})
}
