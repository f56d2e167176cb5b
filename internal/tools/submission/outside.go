package submission

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net/url"
	"path"
	"time"

	"bora/bench"
	"bora/internal/tools/arena"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/pipeline"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// AddOutside enters an OpenAI-style endpoint as a deployed submission, once it has
// answered a greeting. name may be empty.
func AddOutside(ctx context.Context, store *records.Store, name string, place records.Deployment, asAnchor bool) (*records.Record, error) {
	place.Kind = spec.Outside
	if address, err := url.Parse(place.URL); err == nil && address.User != nil {
		return nil, errors.New("the URL would be stored with its password: name the variable that holds the key with --api-key-env")
	}
	for _, ours := range []string{"model", "messages", "stream"} {
		if _, set := place.Params[ours]; set {
			return nil, fmt.Errorf("--params cannot set %s", ours)
		}
	}
	var err error
	if place.Model, err = greet(ctx, place); err != nil {
		return nil, err
	}
	record := &records.Record{
		ID:         pipeline.NewID(cmp.Or(name, path.Base(place.Model)), "url"),
		Status:     records.Deployed,
		Timestamp:  time.Now().UTC().Truncate(time.Second),
		ModelRepo:  place.Model,
		Deployment: place,
		Stages:     []records.Stage{},
		GPUCounts:  map[string]int{},
		Latencies:  []bench.Latency{},
	}
	err = store.Write(func(tx *records.Tx) error {
		if err := tx.Add("", record); err != nil || !asAnchor {
			return err
		}
		return changeRules(tx, func(rules *records.Rules) { rules.Anchor = record.ID })
	})
	if err == nil && asAnchor {
		_, err = NewRater(store).Rate()
	}
	return record, err
}

// greet returns the name of the model that answered.
func greet(ctx context.Context, place records.Deployment) (string, error) {
	server, err := deployer.Connect("", place)
	if err != nil {
		return "", err
	}
	defer server.Close()
	ctx, cancel := context.WithTimeout(ctx, 2*time.Minute)
	defer cancel()
	if place.Model != "" {
		_, err = server.Answer(ctx, arena.Input{Messages: []arena.Message{{Role: "user", Content: "Hello."}}})
		return place.Model, err
	}
	models, err := server.Models(ctx)
	if err != nil {
		return "", err
	}
	if len(models) != 1 || models[0].ID == "" {
		return "", fmt.Errorf("the server lists %d models: choose one with --model", len(models))
	}
	place.Model = models[0].ID
	return greet(ctx, place)
}
