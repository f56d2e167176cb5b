// Package deployer starts, watches and removes the server of a submission: a
// local process, a KServe InferenceService, or an adapter in another's server.
// Each outlives this process and is found again from its record. The caller holds
// the submission's claim, and calls a Deployer from one goroutine.
package deployer

import (
	"cmp"
	"context"
	"fmt"

	"bora/internal/checkpoint"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// ConfigFile holds the server's --config. It is stored with the model, which
// takes it to wherever that is served.
const ConfigFile = checkpoint.SettingsFile

// Deployer is one submission's deployment. Each method may be repeated.
type Deployer interface {
	// Check finds out, before the model is made, whether it could be deployed. It changes nothing.
	Check(ctx context.Context, s *spec.Spec, storedModel string) error
	// Template writes, into the submission's folder, what Deploy will start.
	Template(ctx context.Context, s *spec.Spec, storedModel string) error
	Deploy(ctx context.Context) error
	// Exists reports whether what Deploy started is still there.
	Exists(ctx context.Context) (bool, error)
	// WaitReady returns where the server answers, once it does.
	WaitReady(ctx context.Context) (Endpoint, error)
	// Warnings returns those that its server has logged.
	Warnings(ctx context.Context) ([]string, error)
	// Remove does nothing if nothing is deployed.
	Remove(ctx context.Context) error
}

// Endpoint is a server's HTTP root and, if that can be reached, its gRPC address.
type Endpoint struct{ URL, Addr string }

// Locate settles where a submission will be deployed. Recording that before
// anything starts lets a later process remove it, whenever this one is killed.
func Locate(ctx context.Context, d spec.Deployment) (records.Deployment, error) {
	if d.Kind == spec.KServe {
		return locateCluster(ctx, d.Cluster)
	}
	return records.Deployment{Kind: cmp.Or(d.Kind, spec.Local), Base: d.Base, AdapterRoot: d.AdapterRoot}, nil
}

// New returns the deployer for a recorded place. executable is the bora that a
// local deployment runs, and folder the submission's own. An adapter's place
// has its base's present URL and address.
func New(place records.Deployment, id, folder, executable string) (Deployer, error) {
	switch place.Kind {
	case spec.Local:
		return &local{id: id, folder: folder, executable: executable, before: place}, nil
	case spec.Adapter:
		return &adapter{id: id, folder: folder, baseName: place.Base, base: Endpoint{URL: place.URL, Addr: place.Addr}}, nil
	case spec.KServe:
		return &kserve{id: id, folder: folder, place: place}, nil
	}
	return nil, fmt.Errorf("this release knows no deployment of the kind %q", place.Kind)
}
