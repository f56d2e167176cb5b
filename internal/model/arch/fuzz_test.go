package arch

import (
	"math"
	"testing"

	"bora/internal/model/configjson"
	"bora/internal/testkit/testmodel"
)

func FuzzConfig(f *testing.F) {
	testmodel.FuzzJSON(f, "config.json", func(t *testing.T, s configjson.Object) {
		config, err := Parse(s)
		if err != nil {
			return
		}
		if config.CountParameters() < 1 || config.Heads%config.KVHeads != 0 || config.Labels < 0 {
			t.Errorf("accepted %+v", config)
		}
		for _, frequency := range config.rotation.frequencies {
			if math.IsNaN(float64(frequency)) || frequency < 0 || frequency > 1 {
				t.Errorf("accepted a rope frequency of %g", frequency)
			}
		}
	})
}
