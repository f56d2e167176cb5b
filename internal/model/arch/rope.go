package arch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"reflect"
	"slices"
	"strings"

	"bora/internal/device"
	"bora/internal/model/configjson"
)

// rotation is all that positions do to queries and keys.
type rotation struct {
	// frequencies is [HeadDim/2], in radians per position.
	frequencies []float32
	// factor multiplies the sines and cosines. 0 means 1.
	factor float32
	growth device.QueryGrowth
}

// rope is the rope_parameters object, or the older rope_scaling.
type rope struct {
	Type            string  `json:"rope_type"`
	OlderType       string  `json:"type"`
	Theta           float64 `json:"rope_theta"`
	Factor          float64 `json:"factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`

	LowFactor  float64 `json:"low_freq_factor"`
	HighFactor float64 `json:"high_freq_factor"`

	FastTurns       float64 `json:"beta_fast"`
	SlowTurns       float64 `json:"beta_slow"`
	Truncate        bool    `json:"truncate"`
	AttentionFactor float64 `json:"attention_factor"`
	MScale          float64 `json:"mscale"`
	MScaleAllDim    float64 `json:"mscale_all_dim"`

	QueryBeta float32 `json:"llama_4_scaling_beta"`
}

var ropeKeys = []string{
	"rope_type", "type", "rope_theta", "factor", "original_max_position_embeddings", "max_position_embeddings",
	"partial_rotary_factor", "low_freq_factor", "high_freq_factor",
	"beta_fast", "beta_slow", "truncate", "attention_factor", "mscale", "mscale_all_dim",
}

// ropeTypes give the share of a pair's frequency that is divided by the factor.
var ropeTypes = map[string]func(r rope, pair, headDim int) float64{
	"default": func(rope, int, int) float64 { return 0 },
	// This one changes only beyond max_position_embeddings, where no context reaches.
	"dynamic": func(rope, int, int) float64 { return 0 },
	"linear":  func(rope, int, int) float64 { return 1 },
	"llama3":  rope.llama3Share,
	"yarn":    rope.yarnShare,
}

func (f *File) parseRope(s configjson.Object) error {
	var fields struct {
		Scaling    configjson.Object `json:"rope_scaling"`
		Parameters configjson.Object `json:"rope_parameters"`
	}
	if err := s.Decode(&fields); err != nil {
		return err
	}
	key, object := "rope_parameters", fields.Parameters
	if len(fields.Scaling) > 0 {
		key, object = "rope_scaling", fields.Scaling
	}
	r, err := f.readRope(s, object)
	if err != nil {
		return fmt.Errorf("%s: %w", key, err)
	}
	f.rotation = r.rotation(f.HeadDim)
	if len(fields.Scaling) > 0 && len(fields.Parameters) > 0 {
		switch other, err := f.readRope(s, fields.Parameters); {
		case other.Theta != r.Theta && !s.Has("rope_theta") && !object.Has("rope_theta"):
			f.Faults = append(f.Faults, fmt.Sprintf("config.json's rope_scaling replaces the whole of rope_parameters, as in transformers, "+
				"so rope_theta falls from the model's %g to the default of %g: keep only one of the two objects, with rope_theta in it", other.Theta, r.Theta))
		case err != nil || !reflect.DeepEqual(other.rotation(f.HeadDim), f.rotation):
			f.warn("config.json's rope_scaling and rope_parameters disagree: as in transformers, nothing of rope_parameters counts, "+
				"so rope_type is %s and rope_theta is %g", r.Type, r.Theta)
		}
	}
	if r.Type == "yarn" {
		// Qwen's way to a long context adds YaRN, and leaves max_position_embeddings as it was.
		f.MaxPositions = max(f.MaxPositions, int(min(r.Factor*r.OriginalContext, maxLength)))
	}
	for _, name := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(ropeKeys, name) && (name != "llama_4_scaling_beta" || !f.family.queryGrowth) {
			f.warn("config.json's %s has %s, which %s lacks: it is ignored, as in transformers", key, name, f.family.generator)
		}
	}
	return nil
}

