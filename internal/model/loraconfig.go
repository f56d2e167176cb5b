package model

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"math"
	"regexp"
	"slices"
	"strings"
)

// adapterConfig is what a merge needs from adapter_config.json. Which modules
// are adapted or replaced, the tensors themselves say.
type adapterConfig struct {
	Task          string   `json:"task_type"`
	Rank          float64  `json:"r"`
	Alpha         float64  `json:"lora_alpha"`
	RankStable    bool     `json:"use_rslora"`
	RankPatterns  patterns `json:"rank_pattern"`
	AlphaPatterns patterns `json:"alpha_pattern"`
	KeepTied      bool     `json:"ensure_weight_tying"`
}

const classifierTask = "SEQ_CLS"

// harmlessAdapterKeys are read into adapterConfig, or have no bearing on a merge.
var harmlessAdapterKeys = []string{
	"r", "lora_alpha", "use_rslora", "rank_pattern", "alpha_pattern", "ensure_weight_tying",
	"auto_mapping", "base_model_name_or_path", "revision", "inference_mode", "peft_version", "runtime_config",
	"target_modules", "exclude_modules", "layers_to_transform", "layers_pattern", "modules_to_save", "bias",
	"fan_in_fan_out", "lora_dropout", "eva_config", "megatron_core", "qalora_group_size",
}

func parseAdapterConfig(s settings) (adapterConfig, error) {
	config := adapterConfig{Rank: 8, Alpha: 8}
	requirements := []requirement{
		only("peft_type", `"LORA"`),
		only("task_type", `"CAUSAL_LM"`, `"`+classifierTask+`"`),
		// The other initializations, such as PiSSA's, also change the base model.
		only("init_lora_weights", "true", "false", `"gaussian"`, `"eva"`, `"orthogonal"`),
	}
	if err := s.require(requirements...); err != nil {
		return config, err
	}
	// peft gains variants with every release, each behind a key that is off by default.
	var switches []requirement
	for _, key := range slices.Sorted(maps.Keys(s)) {
		checked := slices.ContainsFunc(requirements, func(r requirement) bool { return r.key == key })
		if !checked && !slices.Contains(harmlessAdapterKeys, key) && !strings.HasPrefix(key, "unsloth_") {
			switches = append(switches, only(key, "false", "{}", "[]"))
		}
	}
	if err := s.require(switches...); err != nil {
		return config, err
	}
	return config, s.decode(&config)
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
