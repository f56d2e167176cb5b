package submission

import (
	"cmp"
	"context"
	"errors"
	"io"
	"log/slog"
	"strconv"

	"bora/internal/predict"
	"bora/internal/registry"
	"bora/internal/settings"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// openRenderer reads a submission's files as its server does.
func openRenderer(ctx context.Context, store *records.Store, record *records.Record, export ExportOptions) (_ predict.Renderer, err error) {
	var adapter string
	if place := record.Deployment; place.Kind == spec.Adapter {
		if spec.IsURL(place.Base) {
			return nil, errors.New("its base is no submission, so the settings that it inherits are not known: name another")
		}
		adapter = record.StoredModel
		if record, err = store.Get(place.Base); err != nil {
			return nil, err
		}
	}
	if record.StoredModel == "" {
		return nil, errors.New("it has no stored model: name a submission that bora submit deployed")
	}
	flags, err := deployer.ServerFlags(record.Deployment, store.Folder(record.ID))
	if err != nil {
		return nil, err
	}
	flag := func(name string) string {
		value, _ := spawn.CutFlag(flags, name)
		return value
	}
	progress := cmp.Or(export.Progress, io.Discard)
	options := registry.Options{
		Model: record.StoredModel, Tokenizer: flag("--tokenizer"), ChatTemplate: flag("--chat-template"), HasConfig: flag("--config") != "",
		RewardModel: flag("--reward-model"), RewardTemplate: flag("--reward-template"), RewardBase: cmp.Or(export.RewardBase, flag("--reward-base")),
		Logger: slog.New(slog.NewTextHandler(progress, &slog.HandlerOptions{Level: slog.LevelWarn})), Progress: progress,
	}
	// The server has taken these, so each is a number or is not there.
	options.MaxContext, _ = strconv.Atoi(flag("--max-context"))
	options.KVTokens, _ = strconv.Atoi(flag("--kv-tokens"))
	if options.HasConfig {
		if options.Settings, err = settings.Load(flag("--config")); err != nil {
			return nil, err
		}
	}
	return registry.OpenRenderer(ctx, options, adapter)
}
