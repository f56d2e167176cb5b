package model

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"slices"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/model/lora"
	"bora/internal/model/weights"
)

// OpenOptions are Open's optional inputs.
type OpenOptions struct {
	// LoRA is the folder or hub id of a PEFT adapter to merge into the weights.
	LoRA string
	// Progress gets download progress and notices. It may be nil.
	Progress io.Writer
	// CheckConfig, unless nil, may refuse a checkpoint before its weights are downloaded.
	CheckConfig func(Config) error
	// NoWeights gives a Source that has only its Config and Companions. It cannot be loaded, and needs no Close.
	NoWeights bool
}

const syntheticPrefix = "synthetic:"

// Open finds the model that ref names: a folder, a hub id with an optional
// @revision, an s3:// URL, or synthetic:SHAPE with an optional :LAYERS. An adapter
// stands for its base, merged with it: the model in the same folder, else the one
// that it names. Open downloads what is missing; an error wraps
// checkpoint.ErrUnreachable if the hub was needed and did not answer.
func Open(ctx context.Context, ref string, options OpenOptions) (*Source, error) {
	if description, ok := strings.CutPrefix(ref, syntheticPrefix); ok {
		if options.LoRA != "" {
			return nil, errors.New("a synthetic model takes no LoRA adapter")
		}
		return openSynthetic(description)
	}
	source, err := open(ctx, ref, options)
	if adapter, ok := errors.AsType[*checkpoint.AdapterError](err); ok && options.LoRA == "" && adapter.Base != "" {
		options.LoRA = ref
		if source, err = open(ctx, adapter.Base, options); err != nil {
			err = describeBase(ref, adapter, err)
		}
	}
	return source, err
}

func describeBase(ref string, adapter *checkpoint.AdapterError, err error) error {
	if adapter.BesideModel {
		return fmt.Errorf("%s holds a model and a LoRA adapter, which is merged into %q as in transformers: %w; to use the model alone, delete %s from a local copy",
			ref, adapter.Base, err, checkpoint.AdapterConfigFile)
	}
	return fmt.Errorf("%s is a LoRA adapter whose base_model_name_or_path is %q: %w", ref, adapter.Base, err)
}

func openSynthetic(description string) (*Source, error) {
	config, err := arch.Synthetic(description)
	if err != nil {
		return nil, err
	}
	s := &Source{}
	return s, s.adopt(weights.Synthetic(config), config.Attention())
}

// opener holds what Open learns on the way to a Source.
type opener struct {
	OpenOptions
	// adapter is nil unless one is merged.
	adapter *lora.Adapter
	config  *arch.File
	format  weights.Format
	// tolerated are the faults of a stored checkpoint.
	tolerated []string
}

// refuse makes an error of settings under which the replies would not be the ones meant.
// A stored checkpoint must open in every release, so it runs as it did when it was
// stored, with a warning. Quantize stores no new one with such settings.
func (o *opener) refuse(faults []string) error {
	if o.format.StoredProfile() == "" {
		return joinFaults(faults)
	}
	o.tolerated = append(o.tolerated, faults...)
	return nil
}

// StoredByFirstRelease is storedmark.Mark's ByFirstRelease.
func (s *Source) StoredByFirstRelease() bool { return s.format.StoredMark().ByFirstRelease() }

func joinFaults(faults []string) error {
	if len(faults) == 0 {
		return nil
	}
	return errors.New(strings.Join(faults, "; "))
}

func open(ctx context.Context, ref string, options OpenOptions) (_ *Source, err error) {
	o := opener{OpenOptions: options}
	resolving := checkpoint.Options{Progress: o.Progress, CheckConfig: o.readConfig, NoWeights: o.NoWeights}
	// The adapter is small, so its faults show before the base is downloaded.
	if o.LoRA != "" {
		if o.adapter, err = lora.Open(ctx, o.LoRA, o.Progress); err != nil {
			return nil, err
		}
		resolving.AdapterDir = o.adapter.Dir
	}
	folder, err := checkpoint.Resolve(ctx, ref, resolving)
	if err != nil {
		return nil, err
	}
	source, err := o.openFolder(folder)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", ref, err)
	}
	return source, nil
}

func (o *opener) readConfig(path string) (err error) {
	var settings configjson.Object
	if err := checkpoint.ReadJSON(path, &settings); err != nil {
		return err
	}
	if o.config, err = arch.Parse(settings); err == nil {
		o.format, err = weights.ParseFormat(o.config)
	}
	if err != nil {
		return fmt.Errorf("%s: %w", checkpoint.ConfigFile, err)
	}
	if err := o.refuse(o.config.Faults); err != nil {
		return err
	}
	if o.adapter != nil {
		if o.format.StoredProfile() != "" {
			return errors.New("an adapter cannot be merged into a stored checkpoint: give the original model")
		}
		if o.config, err = o.adapter.Reshape(o.config, findPadToken(o.adapter.Dir)); err != nil {
			return lora.Describe(o.LoRA, err)
		}
	}
	if o.CheckConfig == nil {
		return nil
	}
	return o.CheckConfig(o.config.Config)
}

func (o *opener) openFolder(folder checkpoint.Folder) (*Source, error) {
	s := &Source{
		Companions:    Companions{Dir: folder.Dir, SettingsFile: findFile(checkpoint.SettingsFile, folder.Dir), EndTokens: o.config.EndTokens},
		StoredProfile: o.format.StoredProfile(), modelDir: folder.Dir, settings: o.config.Settings, format: o.format, Files: folder.Files(),
	}
	var amend func(*weights.Draft) error
	var merged string
	dirs := []string{folder.Dir}
	if o.adapter != nil {
		s.Companions, merged, dirs = s.withAdapter(o.adapter.Dir), o.adapter.Digest, append(dirs, o.adapter.Dir)
		s.Files = append(s.Files, o.adapter.Files...)
		amend = func(base *weights.Draft) error { return lora.Describe(o.LoRA, o.adapter.Amend(base)) }
	}
	if folder.BesideAdapter && s.StoredProfile != "" {
		o.tolerated = append(o.tolerated, "the adapter in this folder is no part of the stored checkpoint, which runs as it was stored: --lora-modules can serve the adapter")
	}
	generation, err := s.readGeneration(o.config.Config, dirs...)
	if err = cmp.Or(err, o.refuse(generation.faults)); err != nil {
		return nil, err
	}
	if o.NoWeights {
		s.Config = o.config.Config
		return s, nil
	}
	set, err := weights.Open(folder, o.config.Config, o.format, amend)
	if err != nil {
		return nil, err
	}
	s.generationFile, s.Warnings = generation.file, slices.Concat(o.config.Warnings, o.tolerated, generation.warnings, set.Warnings)
	if err := s.adopt(set, s.settings, merged, s.EndTokens, s.Sampling); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return s, nil
}
