// Package storedmark tells a checkpoint that Bora stored from any other, and which release
// stored it. It imports nothing, so that the tokenizer can use it.
package storedmark

// Method is the quant_method of a checkpoint that Bora stored.
const Method = "bora"

// Mark is part of config.json's quantization_config.
type Mark struct {
	Method string `json:"quant_method"`
	// Calibrated says whether activations chose the scales. The first release did not record it.
	Calibrated *bool `json:"calibrated"`
}

// IsStored reports whether Bora stored the checkpoint.
func (m Mark) IsStored() bool { return m.Method == Method }

// ByFirstRelease reports whether the checkpoint may have files that Bora no longer accepts: a
// tokenizer that only its class's rules can read, or defaults past Bora's limits. It must still
// open, and cannot be rewritten, since it has checksums and may be read-only. So the tokenizer's
// loader and the registry each fall back to what that release did.
func (m Mark) ByFirstRelease() bool { return m.IsStored() && m.Calibrated == nil }
