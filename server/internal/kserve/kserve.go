// Package kserve is KServe's two protocols: V1, and the Open Inference Protocol
// (V2) over HTTP and gRPC with its binary tensor and generate extensions. It is
// safe for concurrent use.
package kserve

import (
	"context"
	"fmt"
	"maps"
	"net/http"
	"strings"

	"google.golang.org/grpc/codes"

	"bora/internal/predict"
	"bora/internal/settings"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/outcome"
	"bora/server/internal/web"
)

// protocol holds the handlers.
type protocol struct{ gate *gate.Gate }

// Routes returns the HTTP routes. GET /v1/models and /v1/models/NAME are OpenAI's
// paths too, so package openai answers them for both.
func Routes(g *gate.Gate) []web.Route {
	p := protocol{g}
	return []web.Route{
		{Method: http.MethodPost, Path: "/v1/models/{model}:predict", Handle: p.predictV1},

		{Method: http.MethodGet, Path: "/v2", Access: gate.Keyed, Handle: p.serverMetadata},
		{Method: http.MethodGet, Path: "/v2/health/live", Access: gate.Public, Handle: probe("live", g.Live)},
		{Method: http.MethodGet, Path: "/v2/health/ready", Access: gate.Public, Handle: probe("ready", g.Ready)},
		{Method: http.MethodGet, Path: "/v2/models", Access: gate.Keyed, Handle: p.listModels},
		{Method: http.MethodGet, Path: "/v2/models/{model}/ready", Access: gate.Public, Handle: p.named(p.modelReady)},
		{Method: http.MethodGet, Path: "/v2/models/{model}", Access: gate.Keyed, Handle: p.named(modelMetadata)},
		{Method: http.MethodPost, Path: "/v2/models/{model}/infer", Handle: p.named(infer)},
		{Method: http.MethodPost, Path: "/v2/models/{model}/generate", Handle: p.named(generate)},
		{Method: http.MethodPost, Path: "/v2/models/{model}/generate_stream", Handle: p.named(generateStream)},
	}
}

// WithV1Liveness shares the path / between a page and V1's liveness check, which is
// answered to clients that ask for JSON.
func WithV1Liveness(g *gate.Gate, page func(*web.Exchange) error) func(*web.Exchange) error {
	return func(x *web.Exchange) error {
		x.Header().Add("Vary", "Accept")
		if !strings.HasPrefix(x.Request.Header.Get("Accept"), "application/json") {
			return page(x)
		}
		if err := g.Live(); err != nil {
			return err
		}
		return x.JSON(map[string]string{"status": "alive"})
	}
}

// parameters are a request's settings.
type parameters struct {
	params    settings.Params
	cacheSalt string
	spelling  fault.Spelling
}

// read takes all of o.
func (s *parameters) read(o *decode.Object) {
	s.cacheSalt = decode.CacheSalt(o)
	s.params, s.spelling = decode.TextParams(o)
}

// request is for one of batchSize inputs.
func (s *parameters) request(input predict.Input, batchSize int) *predict.Request {
	return &predict.Request{Input: input, Params: s.params, CacheSalt: s.cacheSalt, BatchSize: batchSize}
}

// blame spells err's field as the client did, with input as the input's name.
func (s *parameters) blame(err error, input string) error {
	spelling := fault.Spelling{"text": input, "conversation": input}
	maps.Copy(spelling, s.spelling)
	return spelling.Apply(err)
}

// answers are the best replies to a list of inputs, as V1 writes them.
type answers struct {
	Texts   []string          `json:"predictions"`
	Details []outcome.Outcome `json:"details"`
	// Caveats has those of any of them.
	outcome.Caveats
}

// answer runs the inputs, which the protocol calls field.
func answer(ctx context.Context, model gate.Model, field string, inputs []predict.Input, s *parameters) (answers, error) {
	if len(inputs) == 0 {
		return answers{}, fault.Invalid(field, "is empty")
	}
	best := answers{Texts: make([]string, len(inputs)), Details: make([]outcome.Outcome, len(inputs))}
	err := gate.EachPrompt(ctx, len(inputs), func(ctx context.Context, i int) error {
		reply, err := model.Predict(ctx, s.request(inputs[i], len(inputs)), nil)
		if err != nil {
			return s.blame(err, fmt.Sprintf("%s[%d]", field, i))
		}
		best.Texts[i], best.Details[i] = reply.Candidates[0].Text, outcome.Of(model, reply)
		return nil
	})
	for _, detail := range best.Details {
		best.Add(detail.Caveats)
	}
	return best, err
}

func (p protocol) predictV1(x *web.Exchange) error {
	model, err := p.gate.Find(x.Context(), "model", x.Placeholder)
	if err != nil {
		return err
	}
	var inputs []predict.Input
	var s parameters
	err = x.Decode(func(body *decode.Object) {
		body.Repeats(model.Name, "model", "model_name")
		body.Require("instances").Each(gate.MaxPrompts, func(instance decode.Value) {
			var input predict.Input
			switch {
			case instance.IsString():
				input.Text = instance.Text()
			case instance.IsObject():
				instance.Object(func(o *decode.Object) { input.Conversation = decode.Conversation(o) })
			default:
				instance.Fail("must be a text or a conversation")
			}
			inputs = append(inputs, input)
		})
		body.Take("parameters").Object(s.read)
	})
	if err != nil {
		return err
	}
	best, err := answer(x.Context(), model, "instances", inputs, &s)
	if err != nil {
		return err
	}
	return x.JSON(best)
}

// onlyVersion is the one version that a model has.
const onlyVersion = "1"

// resolve checks a V2 model name and version, either of which may be empty.
func (p protocol) resolve(ctx context.Context, name, version string) (gate.Model, error) {
	if version != "" && version != onlyVersion {
		return gate.Model{}, fault.New(codes.NotFound, http.StatusNotFound, "model_version: %q is unknown; the only one is %q", fault.Clip(version), onlyVersion)
	}
	return p.gate.Find(ctx, "model_name", name)
}
