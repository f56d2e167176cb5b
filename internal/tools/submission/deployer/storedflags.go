package deployer

import (
	"path/filepath"

	"bora/internal/settings"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// ServerFlags are those that a submission's server starts with, also after its teardown. A cluster's
// leave out --config, which is the file that is stored with the model.
func ServerFlags(place records.Deployment, folder string) (flags []string, err error) {
	switch place.Kind {
	case spec.Local:
		err = readJSON(filepath.Join(folder, flagsFile), &flags)
		flags = migrateFlags(flags)
	case spec.KServe:
		var manifest struct {
			Spec struct {
				Predictor struct{ Model struct{ Args []string } }
			}
		}
		err = readJSON(filepath.Join(folder, manifestFile), &manifest)
		_, flags = spawn.CutFlag(manifest.Spec.Predictor.Model.Args, "--config")
	}
	return flags, err
}

// migrateFlags rewrites a record's flags so that they start the same server as when they were stored.
// Stored flags may rely on three rules that `bora serve` does not have: the last value of a repeated
// flag counts, a config file's reward_model wins over --reward-model, and `default` without that flag
// means logprob.
func migrateFlags(flags []string) []string {
	for name := spawn.RepeatedFlag(flags); name != ""; name = spawn.RepeatedFlag(flags) {
		last, rest := spawn.CutFlag(flags, name)
		flags = append(rest, name+"="+last)
	}
	path, _ := spawn.CutFlag(flags, "--config")
	config, _ := settings.Load(path) // The server names any fault of the file.
	switch {
	case config.RewardModel == settings.DefaultModel:
		flags = spawn.WithDefaults(flags, "--reward-model="+settings.LogprobModel)
	case config.RewardModel != "" && config.Scorers == nil:
		_, flags = spawn.CutFlag(flags, "--reward-model")
	}
	return flags
}
