package arch

import (
	"encoding/json"
	"maps"
	"slices"

	"bora/internal/device"
	"bora/internal/model/configjson"
)

// decoder is what some families share: the names of their modules, and what the
// forward pass does between the matrices.
type decoder struct {
	// embedding, positions, layers and finalNorm are modules of the model.
	// Without a table of positions, they are rotary.
	embedding, positions, layers, finalNorm string
	// The rest are modules of a layer. A lone qkv module holds all three.
	attentionNorm, mlpNorm, out, down string
	qkv, up                           []string

	activation device.Activation
	// layerNorms are centered and have biases. The others are RMS norms.
	layerNorms bool
	// transposed is for Conv1D, whose weight is [cols][rows].
	transposed bool

	// keys has the settings that config.json spells otherwise than Llama's does.
	keys     map[string]string
	required []configjson.Requirement
}

var llamaDecoder = &decoder{
	embedding: "embed_tokens", layers: "layers", finalNorm: "norm",
	attentionNorm: "input_layernorm", qkv: []string{"self_attn.q_proj", "self_attn.k_proj", "self_attn.v_proj"}, out: "self_attn.o_proj",
	mlpNorm: "post_attention_layernorm", up: []string{"mlp.gate_proj", "mlp.up_proj"}, down: "mlp.down_proj",
	activation: device.SwiGLU,
	required: []configjson.Requirement{
		configjson.Only("hidden_act", `"silu"`, `"swish"`),
		configjson.Only("rope_interleaved", "false"),
		configjson.Only("partial_rotary_factor", "1"),
		configjson.Only("is_causal", "true"),
		configjson.Only("interleaved_sliding_window"),
		configjson.Only("per_layer_config", "{}"),
	},
}

var gpt2Decoder = &decoder{
	embedding: "wte", positions: "wpe", layers: "h", finalNorm: "ln_f",
	attentionNorm: "ln_1", qkv: []string{"attn.c_attn"}, out: "attn.c_proj",
	mlpNorm: "ln_2", up: []string{"mlp.c_fc"}, down: "mlp.c_proj",
	activation: device.GELU, layerNorms: true, transposed: true,
	keys: map[string]string{
		"hidden_size": "n_embd", "intermediate_size": "n_inner", "num_hidden_layers": "n_layer", "num_attention_heads": "n_head",
		"max_position_embeddings": "n_positions", "rms_norm_eps": "layer_norm_epsilon",
	},
	required: []configjson.Requirement{
		configjson.Only("activation_function", `"gelu_new"`, `"gelu_pytorch_tanh"`, `"gelu_fast"`),
		configjson.Only("scale_attn_weights", "true"),
		configjson.Only("scale_attn_by_inverse_layer_idx", "false"),
		configjson.Only("add_cross_attention", "false"),
		configjson.Only("pruned_heads", "{}"),
	},
}

// windowRule says which layers have config.json's sliding_window.
type windowRule int

const (
	noLayer windowRule = iota
	everyLayer
	// listedLayers are those of layer_types, else all.
	listedLayers
	// laterLayers needs use_sliding_window. They are those of layer_types, else
	// those from max_window_layers on.
	laterLayers
)

// family is a model_type, as its classes in transformers define it.
type family struct {
	*decoder
	// generator and classifier are the classes. Only a wrapper has no classifier.
	generator, classifier string
	// text, unless empty, makes the family a wrapper: its language model is in
	// text_config, and has this model_type by default.
	text string
	// withLayerTypes is the model_type that AutoConfig takes instead if there are layer_types.
	withLayerTypes string

	// defaults stand in for absent settings, and fixed replaces those that the class never reads.
	defaults, fixed configjson.Object
	tiedHead        bool
	windows         windowRule
	// qkvBias is there whatever attention_bias says.
	qkvBias bool
	// headNorms are q_norm and k_norm.
	headNorms bool
	// queryGrowth applies llama_4_scaling_beta.
	queryGrowth bool
}

