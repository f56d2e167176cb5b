package arch

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"slices"

	"bora/internal/model/configjson"
)

// key is the decoder's spelling of one of Llama's settings.
func (d *decoder) key(llamas string) string { return cmp.Or(d.keys[llamas], llamas) }

// parseDecoder reads the language model's shape from its completed settings.
func (f *File) parseDecoder(s configjson.Object) error {
	family := f.family
	err := s.Require(family.required...)
	read := func(key string, value any) {
		if key = family.key(key); err == nil && s.Has(key) {
			if err = json.Unmarshal(s[key], value); err != nil {
				err = fmt.Errorf("%s: %w", key, err)
			}
		}
	}
	readSize := func(key string, otherwise, limit int) int {
		var value int
		read(key, &value)
		value = cmp.Or(value, otherwise)
		err = cmp.Or(err, checkSizes(size{family.key(key), value, limit}))
		return max(value, 1)
	}
	f.Hidden = readSize("hidden_size", 0, MaxWidth)
	f.Intermediate = readSize("intermediate_size", 4*f.Hidden, MaxWidth)
	f.Layers = readSize("num_hidden_layers", 0, MaxCount)
	f.Heads = readSize("num_attention_heads", 0, MaxCount)
	f.KVHeads = readSize("num_key_value_heads", f.Heads, f.Heads)
	f.HeadDim = readSize("head_dim", f.Hidden/f.Heads, MaxCount)
	f.Vocabulary = readSize("vocab_size", 0, maxLength)
	f.MaxPositions = readSize("max_position_embeddings", 0, maxLength)
	var attentionBias, mlpBias bool
	read("rms_norm_eps", &f.Epsilon)
	read("attention_bias", &attentionBias)
	read("mlp_bias", &mlpBias)
	f.Biases = [LinearsPerLayer]bool{attentionBias || family.qkvBias, attentionBias, mlpBias, mlpBias}

	rotary := family.positions == ""
	switch {
	case err != nil:
		return err
	case f.Heads%f.KVHeads != 0:
		return fmt.Errorf("num_attention_heads, %d, is not a multiple of num_key_value_heads, %d", f.Heads, f.KVHeads)
	case f.Epsilon <= 0:
		return fmt.Errorf("%s is %g: it must be positive", family.key("rms_norm_eps"), f.Epsilon)
	case len(family.qkv) == 1 && f.Hidden%f.Heads != 0:
		return fmt.Errorf("%s, %d, is not a multiple of %s, %d", family.key("hidden_size"), f.Hidden, family.key("num_attention_heads"), f.Heads)
	case rotary && f.HeadDim%2 != 0:
		return fmt.Errorf("head_dim is %d, but rotary positions need an even one", f.HeadDim)
	case !rotary:
		return nil
	}
	return cmp.Or(f.parseWindows(s), f.parseRope(s))
}

const (
	fullLayer    = "full_attention"
	slidingLayer = "sliding_attention"
)

func (f *File) parseWindows(s configjson.Object) error {
	var fields struct {
		Window       *int     `json:"sliding_window"`
		Enabled      bool     `json:"use_sliding_window"`
		FirstSliding int      `json:"max_window_layers"`
		LayerTypes   []string `json:"layer_types"`
	}
	if err := s.Decode(&fields); err != nil {
		return err
	}
	rule := f.family.windows
	if rule == noLayer && fields.Window != nil {
		f.warn("config.json has sliding_window, which %s lacks: attention is full, as in transformers", f.family.generator)
	}
	hasWindow := fields.Window != nil && rule != noLayer && (rule != laterLayers || fields.Enabled)
	full := make([]bool, f.Layers)
	for i := range full {
		full[i] = !hasWindow || rule == laterLayers && i < fields.FirstSliding
	}

	listed, err := parseLayerTypes(fields.LayerTypes, f.Layers)
	switch {
	case err != nil:
		return err
	case listed == nil || slices.Equal(listed, full):
	case rule == noLayer || rule == everyLayer:
		f.warn("config.json has layer_types, which %s lacks: they are ignored, as in transformers", f.family.generator)
	case !hasWindow:
		return fmt.Errorf("layer_types has %s, but sliding_window is null or use_sliding_window is off", slidingLayer)
	default:
		full = listed
	}
	if !slices.Contains(full, false) {
		return nil
	}
	if f.Window = *fields.Window; slices.Contains(full, true) {
		f.fullLayers = full
	}
	return checkSizes(size{"sliding_window", f.Window, maxLength})
}

// parseLayerTypes says for each layer whether its attention is full.
func parseLayerTypes(types []string, layers int) (full []bool, err error) {
	// A merge that changes the number of layers often leaves the list as it was.
	if len(slices.Compact(slices.Clone(types))) == 1 {
		types = slices.Repeat(types[:1], layers)
	}
	if len(types) > 0 && len(types) != layers {
		return nil, fmt.Errorf("layer_types has %d entries, but num_hidden_layers is %d", len(types), layers)
	}
	for _, name := range types {
		if !slices.Contains([]string{fullLayer, slidingLayer, "attention"}, name) {
			return nil, fmt.Errorf("not supported: layer_types with %q", name)
		}
		full = append(full, name != slidingLayer)
	}
	return full, nil
}

func inverseSqrt(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }
