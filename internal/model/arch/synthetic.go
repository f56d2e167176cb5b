package arch

import (
	"fmt"
	"maps"
	"slices"
	"strconv"
	"strings"
)

// syntheticShapes are published models' shapes, each with its rope theta.
var syntheticShapes = map[string]struct {
	Config
	theta float64
}{
	"mistral-small-24b": {Config{
		family: families["mistral"], Hidden: 5120, Intermediate: 32768, Layers: 40,
		Heads: 32, KVHeads: 8, HeadDim: 128, Vocabulary: 131072, MaxPositions: 32768,
	}, 1e8},
	"mistral-nemo-12b": {Config{
		family: families["mistral"], Hidden: 5120, Intermediate: 14336, Layers: 40,
		Heads: 32, KVHeads: 8, HeadDim: 128, Vocabulary: 131072, MaxPositions: 131072,
	}, 1e6},
	"smollm2-135m": {Config{
		family: families["llama"], Hidden: 576, Intermediate: 1536, Layers: 30,
		Heads: 9, KVHeads: 3, HeadDim: 64, Vocabulary: 49152, MaxPositions: 8192, TiedHead: true,
	}, 1e5},
}

// Synthetic returns a published shape, for SHAPE or SHAPE:LAYERS.
func Synthetic(description string) (Config, error) {
	name, layers, hasLayers := strings.Cut(description, ":")
	shape, ok := syntheticShapes[name]
	if !ok {
		return Config{}, fmt.Errorf("unknown synthetic shape %q: choose one of %s", name, strings.Join(slices.Sorted(maps.Keys(syntheticShapes)), ", "))
	}
	config := shape.Config
	if hasLayers {
		var err error
		if config.Layers, err = strconv.Atoi(layers); err != nil || config.Layers < 1 || config.Layers > MaxCount {
			return Config{}, fmt.Errorf("the layer count of a synthetic model is %q: it must be a number from 1 to %d", layers, MaxCount)
		}
	}
	config.Architecture, config.PadToken, config.Epsilon = config.family.generator, -1, 1e-5
	config.rotation = rope{Type: "default", Theta: shape.theta}.rotation(config.HeadDim)
	return config, nil
}
