package doctor

import (
	"time"

	"bora/internal/device"
	"bora/internal/device/conformance"
	"bora/quant"
)

// wgmmaPatience is many times a layer's work. A kernel that waits on a barrier
// in vain never ends, and the driver does not stop it.
const wgmmaPatience = 2 * time.Minute

// wgmmaEdges end within a tile of 128 channels, a cluster of two tiles and a
// stage of 128 columns, which Mistral's layers never do.
var wgmmaEdges = []conformance.Layer{
	{Name: "one-stage", Profile: quant.S0, Rows: 37, Cols: 64, Bias: true},
	{Name: "ragged-gelu", Profile: quant.S0, Rows: 1600, Cols: 1600, Bias: true, Activation: device.GELU},
	{Name: "ragged-swiglu", Profile: quant.S0, Rows: 2 * 141, Cols: 200, Activation: device.SwiGLU, Narrow: true},
	{Name: "ragged-residual", Profile: quant.S0, Rows: 301, Cols: 1088, Accumulate: true},
}

func (e *examination) usesWGMMA() bool {
	card, ok := e.dev.(interface{ UsesWGMMA() bool })
	return ok && card.UsesWGMMA()
}
