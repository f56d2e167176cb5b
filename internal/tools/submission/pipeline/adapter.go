package pipeline

import (
	"context"
	"errors"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"reflect"
	"time"

	"bora/internal/checkpoint"
	"bora/internal/settings"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// What differs for an adapter that is deployed onto a running base.

// follow gives an adapter's place the present addresses of its base.
func (r *run) follow(place records.Deployment) (records.Deployment, error) {
	if spec.IsURL(place.Base) {
		place.URL = place.Base
	} else if place.Base != "" {
		base, err := r.Store.Get(place.Base)
		if err != nil {
			return place, err
		}
		place.URL, place.Addr = base.Deployment.URL, base.Deployment.Addr
	}
	return place, nil
}

// takeFromBase checks that the base is up, and fills in the record's fields that the base decides.
func (r *run) takeFromBase(ctx context.Context, record *records.Record) error {
	ref, root := record.Deployment.Base, record.Deployment.AdapterRoot
	record.Calibrate = ""
	if !spec.IsURL(ref) {
		base, err := r.Store.Get(ref)
		switch {
		case err != nil:
			return err
		case !base.Status.Serves():
			return fmt.Errorf("%s is %s", ref, base.Status)
		case base.Deployment.Kind != spec.Local || base.Deployment.AdapterRoot == "":
			return fmt.Errorf("%s takes no adapters: a base is submitted as a local deployment with deployment.adapter_root", ref)
		case record.ModelRepo != "" && record.ModelRepo != base.ModelRepo:
			return fmt.Errorf("%s serves %s, and model_repo is %s", ref, base.ModelRepo, record.ModelRepo)
		}
		root, record.ModelRepo, record.Calibrate = base.Deployment.AdapterRoot, base.ModelRepo, base.Calibrate
		record.Architecture, record.NumParameters = base.Architecture, base.NumParameters
		if err := shareRanking(record, base); err != nil {
			return err
		}
	}
	record.StoredModel = filepath.Join(root, record.ID)

	place, err := r.follow(record.Deployment)
	if err != nil {
		return err
	}
	server, err := deployer.Connect(record.ID, place)
	if err != nil {
		return err
	}
	defer server.Close()
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	models, err := server.Models(ctx)
	if err != nil || len(models) == 0 {
		return errors.Join(fmt.Errorf("%s is not serving", ref), err)
	}
	record.Profile = models[0].Profile
	return nil
}

// shareRanking gives an adapter its base's scorers, which it may repeat. With logprob it keeps the floors.
func shareRanking(adapter, base *records.Record) error {
	own := settings.File{RewardModel: adapter.RewardModel}
	if own.RewardModel == settings.DefaultModel || own.RewardModel == base.RewardModel {
		own.RewardModel = ""
	}
	if own.RewardModel != "" && own.RewardModel != settings.LogprobModel || adapter.Scorers != nil && !reflect.DeepEqual(adapter.Scorers, base.Scorers) {
		return fmt.Errorf("an adapter shares the reward_model and scorers of %s: leave them out, or leave out deployment.base to merge the adapter", base.ID)
	}
	shared := own.Over(settings.File{RewardModel: base.RewardModel, Scorers: base.Scorers})
	adapter.RewardModel, adapter.Scorers = shared.RewardModel, shared.Scorers
	return nil
}

// stageAdapter makes a copy, so that more training in the adapter's folder
// cannot change what is being rated. The server checks it against the base.
func (r *run) stageAdapter(ctx context.Context) (string, error) {
	folder, err := checkpoint.Resolve(ctx, r.spec.LoRA, checkpoint.Options{Adapter: true, Progress: r.Progress})
	if err != nil {
		return "", err
	}
	if err := r.removeStaging(); err != nil {
		return "", err
	}
	for _, file := range folder.Files() {
		name, err := filepath.Rel(folder.Dir, file)
		// A config.json beside an adapter is its base's.
		if err == nil && name != checkpoint.ConfigFile {
			err = copyFile(file, filepath.Join(r.staged(), name))
		}
		if err != nil {
			return "", err
		}
	}
	return "an adapter for " + r.record.Deployment.Base, r.stageSettings()
}

// copyFile follows a link, as the hub's cache has them, since a server reads nothing outside its root.
func copyFile(from, to string) error {
	source, err := os.Open(from)
	if err != nil {
		return err
	}
	defer source.Close()
	if err := os.MkdirAll(filepath.Dir(to), 0o777); err != nil {
		return err
	}
	destination, err := os.Create(to)
	if err != nil {
		return err
	}
	_, err = io.Copy(destination, source)
	return errors.Join(err, destination.Sync(), destination.Close())
}
