package weights

import (
	"encoding/json"
	"math"
	"slices"
	"strings"
	"testing"

	"bora/internal/checkpoint"
	"bora/internal/model/configjson"
)

// The values are those of torch.float8_e4m3fn, float8_e5m2 and float8_e8m0fnu.
func TestByteValues(t *testing.T) {
	for dtype, want := range map[checkpoint.DType]map[byte]float64{
		checkpoint.F8E4M3: {0x00: 0, 0x01: 0x1p-9, 0x08: 0x1p-6, 0x38: 1, 0x78: 256, 0x7e: 448, 0xbc: -1.5, 0x7f: math.NaN(), 0xff: math.NaN()},
		checkpoint.F8E5M2: {0x01: 0x1p-16, 0x3c: 1, 0x7b: 57344, 0xc1: -2.5, 0x7d: math.NaN()},
		checkpoint.F8E8M0: {0x00: 0x1p-127, 0x7f: 1, 0x82: 8, 0xff: math.NaN()},
	} {
		for code, value := range want {
			if got := float64(byteValues[dtype][code]); got != value && !(math.IsNaN(got) && math.IsNaN(value)) {
				t.Errorf("%s %#x is %g, want %g", dtype, code, got, value)
			}
		}
	}
}

func TestFP8ScaleLayouts(t *testing.T) {
	const (
		plain      = `{"quant_method": "fp8"}`
		compressed = `{"quant_method": "compressed-tensors", "config_groups": {"group_0": {"weights": {"type": "float", "num_bits": 8, "block_structure": `
	)
	ones := checkpoint.Tensor{DType: checkpoint.F8E4M3, Shape: []int{2, 4}, Data: slices.Repeat([]byte{0x38}, 8)}
	scales := func(shape ...int) checkpoint.Tensor {
		count := 1
		for _, extent := range shape {
			count *= extent
		}
		return FloatTensor([]float32{2, 3, 5, 7}[:count], shape...)
	}
	for _, c := range []struct {
		method, suffix string
		scales         checkpoint.Tensor
		want           []float32
		refusal        string
	}{
		{plain, ".weight_scale_inv", scales(), slices.Repeat([]float32{2}, 8), ""},
		{plain, ".weight_scale", scales(1), slices.Repeat([]float32{2}, 8), ""},
		{`{"quant_method": "fbgemm_fp8"}`, ".weight_scale", scales(2, 1), []float32{2, 2, 2, 2, 3, 3, 3, 3}, ""},
		{compressed + `null}}}}`, ".weight_scale", scales(2), []float32{2, 2, 2, 2, 3, 3, 3, 3}, ""},
		{plain, ".weight_scale_inv", scales(2, 2), []float32{2, 2, 3, 3, 5, 5, 7, 7}, ""},
		{`{"quant_method": "fp8", "weight_block_size": [1, 3]}`, ".weight_scale_inv", scales(2, 2), []float32{2, 2, 2, 3, 5, 5, 5, 7}, ""},
		{compressed + `[3, 3]}}}}`, ".weight_scale", scales(1, 2), []float32{2, 2, 2, 3, 2, 2, 2, 3}, ""},
		{compressed + `"3x3"}}}}`, ".weight_scale", scales(1, 2), []float32{2, 2, 2, 3, 2, 2, 2, 3}, ""},
		{`null`, ".other", scales(), slices.Repeat([]float32{1}, 8), ""},
		{plain, ".other", scales(), nil, "m.weight_scale_inv is missing"},
		{plain, ".weight_scale", scales(1, 3), nil, "shape [1 3]"},
	} {
		var file Format
		if err := file.parse(configjson.Object{"quantization_config": json.RawMessage(c.method)}, nil); err != nil {
			t.Fatal(err)
		}
		found, err := file.fp8.takeScales(Tensors{"m" + c.suffix: c.scales}, "m", ones.Shape)
		if err != nil {
			if c.refusal == "" || !strings.Contains(err.Error(), c.refusal) {
				t.Errorf("%s with scales of %v: %v", c.method, c.scales.Shape, err)
			}
		} else if got := Floats(found.apply(ones)); !slices.Equal(got, c.want) {
			t.Errorf("%s with scales of %v gives %v, want %v", c.method, c.scales.Shape, got, c.want)
		}
	}
}
