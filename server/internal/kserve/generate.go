package kserve

import (
	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// generated is the generate extension's response, and an event of its stream.
type generated struct {
	ID           string `json:"id,omitempty"`
	ModelName    string `json:"model_name"`
	ModelVersion string `json:"model_version"`
	TextOutput   string `json:"text_output"`
	// Done is in a stream's events only.
	Done            *bool  `json:"done,omitempty"`
	FinishReason    string `json:"finish_reason,omitempty"`
	RankingFallback string `json:"ranking_fallback,omitempty"`
}

type generateRequest struct {
	id       string
	input    predict.Input
	settings parameters
}

func (r *generateRequest) read(body *decode.Object) {
	r.id = decode.Or(body.Take("id").Text(), "")
	r.input.Text = body.Require(inputName).Text()
	readSettings := func(o *decode.Object) {
		// The route decides whether to stream.
		o.Ignore("stream")
		r.settings.read(o)
	}
	// Triton's clients may write the settings beside text_input instead.
	if parameters := body.Take("parameters"); parameters.IsSet() {
		parameters.Object(readSettings)
		body.Ignore("stream")
		body.RefuseRemaining()
	} else {
		readSettings(body)
	}
}

// run returns the best reply, as a response.
func run(x *web.Exchange, model gate.Model, r *generateRequest, onDelta func(predict.Delta) error) (generated, error) {
	reply, err := model.Predict(x.Context(), r.settings.request(r.input, 0), onDelta)
	if err != nil {
		return generated{}, r.settings.blame(err, inputName)
	}
	response := r.response(model.Name, reply.Candidates[0].Text)
	response.FinishReason, response.RankingFallback = reply.Candidates[0].FinishReason, reply.RankingFallback
	return response, nil
}

func (r *generateRequest) response(name, text string) generated {
	return generated{ID: r.id, ModelName: name, ModelVersion: onlyVersion, TextOutput: text}
}

func generate(x *web.Exchange, model gate.Model) error {
	var request generateRequest
	if err := x.Decode(request.read); err != nil {
		return err
	}
	response, err := run(x, model, &request, nil)
	if err != nil {
		return err
	}
	return x.JSON(response)
}

// generateStream streams a lone candidate as it grows. The best of several is known
// only at the end, so it comes whole in the last event.
func generateStream(x *web.Exchange, model gate.Model) error {
	var request generateRequest
	if err := x.Decode(request.read); err != nil {
		return err
	}
	var onDelta func(predict.Delta) error
	if decode.Or(request.settings.params.BestOf, model.DefaultBestOf()) == 1 {
		onDelta = func(delta predict.Delta) error {
			if delta.Text == "" {
				return nil
			}
			event := request.response(model.Name, delta.Text)
			event.Done = new(false)
			return x.Event(event)
		}
	}
	last, err := run(x, model, &request, onDelta)
	if err != nil {
		return err
	}
	if onDelta != nil {
		last.TextOutput = ""
	}
	last.Done = new(true)
	return x.Event(last)
}
