package model_test

import (
	"crypto/sha256"
	"encoding/hex"
	"path/filepath"
	"slices"
	"testing"

	"bora/internal/model"
	"bora/internal/testkit/testmodel"
	"bora/quant"
)

// retrained copies a folder, and flips the last bit of each value in one of a file's tensors.
func retrained(t *testing.T, from, file, tensor string) string {
	dir := copyFolder(t, from)
	editTensors(t, filepath.Join(dir, file), func(all tensors) {
		data, valueBytes := all[tensor].Data, len(all[tensor].Data)
		for _, extent := range all[tensor].Shape {
			valueBytes /= extent
		}
		for i := 0; i < len(data); i += valueBytes {
			data[i] ^= 1
		}
	})
	return dir
}

func TestFingerprintsTellModelsApart(t *testing.T) {
	const factor = "base_model.model.model.layers.1.mlp.down_proj.lora_B.weight"
	base, adapter := testmodel.Fixture("sliding-window"), testmodel.Fixture("lora-unmerged")
	otherAdapter, scaled := retrained(t, adapter, "adapter_model.safetensors", factor), copyFolder(t, adapter)
	editJSON(t, filepath.Join(scaled, "adapter_config.json"), `{"lora_alpha": 3}`)
	otherBase, cooler := variant(t, "sliding-window", `{"rms_norm_eps": 0.001}`), copyFolder(t, base)
	editJSON(t, filepath.Join(cooler, "generation_config.json"), `{"temperature": 0.5}`)
	stored := func(profile quant.Profile) *model.Source {
		dir := t.TempDir()
		check(t, model.Quantize(t.Context(), openCPU(t), open(t, base), dir, model.QuantizeOptions{Profile: profile}))
		return open(t, dir)
	}
	unmerged := func(base, ref string) *model.Adapter {
		return must(openAdapter(t, open(t, base), ref, model.AdapterOptions{}))
	}
	all := map[string]interface{ Fingerprint() string }{
		"base": open(t, base), "config": open(t, otherBase), "defaults": open(t, cooler), "s0": stored(quant.S0), "q4": stored(quant.Q4),
		"merged": openWith(t, base, adapter), "merged, retrained": openWith(t, base, otherAdapter), "merged, scaled": openWith(t, base, scaled),
		"unmerged": unmerged(base, adapter), "unmerged, retrained": unmerged(base, otherAdapter), "unmerged, scaled": unmerged(base, scaled),
		"unmerged on another base": unmerged(otherBase, adapter), "tiny": open(t, testmodel.Dir()),
	}
	for _, shape := range []string{"mistral-small-24b", "mistral-small-24b:2", "mistral-nemo-12b"} {
		all[shape] = open(t, "synthetic:"+shape)
	}
	for _, tensor := range []string{"model.embed_tokens.weight", "model.layers.1.mlp.up_proj.weight", "model.norm.weight"} {
		all[tensor] = open(t, retrained(t, testmodel.Dir(), "model.safetensors", tensor))
	}
	seen := map[string]string{}
	for name, opened := range all {
		fingerprint := opened.Fingerprint()
		if other, taken := seen[fingerprint]; taken || len(must(hex.DecodeString(fingerprint))) != sha256.Size {
			t.Errorf("%q has the fingerprint %q, and so has %q", name, fingerprint, other)
		}
		seen[fingerprint] = name
	}
}

func TestAFingerprintSurvivesACopyAndARestart(t *testing.T) {
	base, adapter := testmodel.Fixture("sliding-window"), testmodel.Fixture("lora-unmerged")
	fingerprints := func(place func(string) string) []string {
		return []string{
			open(t, place(testmodel.Dir())).Fingerprint(), open(t, place(sample("checksummed"))).Fingerprint(),
			openWith(t, place(base), place(adapter)).Fingerprint(), open(t, "synthetic:smollm2-135m").Fingerprint(),
			must(openAdapter(t, open(t, place(base)), place(adapter), model.AdapterOptions{})).Fingerprint(),
		}
	}
	original := fingerprints(func(dir string) string { return dir })
	copied := fingerprints(func(dir string) string { dir, _ = copyShards(t, dir); return dir })
	if !slices.Equal(original, copied) {
		t.Errorf("the fingerprints are %q, and those of copies %q", original, copied)
	}
}
