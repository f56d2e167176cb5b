// Package serving has the two calls of package server that are for Bora's own packages. They
// take internal types, which no other module can make, so server does not export them. It sets
// them here when it is linked in.
package serving

import (
	"context"

	"bora/internal/predict"
	"bora/internal/tools/arena"
)

// Ports is a *server.Server, which this package cannot import.
type Ports interface {
	HTTPAddr() string
	Shutdown(ctx context.Context) error
}

var (
	// Ready starts serving a model that has loaded and warmed up.
	Ready func(ports Ports, service predict.Service)
	// ListenArena opens the one port of `bora arena`, ready at once. config is a server.Config.
	ListenArena func(config any, service arena.Service) (Ports, error)
)
