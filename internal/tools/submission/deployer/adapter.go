package deployer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"syscall"

	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// adapter is the folder named id in the --adapter-root of a running server, loaded
// under that name. Its base has no URL once it is torn down.
type adapter struct {
	id, folder string
	// baseName is a submission, whose folder lies beside this one's, or a URL.
	baseName string
	base     Endpoint
}

func (a *adapter) place() records.Deployment {
	return records.Deployment{Kind: spec.Adapter, URL: a.base.URL}
}

func (a *adapter) post(ctx context.Context, route string, request map[string]string) error {
	server, err := Connect(a.id, a.place())
	if err != nil {
		return err
	}
	defer server.Close()
	return server.Call(ctx, route, request, nil)
}

func (a *adapter) Check(context.Context, *spec.Spec, string) error { return nil }

// Template has nothing to write: an adapter's settings lie in its folder.
func (a *adapter) Template(context.Context, *spec.Spec, string) error { return nil }

func (a *adapter) Deploy(ctx context.Context) error {
	if a.base.URL == "" {
		return errors.New("its base has been torn down")
	}
	if loaded, err := a.Exists(ctx); loaded || err != nil {
		return err
	}
	// A relative path holds wherever the server has the root mounted.
	return a.post(ctx, "load_lora_adapter", map[string]string{"lora_name": a.id, "lora_path": a.id})
}

// Exists is false if the base is gone, since its adapters end with it.
func (a *adapter) Exists(ctx context.Context) (bool, error) {
	if a.base.URL == "" {
		return false, nil
	}
	err := Probe(ctx, a.id, a.place())
	if errors.Is(err, errNotLoaded) || errors.Is(err, syscall.ECONNREFUSED) {
		return false, nil
	}
	return err == nil, err
}

// WaitReady need not wait, since loading returns when the adapter can be used.
func (a *adapter) WaitReady(ctx context.Context) (Endpoint, error) {
	return a.base, Probe(ctx, a.id, a.place())
}

func (a *adapter) Remove(ctx context.Context) error {
	if loaded, err := a.Exists(ctx); !loaded {
		return err
	}
	if err := a.post(ctx, "unload_lora_adapter", map[string]string{"lora_name": a.id}); err != nil && !hasStatus(err, http.StatusNotFound) {
		return err
	}
	if offered, err := a.Exists(ctx); !offered {
		return err
	}
	return fmt.Errorf("its base has --adapter-autoload, and so goes on serving it: move the folder %s out of the base's adapter root, and tear it down again", a.id)
}
