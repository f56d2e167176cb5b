package model

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"math"
	"slices"
)

// rope is the rope_parameters object, or the older rope_scaling.
type rope struct {
	Type            string  `json:"rope_type"`
	OlderType       string  `json:"type"`
	Theta           float64 `json:"rope_theta"`
	Factor          float64 `json:"factor"`
	LowFactor       float64 `json:"low_freq_factor"`
	HighFactor      float64 `json:"high_freq_factor"`
	OriginalContext float64 `json:"original_max_position_embeddings"`
}

var ropeKeys = []string{
	"rope_type", "type", "rope_theta", "factor", "low_freq_factor", "high_freq_factor",
	"original_max_position_embeddings",
}

// parseRope returns the rotary frequencies, [headDim/2] in radians per position.
func parseRope(s settings, headDim int) ([]float32, error) {
	fields := struct {
		Theta      float64  `json:"rope_theta"`
		Scaling    settings `json:"rope_scaling"`
		Parameters settings `json:"rope_parameters"`
	}{Theta: 10000}
	if err := s.decode(&fields); err != nil {
		return nil, err
	}
	key, object := "rope_parameters", fields.Parameters
	if len(fields.Scaling) > 0 {
		key, object = "rope_scaling", fields.Scaling
	}
	r := rope{Theta: fields.Theta}
	// A user who adds rope_scaling to a newer file means to keep its theta.
	if err := errors.Join(fields.Parameters.decode(&r), fields.Scaling.decode(&r)); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	if len(fields.Scaling) > 0 && fields.Scaling["rope_type"] == nil {
		r.Type = ""
	}
	r.Type = cmp.Or(r.Type, r.OlderType, "default")
	if err := r.check(object); err != nil {
		return nil, fmt.Errorf("%s: %w", key, err)
	}
	return r.frequencies(headDim), nil
}

func (r rope) check(object settings) error {
	switch {
	case !slices.Contains([]string{"default", "linear", "llama3"}, r.Type):
		return fmt.Errorf("rope_type %q is not supported: Bora has default, linear and llama3", r.Type)
	case r.Theta < 1 || r.Theta > math.MaxFloat32:
		return fmt.Errorf("rope_theta is %g: it must be at least 1 and fit a float32", r.Theta)
	case r.Type != "default" && r.Factor < 1:
		return fmt.Errorf("factor is %g: it must be at least 1", r.Factor)
	case r.Type == "llama3" && (r.LowFactor <= 0 || r.HighFactor < r.LowFactor || r.OriginalContext < 1):
		return errors.New("llama3 needs original_max_position_embeddings, and 0 < low_freq_factor <= high_freq_factor")
	}
	requirements := []requirement{only("partial_rotary_factor", "1")}
	for _, key := range slices.Sorted(maps.Keys(object)) {
		if !slices.Contains(ropeKeys, key) && key != "partial_rotary_factor" {
			requirements = append(requirements, only(key))
		}
	}
	return object.require(requirements...)
}

func (r rope) frequencies(headDim int) []float32 {
	frequencies := make([]float32, headDim/2)
	for i := range frequencies {
		// Rounded to float32 where transformers rounds: a long context magnifies the last bit.
		exponent := float32(2*i) / float32(headDim)
		frequency := float64(1 / float32(math.Pow(r.Theta, float64(exponent))))
		switch r.Type {
		case "linear":
			frequency /= r.Factor
		case "llama3":
			frequency *= r.llama3Stretch(frequency)
		}
		frequencies[i] = float32(frequency)
	}
	return frequencies
}

// llama3Stretch slows the pairs that turn few times over the original context,
// keeps those that turn often, and blends between the two.
func (r rope) llama3Stretch(frequency float64) float64 {
	turns := r.OriginalContext * frequency / (2 * math.Pi)
	switch {
	case turns <= r.LowFactor:
		return 1 / r.Factor
	case turns >= r.HighFactor:
		return 1
	}
	blend := (turns - r.LowFactor) / (r.HighFactor - r.LowFactor)
	return (1-blend)/r.Factor + blend
}
