package weights

import (
	"cmp"
	"fmt"
	"slices"
	"strings"

	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/storedmark"
	"bora/quant"
)

// Format is how a checkpoint's tensors are encoded.
type Format struct {
	stored storedInfo
	fp8    fp8Format
}

// StoredProfile is empty unless Bora stored the checkpoint.
func (f Format) StoredProfile() quant.Profile { return f.stored.Profile }

// StoredMark is zero unless Bora stored the checkpoint.
func (f Format) StoredMark() storedmark.Mark { return f.stored.Mark }

// ParseFormat accepts plain floats, FP8 and Bora's own stored format, and names any other.
func ParseFormat(config *arch.File) (format Format, err error) {
	err = format.parse(config.Settings, config.Text)
	return format, err
}

// quantization is the quantization_config of transformers' own FP8 (which
// Mistral and Qwen publish), FBGEMM, compressed-tensors or ModelOpt.
type quantization struct {
	Method    string `json:"quant_method"`
	Version   int    `json:"format_version"`
	Block     [2]int `json:"weight_block_size"`
	Algorithm string `json:"quant_algo"`
	Groups    map[string]struct {
		Weights struct {
			Type  string `json:"type"`
			Bits  int    `json:"num_bits"`
			Block any    `json:"block_structure"`
		} `json:"weights"`
	} `json:"config_groups"`
}

func (f *Format) parse(top, text configjson.Object) (err error) {
	if !top.Has("quantization_config") && text.Has("quantization_config") {
		top = text
	}
	var fields struct {
		Object configjson.Object `json:"quantization_config"`
	}
	var q quantization
	if err := top.Decode(&fields); err != nil {
		return err
	}
	if err := fields.Object.Decode(&q); err != nil {
		return fmt.Errorf("quantization_config: %w", err)
	}
	format, advice := cmp.Or(q.Method, "an unnamed method"), ""
	switch {
	case q.Method == storedmark.Method:
		f.stored, err = parseStoredInfo(q.Version, fields.Object)
		return err
	case top.Has("quantization"):
		format = "MLX"
	case len(fields.Object) == 0:
		return nil
	case q.isFP8():
		f.fp8 = fp8Format{declared: true, blocks: q.blocks()}
		// Rotated weights would load, and give nonsense.
		return fields.Object.Require(configjson.Only("transform_config", "{}"))
	case q.Method == "bitsandbytes" || fields.Object["load_in_4bit"] != nil || fields.Object["load_in_8bit"] != nil:
		format, advice = "bitsandbytes", "; or, in Python, AutoModelForCausalLM.from_pretrained(MODEL).dequantize().save_pretrained(FOLDER) converts this one"
	case q.Method == "awq" || q.Method == "gptq":
		format = strings.ToUpper(q.Method)
	}
	return fmt.Errorf("checkpoints quantized with %s are not supported, unless to FP8: use the original, which Bora quantizes to %s or %s itself%s",
		format, quant.S0, quant.Q4, advice)
}

func (q quantization) isFP8() bool {
	for _, group := range q.Groups {
		if group.Weights.Type != "float" || group.Weights.Bits != 8 {
			return false
		}
	}
	return q.Method == "fp8" || q.Method == "fbgemm_fp8" || q.Method == "modelopt" && q.Algorithm == "FP8" ||
		q.Method == "compressed-tensors" && len(q.Groups) > 0
}

func (q quantization) blocks() [][2]int {
	blocks := [][2]int{q.Block}
	for _, group := range q.Groups {
		// It is a list of two, or in older files a text such as "128x128".
		var block [2]int
		_, _ = fmt.Sscan(strings.NewReplacer("[", "", "]", "", "x", " ").Replace(fmt.Sprint(group.Weights.Block)), &block[0], &block[1])
		blocks = append(blocks, block)
	}
	return slices.DeleteFunc(blocks, func(block [2]int) bool { return min(block[0], block[1]) < 1 || max(block[0], block[1]) > arch.MaxWidth })
}
