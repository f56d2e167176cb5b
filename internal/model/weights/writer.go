package weights

import (
	"maps"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/storedmark"
	"bora/quant"
)

// Writer writes the stored format.
type Writer struct {
	// Files takes what a checkpoint has beside its weights and config.json.
	Files *checkpoint.Writer
}

// AddUnquantized writes the tables, in the type that they were published in, and the heads' norms.
func (w Writer) AddUnquantized(set *Set) error {
	layout := set.Config.Layout()
	for i, g := range layout.HeadGains {
		norm := set.Config.HeadNorms[i/2]
		gain := [][]float32{norm.QueryGain, norm.KeyGain}[i%2]
		if err := w.Files.Add(g.Name, FloatTensor(gain, len(gain))); err != nil {
			return err
		}
	}
	for _, t := range layout.Tables {
		part := set.Table(t).Parts[0]
		tensor := checkpoint.Tensor{Shape: []int{part.Rows, t.Cols}, Data: part.Data}
		for stored, dtype := range floatTypes {
			if dtype == part.DType {
				tensor.DType = stored
			}
		}
		if err := w.Files.Add(t.Name, tensor); err != nil {
			return err
		}
	}
	return nil
}

// AddLinear writes a spec whose matrix is in Stored.
func (w Writer) AddLinear(l arch.Linear, spec device.LinearSpec) error {
	for _, f := range storedFields(l, &spec) {
		if err := w.Files.Add(f.name, checkpoint.Tensor{DType: f.dtype, Shape: f.shape, Data: f.get()}); err != nil {
			return err
		}
	}
	return nil
}

// Commit makes the folder a checkpoint, with the original's config.json marked as stored.
func (w Writer) Commit(original configjson.Object, profile quant.Profile, parameters int64, calibrated bool) error {
	config := maps.Clone(original)
	mark := storedmark.Mark{Method: storedmark.Method, Calibrated: &calibrated}
	if err := config.Set("quantization_config", storedInfo{mark, storedVersion, profile, parameters}); err != nil {
		return err
	}
	return w.Files.Commit(config)
}
