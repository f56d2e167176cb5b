package submission

import (
	"context"
	"errors"
	"sync"
	"time"

	"bora/internal/rank"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/pipeline"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// Health is whether a deployment answers at this moment. It is never stored.
type Health string

// It is Unknown where we lack the key with which to ask. With ScorerDown the
// server answers, but cannot rank its replies as submitted.
const (
	Up         Health = "up"
	Down       Health = "down"
	ScorerDown Health = "scorer_down"
	Unknown    Health = "unknown"
)

// Observed is a record with its server's health, if it should have a server.
type Observed struct {
	*records.Record
	Health       Health `json:"health,omitempty"`
	HealthReason string `json:"health_reason,omitempty"`
}

// Restartable reports whether the server is down, and ours to start.
func (o Observed) Restartable() bool { return o.Health == Down && o.Deployment.Kind != spec.Outside }

// Observe asks all their servers at once.
func Observe(ctx context.Context, all ...*records.Record) []Observed {
	observed := make([]Observed, len(all))
	var probes sync.WaitGroup
	for i, record := range all {
		o := &observed[i]
		if o.Record = record; !record.Status.Serves() || record.Deployment.URL == "" {
			continue
		}
		probes.Go(func() {
			switch err := probe(ctx, record); {
			case err == nil:
				o.Health = Up
			case errors.Is(err, deployer.ErrScorerDown):
				o.Health, o.HealthReason = ScorerDown, err.Error()
			case errors.Is(err, deployer.ErrNoKey), errors.Is(err, errBusy):
				o.Health, o.HealthReason = Unknown, err.Error()
			default:
				o.Health, o.HealthReason = Down, err.Error()
			}
		})
	}
	probes.Wait()
	return observed
}

// rankingTimeout outlasts the time that a server by default gives a scoring service.
const rankingTimeout = 10 * time.Second

var errBusy = errors.New("it answers, but is too busy to show whether its scorers do")

// probe also has a server that may have scorers rank one token.
func probe(ctx context.Context, record *records.Record) error {
	place := record.Deployment
	unscored := place.Kind == spec.Outside || record.RankedBy == rank.ByLogprob && len(record.Scorers) == 0 && !spec.IsURL(place.Base)
	if err := deployer.Probe(ctx, record.ID, place); err != nil || unscored {
		return err
	}
	server, err := deployer.Connect(record.ID, place)
	if err != nil {
		return err
	}
	defer server.Close()
	ctx, cancel := context.WithTimeout(ctx, rankingTimeout)
	defer cancel()
	switch _, err = server.RankedBy(ctx); {
	case errors.Is(err, deployer.ErrScorerDown):
		return err
	case errors.Is(err, context.DeadlineExceeded):
		return errBusy
	}
	// A full queue, or a refusal of this one token, is no fault of a server that has just answered.
	return nil
}

// Restart starts what is down of a submission's server and the adapters in it.
func Restart(ctx context.Context, id string, options pipeline.Options) (*records.Record, error) {
	record, err := options.Store.Get(id)
	if err != nil {
		return nil, err
	}
	base := id
	if onto := record.Deployment.Base; onto != "" && !spec.IsURL(onto) && record.Status.Serves() {
		base = onto
	}
	if err := pipeline.Restart(ctx, base, options); err != nil {
		return nil, err
	}
	adapters, failures := adaptersOn(options.Store, base)
	for _, adapter := range adapters {
		failures = errors.Join(failures, pipeline.Restart(ctx, adapter, options))
	}
	record, err = options.Store.Get(id)
	return record, errors.Join(failures, err)
}