const (
	llamaDefaults = `{"vocab_size": 32000, "hidden_size": 4096, "intermediate_size": 11008, "num_hidden_layers": 32,
		"num_attention_heads": 32, "max_position_embeddings": 2048, "rms_norm_eps": 1e-6}`
	mistralDefaults    = `{"intermediate_size": 14336, "num_key_value_heads": 8, "max_position_embeddings": 131072, "sliding_window": 4096}`
	ministral3Defaults = `{"vocab_size": 131072, "num_hidden_layers": 34, "head_dim": 128, "max_position_embeddings": 262144,
		"rms_norm_eps": 1e-5, "pad_token_id": 11, "sliding_window": null,
		"rope_parameters": {"rope_type": "yarn", "rope_theta": 1e6, "factor": 16, "original_max_position_embeddings": 16384,
			"mscale": 1, "mscale_all_dim": 1, "llama_4_scaling_beta": 0.1}}`
	qwenDefaults = `{"vocab_size": 151936, "intermediate_size": 22016, "num_key_value_heads": 32, "max_position_embeddings": 32768,
		"sliding_window": 4096, "max_window_layers": 28}`
	gpt2Defaults = `{"vocab_size": 50257, "n_embd": 768, "n_layer": 12, "n_head": 12, "n_positions": 1024, "layer_norm_epsilon": 1e-5}`
	noBiases     = `{"attention_bias": false, "mlp_bias": false}`
)

var families = map[string]*family{
	"llama": {
		decoder: llamaDecoder, generator: "LlamaForCausalLM", classifier: "LlamaForSequenceClassification",
		defaults: overlay(llamaDefaults),
	},
	"mistral": {
		decoder: llamaDecoder, generator: "MistralForCausalLM", classifier: "MistralForSequenceClassification",
		defaults: overlay(llamaDefaults, mistralDefaults), fixed: overlay(noBiases),
		windows: everyLayer, withLayerTypes: "ministral",
	},
	"ministral": {
		decoder: llamaDecoder, generator: "MinistralForCausalLM", classifier: "MinistralForSequenceClassification",
		defaults: overlay(llamaDefaults, mistralDefaults), fixed: overlay(noBiases),
		windows: listedLayers,
	},
	"ministral3": {
		decoder: llamaDecoder, generator: "Ministral3ForCausalLM", classifier: "Ministral3ForSequenceClassification",
		defaults: overlay(llamaDefaults, mistralDefaults, ministral3Defaults), fixed: overlay(noBiases),
		windows: everyLayer, queryGrowth: true,
	},
	"mistral3": {
		decoder: llamaDecoder, generator: "Mistral3ForConditionalGeneration", text: "mistral", tiedHead: true,
	},
	"qwen2": {
		decoder: llamaDecoder, generator: "Qwen2ForCausalLM", classifier: "Qwen2ForSequenceClassification",
		defaults: overlay(llamaDefaults, qwenDefaults), fixed: overlay(noBiases),
		windows: laterLayers, qkvBias: true,
	},
	"qwen3": {
		decoder: llamaDecoder, generator: "Qwen3ForCausalLM", classifier: "Qwen3ForSequenceClassification",
		defaults: overlay(llamaDefaults, qwenDefaults, `{"head_dim": 128}`), fixed: overlay(`{"mlp_bias": false}`),
		windows: laterLayers, headNorms: true,
	},
	"gpt2": {
		decoder: gpt2Decoder, generator: "GPT2LMHeadModel", classifier: "GPT2ForSequenceClassification",
		defaults: overlay(gpt2Defaults), tiedHead: true,
		fixed: overlay(`{"attention_bias": true, "mlp_bias": true, "num_key_value_heads": null, "head_dim": null}`),
	},
}

// overlay merges JSON objects, of which the later win.
func overlay(objects ...string) configjson.Object {
	merged := configjson.Object{}
	for _, object := range objects {
		if err := json.Unmarshal([]byte(object), &merged); err != nil {
			panic(err)
		}
	}
	return merged
}

// nullable are the settings whose default a null clears.
var nullable = []string{"sliding_window", "num_key_value_heads", "head_dim", "pad_token_id"}

// complete returns the settings as the family's configuration class holds them.
func (f *family) complete(file configjson.Object) configjson.Object {
	s := configjson.Object{}
	maps.Copy(s, f.defaults)
	for key, value := range file {
		if file.Has(key) || slices.Contains(nullable, key) {
			s[key] = value
		}
	}
	maps.Copy(s, f.fixed)
	return s
}
