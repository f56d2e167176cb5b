package kserve

import (
	"bora/internal/predict"
	"bora/server/internal/decode"
	"bora/server/internal/gate"
	"bora/server/internal/outcome"
	"bora/server/internal/web"
)

// generated is what the generate extension's response and each event of its stream have.
type generated struct {
	ID           string `json:"id,omitempty"`
	ModelName    string `json:"model_name"`
	ModelVersion string `json:"model_version"`
	TextOutput   string `json:"text_output"`
	// Done is in a stream's events only.
	Done *bool `json:"done,omitempty"`
}

// finished is the response, and a stream's last event.
type finished struct {
	generated
	outcome.Outcome
}

type generateRequest struct {
	id       string
	input    predict.Input
	settings parameters
	// streamed says which of the two routes it came to.
	streamed bool
}

func (r *generateRequest) read(body *decode.Object) {
	r.id = decode.Or(body.Take("id").Text(), "")
	r.input.Text = body.Require(inputName).Text()
	readStream := func(o *decode.Object) {
		if stream := o.Take("stream"); stream.Equals("true") && !r.streamed {
			stream.Fail("needs the route generate_stream")
		}
	}
	readSettings := func(o *decode.Object) {
		readStream(o)
		r.settings.read(o)
	}
	// Triton's clients may write the settings beside text_input instead.
	if parameters := body.Take("parameters"); parameters.IsSet() {
		parameters.Object(readSettings)
		readStream(body)
		body.RefuseRemaining()
	} else {
		readSettings(body)
	}
}

// run returns the best reply, as a response.
func run(x *web.Exchange, model gate.Model, r *generateRequest, onDelta func(predict.Delta) error) (finished, error) {
	reply, err := model.Predict(x.Context(), r.settings.request(r.input, 0), onDelta)
	if err != nil {
		return finished{}, r.settings.blame(err, inputName)
	}
	return finished{r.response(model.Name, reply.Candidates[0].Text), outcome.Of(model, reply)}, nil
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
	request := generateRequest{streamed: true}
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
			return x.Event(struct {
				generated
				outcome.Caveats
			}{event, outcome.OfDelta(delta)})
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
