package pipeline

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/model"
	"bora/internal/textfile"
	"bora/internal/tools/spawn"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/spec"
)

// The stages that make and store the model.

// checkLengths refuses what the stress check could not send, before any weights are fetched.
func (r *run) checkLengths(config model.Config) error {
	if load := r.record.Profiler; load.InputTokens+load.OutputTokens > config.MaxPositions {
		return fmt.Errorf("%d tokens in and %d out exceed the model's context of %d: lower max_input_tokens or max_output_tokens in generation_params, or the lengths in profiler",
			load.InputTokens, load.OutputTokens, config.MaxPositions)
	}
	return nil
}

// staging is the folder in which the model is made. For a local store it is on
// the same disk, so that the model appears there whole, by one rename.
func (r *run) staging() string {
	if stored := r.record.StoredModel; filepath.IsAbs(stored) {
		return filepath.Join(filepath.Dir(stored), "."+r.record.ID+".staging")
	}
	return filepath.Join(r.Store.Folder(r.record.ID), "staging")
}

func (r *run) staged() string { return filepath.Join(r.staging(), "model") }

// removeStaging does not fail for a storage path at which nothing could be made.
func (r *run) removeStaging() error {
	if _, err := os.Lstat(r.staging()); err != nil {
		return nil //nolint:nilerr // No folder can be reached there.
	}
	return os.RemoveAll(r.staging())
}

// isWhole relies on a checkpoint's configuration being the last of its files to appear.
func (r *run) isWhole(folder string) bool {
	config := checkpoint.ConfigFile
	if r.record.Deployment.Kind == spec.Adapter {
		config = checkpoint.AdapterConfigFile
	}
	_, err := os.Stat(filepath.Join(folder, config))
	return err == nil
}

// quantize runs in a process of its own, which gives the card back whole when it ends.
func (r *run) quantize(ctx context.Context) (string, error) {
	if !r.isWhole(r.staged()) {
		if err := os.MkdirAll(r.staging(), 0o777); err != nil {
			return "", err
		}
		command := exec.Command(r.Executable, "quantize", "--profile="+r.record.Profile, "--lora="+r.spec.LoRA,
			"--calibrate="+r.spec.Calibrate, "--device="+cmp.Or(r.spec.Device, "auto"), "--", r.spec.ModelRepo, r.staged())
		var said bytes.Buffer
		command.Stderr = io.MultiWriter(r.Progress, &said)
		err := spawn.Run(ctx, command)
		for line := range strings.Lines(said.String()) {
			if warning, found := strings.CutPrefix(strings.TrimSpace(line), "warning: "); found {
				r.warn(warning)
			}
		}
		if err != nil {
			return "", fmt.Errorf("%s (%w)", textfile.LastWords(said.String()), err)
		}
	}
	return r.record.Profile, r.stageSettings()
}

// stageSettings lays the submission's settings over those that came with the staged model.
func (r *run) stageSettings() error {
	path := filepath.Join(r.staged(), deployer.ConfigFile)
	own := path
	if _, err := os.Stat(path); errors.Is(err, fs.ErrNotExist) {
		own = ""
	}
	merged, err := r.spec.SettingsOver(own)
	if err != nil {
		return err
	}
	return deployer.WriteJSON(path, merged)
}

func (r *run) upload(ctx context.Context) (string, error) {
	stored := r.record.StoredModel
	switch {
	case strings.HasPrefix(stored, "s3://"):
		return stored, checkpoint.Upload(ctx, r.staged(), stored, r.Progress)
	case r.isWhole(stored):
		return stored, nil
	}
	return stored, os.Rename(r.staged(), stored)
}
