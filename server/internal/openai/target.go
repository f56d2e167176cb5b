package openai

import (
	"errors"

	"bora/internal/registry/catalog"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

// decode hands the body to read, and returns the model that it names. SGLang's clients
// name the base, and an adapter beside it.
func (p protocol) decode(x *web.Exchange, read func(*decode.Object)) (gate.Model, error) {
	var name, adapterName string
	if err := x.Decode(func(body *decode.Object) {
		name, adapterName = decode.Or(body.Take("model").Text(), ""), body.Take("lora_path").TextUnlessZero()
		read(body)
	}); err != nil {
		return gate.Model{}, err
	}
	model, err := p.gate.Find(x.Context(), "model", name)
	if err != nil || adapterName == "" {
		return model, err
	}
	if model.IsAdapter() && name != adapterName {
		return gate.Model{}, fault.Invalid("lora_path", "names another adapter than model does: give only one")
	}
	adapter, err := p.gate.FindAdapter(x.Context(), "lora_path", adapterName)
	if errors.Is(err, catalog.ErrUnknown) {
		return gate.Model{}, fault.Invalid("lora_path", "no adapter is named %q: give a name that /v1/models lists", fault.Clip(adapterName))
	}
	return adapter, err
}