// readRope completes a rope object from the settings around it.
func (f *File) readRope(s, object configjson.Object) (rope, error) {
	outer := struct {
		Theta           float64 `json:"rope_theta"`
		OriginalContext float64 `json:"original_max_position_embeddings"`
	}{Theta: 10000}
	if err := s.Decode(&outer); err != nil {
		return rope{}, err
	}
	r := rope{Theta: outer.Theta, Truncate: true}
	if err := object.Decode(&r); err != nil {
		return r, err
	}
	r.Type = cmp.Or(r.Type, r.OlderType, "default")
	if r.Type == "llama3" || r.Type == "yarn" {
		r.OriginalContext = cmp.Or(outer.OriginalContext, r.OriginalContext, float64(f.MaxPositions))
	}
	if r.Type == "yarn" && !object.Has("factor") {
		r.Factor = float64(f.MaxPositions) / r.OriginalContext
	}
	r.FastTurns, r.SlowTurns = cmp.Or(r.FastTurns, 32), cmp.Or(r.SlowTurns, 1)
	if !f.family.queryGrowth {
		r.QueryBeta = 0
	}
	return r, cmp.Or(object.Require(configjson.Only("partial_rotary_factor", "1"), configjson.Only(fullLayer), configjson.Only(slidingLayer)), r.check())
}

func (r rope) check() error {
	within := func(value, least, most float64) bool { return value >= least && value <= most }
	switch {
	case ropeTypes[r.Type] == nil:
		return fmt.Errorf("rope_type %q is not supported: Bora has %s", r.Type, strings.Join(slices.Sorted(maps.Keys(ropeTypes)), ", "))
	case r.Theta <= 1 || r.Theta > math.MaxFloat32:
		return fmt.Errorf("rope_theta is %g: it must be above 1 and fit a float32", r.Theta)
	case r.Type != "default" && r.Factor < 1:
		return fmt.Errorf("factor is %g: it must be at least 1", r.Factor)
	case (r.Type == "llama3" || r.Type == "yarn" || r.QueryBeta != 0) && !within(r.OriginalContext, 1, maxLength):
		return checkSizes(size{"original_max_position_embeddings", int(r.OriginalContext), maxLength})
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor < r.LowFactor):
		return errors.New("llama3 needs 0 < low_freq_factor <= high_freq_factor")
	case r.Type == "yarn" && !(within(r.SlowTurns, 1e-9, r.FastTurns) && r.FastTurns <= maxLength):
		return errors.New("yarn needs 0 < beta_slow <= beta_fast")
	case r.Type == "yarn" && !within(r.yarnFactor(), 1e-3, 1e3):
		return fmt.Errorf("attention_factor, mscale and mscale_all_dim give a factor of %g, which is out of range", r.yarnFactor())
	}
	return nil
}

func (r rope) rotation(headDim int) rotation {
	result := rotation{frequencies: make([]float32, headDim/2)}
	for pair := range result.frequencies {
		frequency := r.frequency(pair, headDim)
		if share := ropeTypes[r.Type](r, pair, headDim); share > 0 {
			frequency *= 1 - share + share/r.Factor
		}
		result.frequencies[pair] = float32(frequency)
	}
	if r.Type == "yarn" {
		result.factor = float32(r.yarnFactor())
	}
	if r.QueryBeta != 0 {
		result.growth = device.QueryGrowth{Beta: r.QueryBeta, Period: int(r.OriginalContext)}
	}
	return result
}

// frequency is rounded to float32 where transformers rounds: a long context magnifies the last bit.
func (r rope) frequency(pair, headDim int) float64 {
	exponent := float32(2*pair) / float32(headDim)
	return float64(1 / float32(math.Pow(r.Theta, float64(exponent))))
}

// llama3Share slows the pairs that turn few times over the original context,
// keeps those that turn often, and blends between the two.
func (r rope) llama3Share(pair, headDim int) float64 {
	turns := r.OriginalContext * r.frequency(pair, headDim) / (2 * math.Pi)
	return 1 - ramp(turns, r.LowFactor, r.HighFactor)
}

// yarnShare does the same, but blends by a pair's index instead of its turns.
func (r rope) yarnShare(pair, headDim int) float64 {
	pairWith := func(turns float64) float64 {
		return float64(headDim) / 2 * math.Log(r.OriginalContext/(2*math.Pi*turns)) / math.Log(r.Theta)
	}
	first, last := pairWith(r.FastTurns), pairWith(r.SlowTurns)
	if r.Truncate {
		first, last = math.Floor(first), math.Ceil(last)
	}
	return ramp(float64(pair), max(first, 0), min(last, float64(headDim-1)))
}

// ramp is 0 up to low, and rises to 1 at high.
func ramp(x, low, high float64) float64 {
	if x <= low {
		return 0
	}
	return max(0, min((x-low)/(high-low), 1))
}

func (r rope) yarnFactor() float64 {
	magnitude := func(weight float64) float64 { return 1 + 0.1*weight*math.Log(r.Factor) }
	if r.MScale != 0 && r.MScaleAllDim != 0 {
		return cmp.Or(r.AttentionFactor, magnitude(r.MScale)/magnitude(r.MScaleAllDim))
	}
	return cmp.Or(r.AttentionFactor, magnitude(1))
}
