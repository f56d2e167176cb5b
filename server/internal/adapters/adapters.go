// Package adapters is vLLM's pair of routes that load and unload adapters while
// serving. It is safe for concurrent use.
package adapters

import (
	"errors"
	"net/http"

	"google.golang.org/grpc/codes"

	"bora/internal/registry/catalog"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/web"
)

type protocol struct{ gate *gate.Gate }

// Routes returns both.
func Routes(g *gate.Gate) []web.Route {
	p := protocol{g}
	return []web.Route{
		{Method: http.MethodPost, Path: "/v1/load_lora_adapter", Access: gate.Management, Handle: p.load},
		{Method: http.MethodPost, Path: "/v1/unload_lora_adapter", Access: gate.Management, Handle: p.unload},
	}
}

func (p protocol) load(x *web.Exchange) error {
	var name, path string
	var replace bool
	err := x.Decode(func(body *decode.Object) {
		name = decode.Or(body.Require("lora_name").Text(), "")
		path = decode.Or(body.Require("lora_path").Text(), "")
		replace = decode.Or(body.Take("load_inplace").Bool(), false)
	})
	if err != nil {
		return err
	}
	if err := catalog.CheckName(name, p.gate.BaseNames()); err != nil {
		return fault.Invalid("lora_name", "%v", err)
	}
	return p.reply(x, name, "loaded", p.gate.Adapters().Load(x.Context(), name, path, replace))
}

func (p protocol) unload(x *web.Exchange) error {
	var name string
	err := x.Decode(func(body *decode.Object) {
		name = decode.Or(body.Require("lora_name").Text(), "")
		// The name alone says which.
		body.Ignore("lora_int_id", "lora_path")
	})
	if err != nil {
		return err
	}
	return p.reply(x, name, "unloaded", p.gate.Adapters().Unload(name))
}

func (p protocol) reply(x *web.Exchange, name, status string, err error) error {
	switch {
	case errors.Is(err, catalog.ErrFixed):
		return fault.New(codes.FailedPrecondition, http.StatusBadRequest, "%v", err)
	case errors.Is(err, catalog.ErrFull):
		return fault.New(codes.ResourceExhausted, http.StatusTooManyRequests, "%v", err)
	case errors.Is(err, catalog.ErrUnknown):
		return fault.New(codes.NotFound, http.StatusNotFound, "lora_name: no adapter is named %q", fault.Clip(name))
	case err != nil:
		return err
	}
	p.gate.Logger.Info("adapter "+status, "name", name, "id", x.Call.ID)
	return x.JSON(map[string]string{"lora_name": name, "status": status})
}
