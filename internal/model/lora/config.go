package lora

import (
	"bytes"
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"

	"bora/internal/model/arch"
	"bora/internal/model/configjson"
	"bora/internal/model/weights"
)

// adapterConfig is what a merge needs from adapter_config.json. Which modules
// are adapted or replaced, the tensors themselves say.
type adapterConfig struct {
	Task          string        `json:"task_type"`
	Rank          float64       `json:"r"`
	Alpha         float64       `json:"lora_alpha"`
	RankStable    bool          `json:"use_rslora"`
	RankPatterns  patterns      `json:"rank_pattern"`
	AlphaPatterns patterns      `json:"alpha_pattern"`
	DoRA          bool          `json:"use_dora"`
	KeepTied      bool          `json:"ensure_weight_tying"`
	Saved         []string      `json:"modules_to_save"`
	Tokens        trainedTokens `json:"trainable_token_indices"`
	Replication   [][2]int      `json:"layer_replication"`
	Start         any           `json:"init_lora_weights"`
	Blocks        struct {
		Count int `json:"nblocks"`
	} `json:"use_bdlora"`

	// initialize may be nil.
	initialize initializer
	// layers, unless empty, has the base's layer for each of the adapted model's.
	layers []int
}

const classifierTask = "SEQ_CLS"

// knownAdapterKeys are read into adapterConfig, or have no bearing on a merge.
var knownAdapterKeys = []string{
	"peft_type", "task_type", "r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "use_dora", "ensure_weight_tying",
	"modules_to_save", "trainable_token_indices", "layer_replication", "init_lora_weights", "use_bdlora",
	"auto_mapping", "base_model_name_or_path", "revision", "inference_mode", "peft_version", "runtime_config",
	"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "bias", "lora_bias",
	"fan_in_fan_out", "lora_dropout", "megatron_core", "qalora_group_size",
	"eva_config", "loftq_config", "corda_config", "astra_config", "lora_ga_config", "velora_config", "monteclora_config",
}

const (
	mergeAdvice   = "if peft can merge it, in Python AutoPeftModelForCausalLM.from_pretrained(ADAPTER).merge_and_unload().save_pretrained(FOLDER) writes a model that Bora loads"
	convertAdvice = "peft's save_pretrained(FOLDER, path_initial_model_for_weight_conversion=INITIAL_ADAPTER) converts it to plain LoRA"
)

func parseAdapterConfig(s configjson.Object) (adapterConfig, error) {
	config := adapterConfig{Rank: 8, Alpha: 8}
	if err := s.Require(configjson.Only("task_type", `"CAUSAL_LM"`, `"`+classifierTask+`"`)); err != nil {
		return config, err
	}
	// peft gains variants with every release, each behind a key that is off by default.
	var switches []configjson.Requirement
	for _, key := range slices.Sorted(maps.Keys(s)) {
		if !slices.Contains(knownAdapterKeys, key) && !strings.HasPrefix(key, "unsloth_") {
			switches = append(switches, configjson.Only(key, "false", "{}", "[]"))
		}
	}
	if err := cmp.Or(s.Require(configjson.Only("peft_type", `"LORA"`)), s.Require(switches...)); err != nil {
		return config, fmt.Errorf("%w; %s", err, mergeAdvice)
	}
	if err := s.Decode(&config); err != nil {
		return config, err
	}
	for _, span := range config.Replication {
		if span[0] < 0 || span[1] < span[0] || span[1] > arch.MaxCount || len(config.layers) > arch.MaxCount {
			return config, fmt.Errorf("layer_replication has the range %v: ranges ascend from 0, and add up to at most %d layers", span, arch.MaxCount)
		}
		for layer := span[0]; layer < span[1]; layer++ {
			config.layers = append(config.layers, layer)
		}
	}
	err := config.parseInitializer()
	return config, err
}

func (c *adapterConfig) parseInitializer() error {
	name, _ := c.Start.(string)
	kind := strings.ToLower(name)
	if strings.HasPrefix(kind, "pissa_niter_") {
		return fmt.Errorf("not supported: init_lora_weights %q, which changed the base by a random decomposition that nothing can repeat; %s", name, convertAdvice)
	}
	switch kind {
	case "", "gaussian", "eva", "orthogonal", "mica", "nora": // These leave the base as it is.
	case "pissa":
		c.initialize = removePrincipalComponents
	case "olora":
		c.initialize = removeFirstColumns
	case "corda", "astra", "lora_ga":
		return fmt.Errorf("not supported: init_lora_weights %q, which changed the base by data that the adapter lacks; %s", name, convertAdvice)
	default:
		return fmt.Errorf("not supported: init_lora_weights %q; %s", name, mergeAdvice)
	}
	return nil
}

// saves says that a module outside the layers is among modules_to_save.
func (c adapterConfig) saves(module string) bool {
	return slices.ContainsFunc(c.Saved, func(name string) bool { return strings.HasSuffix(module, weights.CanonicalName(name)) })
}

// trainedTokens has the indices by the end of a module's name, which is empty for a plain list.
type trainedTokens map[string][]int

func (t *trainedTokens) UnmarshalJSON(text []byte) error {
	var list []int
	if json.Unmarshal(text, &list) == nil {
		*t = trainedTokens{"": list}
		return nil
	}
	return json.Unmarshal(text, (*map[string][]int)(t))
}

func (t trainedTokens) of(module string) []int {
	for _, end := range slices.Sorted(maps.Keys(t)) {
		if strings.HasSuffix(module, end) {
			return t[end]
		}
	}
	return nil
}

// scale returns a module's rank and the factor of its update.
func (c adapterConfig) scale(module string) (rank int, scale float32) {
	r, alpha := c.RankPatterns.lookUp(module, c.Rank), c.AlphaPatterns.lookUp(module, c.Alpha)
	if c.RankStable {
		return int(r), float32(alpha / math.Sqrt(r))
	}
	return int(r), float32(alpha / r)
}

// patterns give modules their own values. The first match wins, so they keep the file's order.
type patterns []pattern

type pattern struct {
	modules *regexp.Regexp
	value   float64
}

func (p *patterns) UnmarshalJSON(text []byte) error {
	decoder := json.NewDecoder(bytes.NewReader(text))
	if first, err := decoder.Token(); err != nil || first == nil {
		return err
	} else if first != json.Delim('{') {
		return errors.New("rank_pattern and alpha_pattern must be objects")
	}
	for decoder.More() {
		key, err := decoder.Token()
		if err != nil {
			return err
		}
		var next pattern
		// As in peft, a key must match whole trailing components of the module's name.
		next.modules, err = regexp.Compile(fmt.Sprintf(`^(.*\.)?(%s)$`, key))
		if err = errors.Join(err, decoder.Decode(&next.value)); err != nil {
			return fmt.Errorf("the pattern %q: %w", key, err)
		}
		*p = append(*p, next)
	}
	return nil
}

func (p patterns) lookUp(module string, otherwise float64) float64 {
	for _, candidate := range p {
		if candidate.modules.MatchString(module) {
			return candidate.value
		}
	}
	return otherwise
}
