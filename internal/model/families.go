package model

import (
	"cmp"
	"errors"
	"fmt"
	"math"
	"slices"
)

// The defaults in this file are those of the transformers configuration classes.

func (f *configFile) parseMistral3(text settings) error {
	if text == nil {
		return errors.New("text_config is missing")
	}
	err := text.require(only("model_type", `"mistral"`), only("quantization_config"))
	if err == nil {
		err = f.parseLlamaFamily(text, true)
	}
	if err != nil {
		return fmt.Errorf("text_config: %w", err)
	}
	return nil
}

func (f *configFile) parseLlamaFamily(s settings, mistral bool) error {
	err := s.require(
		only("hidden_act", `"silu"`, `"swish"`),
		only("rope_interleaved", "false"),
		only("partial_rotary_factor", "1"),
		only("is_causal", "true"),
		only("interleaved_sliding_window"),
		only("per_layer_config", "{}"),
	)
	if err != nil {
		return err
	}
	fields := struct {
		Hidden        int      `json:"hidden_size"`
		Intermediate  int      `json:"intermediate_size"`
		Layers        int      `json:"num_hidden_layers"`
		Heads         int      `json:"num_attention_heads"`
		KVHeads       *int     `json:"num_key_value_heads"`
		HeadDim       int      `json:"head_dim"`
		Vocabulary    int      `json:"vocab_size"`
		MaxPositions  int      `json:"max_position_embeddings"`
		Window        *int     `json:"sliding_window"`
		LayerTypes    []string `json:"layer_types"`
		Epsilon       float32  `json:"rms_norm_eps"`
		AttentionBias bool     `json:"attention_bias"`
		MLPBias       bool     `json:"mlp_bias"`
	}{MaxPositions: 2048, Epsilon: 1e-6}
	if mistral {
		// An absent key keeps these, and null clears them.
		fields.KVHeads, fields.Window, fields.MaxPositions = new(8), new(4096), 4096*32
	}
	if err := s.decode(&fields); err != nil {
		return err
	}
	f.Hidden, f.Intermediate, f.Layers, f.Heads = fields.Hidden, fields.Intermediate, fields.Layers, fields.Heads
	f.KVHeads = *cmp.Or(fields.KVHeads, &fields.Heads)
	f.HeadDim = cmp.Or(fields.HeadDim, f.Hidden/max(f.Heads, 1))
	f.Vocabulary, f.MaxPositions, f.epsilon = fields.Vocabulary, fields.MaxPositions, fields.Epsilon
	f.attentionBias, f.mlpBias = fields.AttentionBias && !mistral, fields.MLPBias && !mistral
	err = checkSizes(
		size{"hidden_size", f.Hidden, maxWidth}, size{"intermediate_size", f.Intermediate, maxWidth},
		size{"num_hidden_layers", f.Layers, maxCount}, size{"num_attention_heads", f.Heads, maxCount},
		size{"num_key_value_heads", f.KVHeads, f.Heads}, size{"head_dim", f.HeadDim, maxCount},
		size{"vocab_size", f.Vocabulary, maxLength}, size{"max_position_embeddings", f.MaxPositions, maxLength},
	)
	switch {
	case err != nil:
		return err
	case f.Heads%f.KVHeads != 0:
		return fmt.Errorf("num_attention_heads, %d, is not a multiple of num_key_value_heads, %d", f.Heads, f.KVHeads)
	case f.HeadDim%2 != 0:
		return fmt.Errorf("head_dim is %d, but rotary positions need an even one", f.HeadDim)
	case f.epsilon <= 0:
		return fmt.Errorf("rms_norm_eps is %g: it must be positive", f.epsilon)
	}
	if err := f.setWindow(fields.Window, fields.LayerTypes, mistral); err != nil {
		return err
	}
	f.attentionScale = inverseSqrt(f.HeadDim)
	f.ropeFrequencies, err = parseRope(s, f.HeadDim)
	return err
}

func (f *configFile) setWindow(window *int, layerTypes []string, mistral bool) error {
	layerType := "full_attention"
	switch {
	case window == nil:
	case mistral:
		f.Window, layerType = *window, "sliding_attention"
		if err := checkSizes(size{"sliding_window", f.Window, maxLength}); err != nil {
			return err
		}
	default:
		f.warnings = append(f.warnings, "config.json has sliding_window, which Llama lacks: attention is full, as in transformers")
	}
	if slices.ContainsFunc(layerTypes, func(other string) bool { return other != layerType }) {
		return fmt.Errorf("not supported: layer_types that are not all %q", layerType)
	}
	return nil
}

func (f *configFile) parseGPT2(s settings) error {
	err := s.require(
		only("activation_function", `"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`),
		only("scale_attn_weights", "true"),
		only("scale_attn_by_inverse_layer_idx", "false"),
		only("add_cross_attention", "false"),
		only("pruned_heads", "{}"),
	)
	if err != nil {
		return err
	}
	fields := struct {
		Hidden       int     `json:"n_embd"`
		Intermediate int     `json:"n_inner"`
		Layers       int     `json:"n_layer"`
		Heads        int     `json:"n_head"`
		Vocabulary   int     `json:"vocab_size"`
		MaxPositions int     `json:"n_positions"`
		Epsilon      float32 `json:"layer_norm_epsilon"`
	}{MaxPositions: 1024, Epsilon: 1e-5}
	if err := s.decode(&fields); err != nil {
		return err
	}
	f.gpt2, f.attentionBias, f.mlpBias = true, true, true
	f.Hidden, f.Intermediate, f.Layers = fields.Hidden, cmp.Or(fields.Intermediate, 4*fields.Hidden), fields.Layers
	f.Heads, f.KVHeads = fields.Heads, fields.Heads
	f.Vocabulary, f.MaxPositions, f.epsilon = fields.Vocabulary, fields.MaxPositions, fields.Epsilon
	err = checkSizes(
		size{"n_embd", f.Hidden, maxWidth}, size{"n_inner", f.Intermediate, maxWidth},
		size{"n_layer", f.Layers, maxCount}, size{"n_head", f.Heads, maxCount},
		size{"vocab_size", f.Vocabulary, maxLength}, size{"n_positions", f.MaxPositions, maxLength},
	)
	switch {
	case err != nil:
		return err
	case f.Hidden%f.Heads != 0:
		return fmt.Errorf("n_embd, %d, is not a multiple of n_head, %d", f.Hidden, f.Heads)
	case f.epsilon <= 0:
		return fmt.Errorf("layer_norm_epsilon is %g: it must be positive", f.epsilon)
	}
	f.HeadDim = f.Hidden / f.Heads
	f.attentionScale = inverseSqrt(f.HeadDim)
	return nil
}

func inverseSqrt(n int) float32 { return float32(1 / math.Sqrt(float64(n))) }
