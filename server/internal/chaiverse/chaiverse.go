// Package chaiverse is the chat route of Chaiverse: a conversation in, the best
// reply out. It is safe for concurrent use.
package chaiverse

import (
	"net/http"

	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/outcome"
	"bora/server/internal/web"
)

type response struct {
	ModelInput  string `json:"model_input"`
	RewardInput string `json:"reward_input"`
	ModelOutput string `json:"model_output"`
	ModelName   string `json:"model_name"`
	// RewardSuffix is what the reward model saw after the reply.
	RewardSuffix string `json:"reward_suffix,omitempty"`
	outcome.Outcome
}

// Routes returns the chat route.
func Routes(g *gate.Gate) []web.Route {
	return []web.Route{{Method: http.MethodPost, Path: "/models/{model}/chat", Handle: func(x *web.Exchange) error {
		return chat(g, x)
	}}}
}

func chat(g *gate.Gate, x *web.Exchange) error {
	model, err := g.Find(x.Context(), "model", x.Placeholder)
	if err != nil {
		return err
	}
	var request predict.Request
	var spelling fault.Spelling
	err = x.Decode(func(body *decode.Object) {
		body.Repeats(model.Name, "model", "model_name")
		request.Conversation, request.CacheSalt = decode.Conversation(body), decode.CacheSalt(body)
		body.Take("generation_params").Object(func(o *decode.Object) {
			request.Params, spelling = decode.TextParams(o)
		})
		body.Take("formatter").Object(func(o *decode.Object) {
			request.Formatter = decode.Formatter(o)
			o.RefuseRemaining()
		})
	})
	if err != nil {
		return err
	}
	reply, err := model.Predict(x.Context(), &request, nil)
	if err != nil {
		return spelling.Apply(err)
	}
	return x.JSON(response{
		ModelInput:   reply.ModelInput,
		RewardInput:  reply.RewardInput,
		ModelOutput:  reply.Candidates[0].Text,
		ModelName:    model.Name,
		RewardSuffix: reply.RewardSuffix,
		Outcome:      outcome.Of(model, reply),
	})
}
