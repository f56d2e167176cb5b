package registry

import (
	"bytes"
	"cmp"
	"encoding/json"
	"fmt"
	"log/slog"
	"maps"
	"path/filepath"
	"reflect"
	"slices"
	"strconv"

	"bora/internal/model"
	"bora/internal/predict"
	"bora/internal/settings"
)

// baseSettings lays --reward-model over --config, and that over the model's own file.
func baseSettings(o *Options, source *model.Source) (settings.File, error) {
	storedPath := source.SettingsFile
	stored, err := settings.LoadStored(storedPath)
	switch {
	case err != nil && source.StoredProfile == "":
		return stored, err
	case err != nil && !o.HasConfig:
		return stored, fmt.Errorf("%w; correct this file, or give --config to replace it", err)
	case err != nil:
		// A stored checkpoint must open in every release, also where its files cannot be edited.
		o.Logger.Warn("--config replaces the checkpoint's settings, which cannot be read", "error", err)
		stored = settings.File{}
	case storedPath != "":
		o.Logger.Info("using the settings that are stored with the model, where no flag or --config sets them", "file", storedPath)
	}
	file, err := o.Settings.Over(stored).WithRewardModel(o.RewardModel)
	if err != nil || o.Settings.Scorers != nil {
		return file, err
	}
	// Whoever published the model must not get to read the chats, or to show a client this machine's files.
	if reward := (settings.Scorer{Model: file.RewardModel}); reward.IsService() && reward.Model != o.RewardModel && reward.Model != o.Settings.RewardModel {
		return file, fmt.Errorf("%s: reward_model is a URL, which would get every conversation: give it to --reward-model if you trust it, or give that flag another model or logprob", storedPath)
	}
	for i, scorer := range file.Scorers {
		template := scorer.TemplateFile()
		if scorer.IsService() && scorer.Model != o.RewardModel || scorer.APIKeyEnv != "" || template != "" && !filepath.IsLocal(template) {
			return file, fmt.Errorf("%s: the scorer %q has a URL, a key or a template outside the model's folder: list the scorers in --config if you trust them", storedPath, scorer.Name)
		}
		if template != "" {
			file.Scorers[i].Template = filepath.Join(filepath.Dir(storedPath), template)
		}
	}
	return file, nil
}

// adapterSettings lays an adapter's own file over the base's settings. Adapters share the server's
// scorers, so one may only repeat those, or ask for logprob.
func adapterSettings(base settings.File, path string) (settings.File, error) {
	own, err := settings.LoadStored(path)
	if err != nil {
		return own, err
	}
	if own.RewardModel == base.RewardModel {
		own.RewardModel = ""
	}
	if !slices.Contains([]string{"", settings.LogprobModel}, own.RewardModel) {
		return own, fmt.Errorf("%s has a reward_model of its own, but adapters share the server's: start the server with that --reward-model, or take the key out", filepath.Base(path))
	}
	if own.Scorers != nil && !reflect.DeepEqual(own.Scorers, base.Scorers) {
		return own, fmt.Errorf("%s has scorers of its own, but adapters share the server's: list the same in the server's --config, or take the key out", filepath.Base(path))
	}
	own.Scorers = nil
	file := own.Over(base)
	if err := file.Validate(); err != nil {
		return file, fmt.Errorf("%s, with the base's settings: %w", filepath.Base(path), err)
	}
	return file, nil
}

// defaults lays a variant's settings over those of its generation_config.json.
func (v variant) defaults() (settings.Params, error) {
	own := v.Sampling
	checkpoint := settings.Params{
		Temperature: widen(own.Temperature), GreedyAlone: own.Greedy, TopP: widen(own.TopP), MinP: widen(own.MinP), TopK: own.TopK,
		RepetitionPenalty: widen(own.RepetitionPenalty), MaxOutputTokens: own.MaxOutputTokens, MinOutputTokens: own.MinOutputTokens,
		StoppingWords: own.StopStrings, BannedTokens: own.SuppressedTokens,
	}
	if v.text.tokenizer == nil && len(own.StopStrings)+len(own.BannedSequences) > 0 {
		return checkpoint, fmt.Errorf("generation_config.json has stop_strings or bad_words_ids, which need a tokenizer: --tokenizer can name one")
	}
	for _, ids := range own.BannedSequences {
		checkpoint.BadWords = append(checkpoint.BadWords, v.text.tokenizer.Decode(ids, true))
	}
	params := v.file.GenerationParams.Over(checkpoint)
	if err := params.Validate(); err != nil {
		return params, fmt.Errorf("generation_config.json: %w; a --config file can override it", err)
	}
	return params, nil
}

// dropUnusableDefaults is for what the first release stored, which must open in every release. It
// did not read these settings, so one that is past Bora's limits stays off, as it was then.
func (v *variant) dropUnusableDefaults() {
	all, kept := v.Sampling, &v.Sampling
	kept.MinOutputTokens, kept.StopStrings, kept.SuppressedTokens, kept.BannedSequences = nil, nil, nil, nil
	if _, err := v.defaults(); err != nil {
		return
	}
	for _, restore := range []func(){
		func() { kept.MinOutputTokens = all.MinOutputTokens },
		func() { kept.StopStrings = all.StopStrings },
		func() { kept.SuppressedTokens = all.SuppressedTokens },
		func() { kept.BannedSequences = all.BannedSequences },
	} {
		before := *kept
		restore()
		if _, err := v.defaults(); err != nil {
			v.logger.Warn("the stored checkpoint runs without one of its defaults, as when it was stored", "error", err)
			*kept = before
		}
	}
}

// widen keeps 0.9 from being shown as 0.8999999761581421.
func widen(value *float32) *float64 {
	if value == nil {
		return nil
	}
	wide, _ := strconv.ParseFloat(fmt.Sprint(*value), 64) // Any printed float parses.
	return &wide
}

func logDefaults(logger *slog.Logger, info predict.Info) error {
	defaults := settings.Params{}.WithDefaults(info.Defaults)
	defaults.MaxOutputTokens = cmp.Or(defaults.MaxOutputTokens, new(settings.DefaultOutputTokens))
	encoded, err := json.Marshal(defaults)
	if err != nil {
		return err
	}
	var shown map[string]any
	decoder := json.NewDecoder(bytes.NewReader(encoded))
	decoder.UseNumber() // A seed may not fit a float64.
	if err := decoder.Decode(&shown); err != nil {
		return err
	}
	// Outside the first group, a setting that nobody has set is off.
	for _, setting := range settings.Table {
		if setting.Group != settings.Table[0].Group && !slices.Contains(info.Configured, setting.Name) {
			delete(shown, setting.Name)
		}
	}
	attributes := []any{"max_context", info.MaxContext}
	for _, name := range slices.Sorted(maps.Keys(shown)) {
		attributes = append(attributes, name, shown[name])
	}
	logger.Info("defaults", append(attributes, "system_fingerprint", info.Fingerprint)...)
	return nil
}
