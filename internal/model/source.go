// Package model turns a checkpoint into a forward pass, written once for all back
// ends. It joins three packages beneath it: arch knows the families and their
// shapes, weights supplies the matrices, and lora changes them.
//
// Open touches no device, and any goroutine may call it. Load and Quantize must
// be called by the goroutine that owns the device, to which a Model belongs too.
package model

import (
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
	"bora/quant"
)

// OpenOptions are Open's optional inputs.
type OpenOptions struct {
	// LoRA is the folder or hub id of a PEFT adapter to merge into the weights.
	LoRA string
	// Progress gets download progress and notices. It may be nil.
	Progress io.Writer
	// CheckConfig, unless nil, may refuse a checkpoint before its weights are downloaded.
	CheckConfig func(Config) error
}

// Config is the shape of a model.
type Config = arch.Config

// Source is a model whose files are at hand and agree with its configuration.
type Source struct {
	Config Config
	Companions
	// StoredProfile is the profile that Quantize stored, or empty.
	StoredProfile quant.Profile
	// Parameters counts the values in the language model's tensors, a tied head's once.
	Parameters int64
	// Warnings are for the user, at start-up.
	Warnings []string

	weights *weights.Set
	// modelDir has the weights. It is empty for a synthetic model.
	modelDir string
	// settings is config.json, as changed by an adapter.
	settings    configjson.Object
	fingerprint string
}

// Fingerprint is a digest, in hex, of the weights, a merged adapter, config.json
// with its stored profile, and what counts in generation_config.json. Paths and
// file times do not enter it, nor do the tokenizer, the templates or LoadOptions.
// Large tensors are only sampled: checkpoint.Weights.Digest says what that misses.
func (s *Source) Fingerprint() string { return s.fingerprint }

const syntheticPrefix = "synthetic:"

// Open finds the model that ref names: a folder, a hub id with an optional
// @revision, an s3:// URL, or synthetic:SHAPE with an optional :LAYERS. An adapter
// stands for the base that it names, merged with it. Open downloads what is
// missing; an error wraps checkpoint.ErrUnreachable if the hub was needed and did
// not answer.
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
			err = fmt.Errorf("%s is a LoRA adapter whose base_model_name_or_path is %q: %w", ref, adapter.Base, err)
		}
	}
	return source, err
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
}

func open(ctx context.Context, ref string, options OpenOptions) (_ *Source, err error) {
	o := opener{OpenOptions: options}
	// The adapter is small, so its faults show before the base is downloaded.
	if o.LoRA != "" {
		if o.adapter, err = lora.Open(ctx, o.LoRA, o.Progress); err != nil {
			return nil, err
		}
	}
	folder, err := checkpoint.Resolve(ctx, ref, checkpoint.Options{Progress: o.Progress, CheckConfig: o.readConfig})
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
		StoredProfile: o.format.StoredProfile(), Warnings: o.config.Warnings, modelDir: folder.Dir, settings: o.config.Settings,
	}
	var amend func(*weights.Draft) error
	var merged string
	if o.adapter != nil {
		s.Companions, s.Warnings, merged = s.withAdapter(o.adapter.Dir), append(s.Warnings, o.adapter.Warnings...), o.adapter.Digest
		amend = func(base *weights.Draft) error { return lora.Describe(o.LoRA, o.adapter.Amend(base)) }
	}
	if findFile(checkpoint.AdapterConfigFile, s.modelDir) != "" && (o.adapter == nil || o.adapter.Dir != s.modelDir) {
		s.Warnings = append(s.Warnings, "the model's folder also holds an adapter, which is not applied: unless it is merged already, give the same folder as --lora")
	}
	warnings, err := s.readGeneration(folder.Dir, o.config.Config)
	if err != nil {
		return nil, err
	}
	set, err := weights.Open(folder, o.config.Config, o.format, amend)
	if err != nil {
		return nil, err
	}
	s.Warnings = slices.Concat(s.Warnings, warnings, set.Warnings)
	if err := s.adopt(set, s.settings, merged, s.EndTokens, s.Sampling); err != nil {
		return nil, errors.Join(err, set.Close())
	}
	return s, nil
}

// adopt makes the weights the source's. With them, the identity makes its fingerprint.
func (s *Source) adopt(set *weights.Set, identity ...any) (err error) {
	s.weights, s.Config, s.Parameters = set, set.Config, set.Parameters
	s.fingerprint, err = configjson.Digest(set.Digest, identity)
	return err
}

// Profile returns the profile that the model runs in when the user asks for
// requested. Empty asks for the stored one, else s0.
func (s *Source) Profile(requested quant.Profile) (quant.Profile, error) {
	switch {
	case s.StoredProfile == "" && requested == "":
		return quant.S0, nil
	case s.StoredProfile == "":
		return quant.ParseProfile(string(requested))
	case requested == "" || requested == s.StoredProfile:
		return s.StoredProfile, nil
	}
	return "", fmt.Errorf("this checkpoint is stored in profile %s and cannot run in %s: leave --profile out, or start from the original model", s.StoredProfile, requested)
}

// Close unmaps the weights, on which no loaded model depends.
func (s *Source) Close() error { return s.weights.Close() }
