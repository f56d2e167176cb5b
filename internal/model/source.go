// Package model turns a checkpoint into a forward pass, written once for all back
// ends. It joins three packages beneath it: arch knows the families and their
// shapes, weights supplies the matrices, and lora changes them.
//
// Open touches no device, and any goroutine may call it. Load and Quantize must
// be called by the goroutine that owns the device, to which a Model belongs too.
package model

import (
	"fmt"

	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/model/weights"
	"bora/quant"
)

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
	// Files are the paths of the checkpoint's, and then a merged adapter's.
	Files []string

	weights *weights.Set
	// modelDir has the weights. It is empty for a synthetic model.
	modelDir string
	// generationFile is the path of the generation_config.json that gave Sampling, or empty.
	generationFile string
	format         weights.Format
	// settings is config.json, as changed by an adapter.
	settings    configjson.Object
	fingerprint string
}

// Fingerprint is a digest, in hex, of the weights, a merged adapter, config.json
// with its stored profile, and what counts in generation_config.json. Paths and
// file times do not enter it, nor do the tokenizer, the templates or LoadOptions.
// Large tensors are only sampled: checkpoint.Weights.Digest says what that misses.
func (s *Source) Fingerprint() string { return s.fingerprint }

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
