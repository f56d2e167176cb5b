// Package adapters is vLLM's pair of routes that load and unload adapters while
// serving. It is safe for concurrent use.
package adapters

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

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
		{Method: http.MethodPost, Path: "/v1/load_lora_adapter", Access: gate.Management, Handle: p.load, ErrorBody: errorBody},
		{Method: http.MethodPost, Path: "/v1/unload_lora_adapter", Access: gate.Management, Handle: p.unload, ErrorBody: errorBody},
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
	return p.reply(x, name, "loaded", "added", p.gate.Adapters().Load(x.Context(), name, path, replace))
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
	return p.reply(x, name, "unloaded", "removed", p.gate.Adapters().Unload(name))
}

// reply takes the log's word for what was done, and vLLM's.
func (p protocol) reply(x *web.Exchange, name, logged, told string, err error) error {
	switch {
	case errors.Is(err, catalog.ErrFixed):
		return fault.New(codes.FailedPrecondition, http.StatusBadRequest, "%v", err)
	case errors.Is(err, catalog.ErrUnknown):
		return &fault.Fault{Code: codes.NotFound, Status: http.StatusNotFound, Field: "lora_name", Reason: fmt.Sprintf("the adapter %q cannot be found", fault.Clip(name))}
	case err != nil:
		return err
	}
	p.gate.Logger.Info("adapter "+logged, "name", name, "id", x.Call.ID)
	return x.Reply("text/plain; charset=utf-8", fmt.Appendf(nil, "Success: LoRA adapter '%s' %s successfully.", name, told))
}

// errorBody is vLLM's error object, whose code is the HTTP status and not a word, as OpenAI's is.
func errorBody(failure *fault.Fault) any {
	// Such as BadRequestError, NotFoundError and InternalServerError.
	kind := strings.TrimSuffix(strings.ReplaceAll(http.StatusText(failure.Status), " ", ""), "Error") + "Error"
	if failure.Field == "lora_name" && failure.Status == http.StatusBadRequest {
		kind = "InvalidUserInput"
	}
	body := map[string]any{"message": failure.Error(), "type": kind, "param": nil, "code": failure.Status}
	if failure.Field != "" {
		body["param"] = failure.Field
	}
	return map[string]any{"error": body}
}
