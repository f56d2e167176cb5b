// Package randomlora writes seeded random LoRA adapters, for tests and benchmarks
// that need several of a model and no reference for their results.
package randomlora

import (
	"bytes"
	"context"
	"encoding/binary"
	"fmt"
	"math"
	"os"
	"path/filepath"

	"bora/internal/checkpoint"
	"bora/internal/device"
	"bora/internal/model"
	"bora/internal/testkit/testmodel"
)

// WriteTiny writes an adapter of tiny-mistral. Each seed gives other replies.
func WriteTiny(dir string, rank int, seed uint32) error {
	base, err := model.Open(context.Background(), testmodel.Dir(), model.OpenOptions{})
	if err != nil {
		return err
	}
	defer base.Close()
	return Write(dir, base.Config, rank, seed)
}

// Write fills a folder with an adapter of all seven projections, as peft saves one.
// It changes each product by about a third of its input's size.
func Write(dir string, base model.Config, rank int, seed uint32) error {
	queries, keys := base.Heads*base.HeadDim, base.KVHeads*base.HeadDim
	tensors := map[string]checkpoint.Tensor{}
	for layer := range base.Layers {
		for _, m := range []struct {
			name       string
			rows, cols int
		}{
			{"self_attn.q_proj", queries, base.Hidden}, {"self_attn.k_proj", keys, base.Hidden}, {"self_attn.v_proj", keys, base.Hidden},
			{"self_attn.o_proj", base.Hidden, queries}, {"mlp.down_proj", base.Hidden, base.Intermediate},
			{"mlp.gate_proj", base.Intermediate, base.Hidden}, {"mlp.up_proj", base.Intermediate, base.Hidden},
		} {
			for i, shape := range [][2]int{{rank, m.cols}, {m.rows, rank}} {
				part := device.Part{Rows: shape[0], Seed: seed<<16 + uint32(len(tensors)), Amplitude: float32(1 / math.Sqrt(float64(shape[1])))}
				data, err := binary.Append(nil, binary.LittleEndian, device.Floats{Cols: shape[1], Parts: []device.Part{part}}.Float32s())
				if err != nil {
					return err
				}
				name := fmt.Sprintf("base_model.model.model.layers.%d.%s.lora_%c.weight", layer, m.name, 'A'+i)
				tensors[name] = checkpoint.Tensor{DType: checkpoint.F32, Shape: shape[:], Data: data}
			}
		}
	}
	var weights bytes.Buffer
	if err := checkpoint.WriteSafetensors(&weights, tensors); err != nil {
		return err
	}
	if err := os.MkdirAll(dir, 0o777); err != nil {
		return err
	}
	config := fmt.Appendf(nil, `{"peft_type": "LORA", "task_type": "CAUSAL_LM", "target_modules": "all-linear", "r": %d, "lora_alpha": %[1]d}`, rank)
	if err := os.WriteFile(filepath.Join(dir, checkpoint.AdapterConfigFile), config, 0o666); err != nil {
		return err
	}
	return os.WriteFile(filepath.Join(dir, "adapter_model.safetensors"), weights.Bytes(), 0o666)
}
