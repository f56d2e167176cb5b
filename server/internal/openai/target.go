package openai

import (
	"context"
	"errors"

	"bora/internal/registry/catalog"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
)

// target is the model that a body names. SGLang's clients name the base, and an adapter beside it.
type target struct{ model, adapter string }

func readTarget(body *decode.Object) target {
	return target{decode.Or(body.Take("model").Text(), ""), body.Take("lora_path").TextUnlessZero()}
}

func (p protocol) find(ctx context.Context, t target) (gate.Model, error) {
	model, err := p.gate.Find(ctx, "model", t.model)
	if err != nil || t.adapter == "" {
		return model, err
	}
	if model.IsAdapter() && t.model != t.adapter {
		return gate.Model{}, fault.Invalid("lora_path", "names another adapter than model does: give only one")
	}
	adapter, err := p.gate.FindAdapter(ctx, "lora_path", t.adapter)
	if errors.Is(err, catalog.ErrUnknown) {
		return gate.Model{}, fault.Invalid("lora_path", "no adapter is named %q: give a name that /v1/models lists", fault.Clip(t.adapter))
	}
	return adapter, err
}
