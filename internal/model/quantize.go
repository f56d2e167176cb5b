package model

import (
	"context"
	"errors"
	"fmt"
	"maps"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/internal/model/weights"
	"bora/quant"
)

// defaultShardBytes bounds the quantized weights that are in memory at once.
const defaultShardBytes = 1 << 30

// QuantizeOptions are Quantize's optional inputs.
type QuantizeOptions struct {
	// Profile may be empty, for s0.
	Profile     quant.Profile
	Calibration Calibration
	// Progress, unless nil, is called after each matrix.
	Progress func(done, total int)
	// ShardBytes may be 0, for 1 GiB.
	ShardBytes int
}

// Quantize stores the source in a new folder that Open reads, with its
// configuration, tokenizer and chat template. The destination must be absent or
// an empty folder, and is not a checkpoint until it is whole.
func Quantize(ctx context.Context, dev device.Device, source *Source, destination string, options QuantizeOptions) (err error) {
	switch {
	case source.StoredProfile != "":
		return fmt.Errorf("the source is already stored in profile %s: quantize the original model", source.StoredProfile)
	case source.modelDir == "":
		return errors.New("a synthetic model cannot be stored: serve it by its name")
	}
	profile, err := source.Profile(options.Profile)
	if err != nil {
		return err
	}
	if options.ShardBytes == 0 {
		options.ShardBytes = defaultShardBytes
	}
	writer, err := checkpoint.NewWriter(destination, options.ShardBytes)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, writer.Close()) }()

	stored := weights.Writer{Files: writer}
	if err := source.storeCompanions(writer); err != nil {
		return err
	}
	if err := stored.AddUnquantized(source.weights); err != nil {
		return err
	}
	done, total := 0, len(source.Config.Layout().Linears)
	err = source.eachLinear(ctx, dev, profile, options.Calibration, func(l arch.Linear, spec device.LinearSpec) (_ device.LinearSpec, err error) {
		if spec.Stored, err = dev.Quantize(spec.Floats, spec.Profile); err != nil {
			return spec, err
		}
		spec.Floats = device.Floats{} // A merged matrix is large.
		if err := stored.AddLinear(l, spec); err != nil {
			return spec, err
		}
		if done++; options.Progress != nil {
			options.Progress(done, total)
		}
		return spec, nil
	})
	if err != nil {
		return err
	}
	settings := maps.Clone(source.settings)
	if source.generationFile != findFile(checkpoint.GenerationFile, source.modelDir) {
		// The adapter's file replaces the base's, whose end tokens still count.
		if err := settings.Set("eos_token_id", source.EndTokens); err != nil {
			return err
		}
	}
	return stored.Commit(settings, profile, source.Parameters, source.calibrated(profile, options.Calibration) == Calibrated)
}
