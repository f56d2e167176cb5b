package gate

import (
	"cmp"
	"context"
	"errors"
	"net/http"
	"slices"
	"strings"
	"time"

	"google.golang.org/grpc/codes"

	"bora/internal/invalid"
	"bora/internal/registry/catalog"
	"bora/server/internal/fault"
)

// Adapters is nil while the model loads, and if it takes none.
func (g *Gate) Adapters() *catalog.Catalog {
	service, _ := g.state()
	return catalog.Of(service)
}

// BaseNames returns those that the base is listed under: at least one.
func (g *Gate) BaseNames() []string {
	names := slices.DeleteFunc(slices.Clone(g.Names), func(name string) bool { return name == anyName })
	if len(names) == 0 {
		return []string{fallbackName}
	}
	return names
}

// Listing is a name that the server offers.
type Listing struct {
	Name string
	// Parent is the base's name for an adapter, and else empty.
	Parent  string
	Created time.Time
}

// Listed returns the base's names, at least one, and then the adapters'.
func (g *Gate) Listed() (listed []Listing) {
	for _, name := range g.BaseNames() {
		listed = append(listed, Listing{Name: name, Created: g.Started})
	}
	for _, adapter := range g.Adapters().Offered() {
		listed = append(listed, Listing{Name: adapter.Name, Parent: listed[0].Name, Created: adapter.Created})
	}
	return listed
}

// ListedNames returns the names in Listed.
func (g *Gate) ListedNames() (names []string) {
	for _, listing := range g.Listed() {
		names = append(names, listing.Name)
	}
	return names
}

// FindAdapter is Find for a name that the base must not answer to. It wraps catalog.ErrUnknown if no adapter does.
func (g *Gate) FindAdapter(ctx context.Context, field, name string) (model Model, err error) {
	model = Model{Name: name, label: name, gate: g}
	switch adapters := g.Adapters(); {
	case adapters == nil || slices.Contains(g.BaseNames(), name):
		return Model{}, catalog.ErrUnknown
	case !CallOf(ctx).admitted:
		// A probe needs no key, so it must not make the server load anything.
		if !adapters.Offers(name) {
			return Model{}, catalog.ErrUnknown
		}
	default:
		model.Service, err = adapters.Acquire(ctx, name)
		if broken, ok := errors.AsType[*invalid.Error](err); ok {
			err = fault.Invalid(field, "%s", broken.Reason)
		}
	}
	return model, err
}

// Find returns the model that answers to name, which may be empty. field is how the
// protocol spells it. An adapter stays the same version until ctx ends. Only a call
// that was admitted for Inference may use more of the model than its Name.
func (g *Gate) Find(ctx context.Context, field, name string) (Model, error) {
	if adapter, err := g.FindAdapter(ctx, field, name); !errors.Is(err, catalog.ErrUnknown) {
		return adapter, err
	}
	base, _ := g.state()
	if name == "" || slices.Contains(g.Names, name) || slices.Contains(g.Names, anyName) {
		first := g.BaseNames()[0]
		return Model{Service: base, Name: cmp.Or(name, first), label: first, gate: g}, nil
	}
	missing := fault.New(codes.NotFound, http.StatusNotFound, "no model is named %q; this server has %s", fault.Clip(name), strings.Join(g.Names, ", "))
	if catalog.Of(base) != nil {
		missing.Reason += ", and the adapters that /v1/models lists"
	}
	missing.Field = field
	return Model{}, missing
}
