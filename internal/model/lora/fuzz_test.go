package lora

import (
	"math"
	"testing"

	"bora/internal/model/configjson"
	"bora/internal/testkit/testmodel"
)

func FuzzAdapterConfig(f *testing.F) {
	testmodel.FuzzJSON(f, "adapter_config.json", func(t *testing.T, s configjson.Object) {
		config, err := parseAdapterConfig(s)
		if err != nil {
			return
		}
		if rank, scale := config.scale("model.layers.0.self_attn.v_proj"); rank > 0 && math.IsNaN(float64(scale)) {
			t.Errorf("rank %d has scale %g", rank, scale)
		}
	})
}
