package lora

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"

	"bora/internal/checkpoint"
	"bora/internal/model/arch"
	"bora/internal/model/weights"
)

// Reshape returns the base's config.json as it is with an adapter that brings a
// score head, another vocabulary or repeated layers. pad, unless nil, is the pad
// token of the adapter's tokenizer.
func (a *Adapter) Reshape(base *arch.File, pad *int32) (*arch.File, error) {
	changes := arch.Changes{Vocabulary: a.vocabulary(base.Config), Layers: len(a.config.layers)}
	if shape := a.replacements[arch.ScoreHeadModule+".weight"].Shape; len(shape) == 2 {
		changes.Labels = shape[0]
	}
	switch {
	case base.Classifier || changes.Labels > 0:
		// TRL gives a classifier its tokenizer's pad token, which decides where the
		// scores are read. peft saves no config.json that would say so.
		changes.PadToken = pad
	case a.config.Task == classifierTask:
		return nil, errors.New("its task_type is SEQ_CLS, but neither it nor the base model has a score head")
	}
	if changes.Layers > 0 && slices.Max(a.config.layers) >= base.Layers {
		return nil, fmt.Errorf("its layer_replication reaches layer %d, but the model has %d: is it for another base model?", slices.Max(a.config.layers), base.Layers)
	}
	return base.Reshape(changes)
}

// vocabulary is the number of rows that the adapter was trained with.
func (a *Adapter) vocabulary(base arch.Config) int {
	rows := base.Vocabulary
	for _, module := range []string{base.EmbeddingModule(), arch.OutputHeadModule} {
		if saved := a.replacements[module+".weight"]; len(saved.Shape) == 2 {
			return saved.Shape[0]
		}
		if e := a.edits[module]; e != nil && len(e.tokens) > 0 {
			rows = max(rows, slices.Max(e.tokens)+1)
		}
	}
	return rows
}

// Amend hands the base its edits, which it merges matrix by matrix as it is read.
func (a *Adapter) Amend(base *weights.Draft) error {
	if len(a.config.layers) > 0 {
		base.Tensors = replicate(base.Tensors, base.Config, a.config.layers)
	}
	shapes := base.Config.PublishedShapes()
	for _, name := range slices.Sorted(maps.Keys(a.replacements)) {
		if shapes[name] == nil {
			return fmt.Errorf("its tensor %s has no place in this %s", name, base.Config.Architecture)
		}
		if err := a.replacements.CheckShape(name, shapes[name]); err != nil {
			return err
		}
		base.Tensors[name] = a.replacements[name]
	}
	if base.Config.TiedHead {
		a.followTie(base)
	}
	base.Edits = map[string]weights.Edit{}
	for module, e := range a.edits {
		base.Edits[module] = e
	}
	if err := a.fitEdits(base); err != nil {
		return err
	}
	return a.addBiases(base)
}

func replicate(tensors weights.Tensors, config arch.Config, layers []int) weights.Tensors {
	result := weights.Tensors{}
	for name, tensor := range tensors {
		layer, rest := config.SplitLayer(name)
		if layer < 0 {
			result[name] = tensor
		}
		for index, original := range layers {
			if original == layer {
				result[config.LayerPrefix(index)+rest] = tensor
			}
		}
	}
	return result
}

// followTie gives the embedding and the head what each has in peft's unmerged
// model. There a saved table and trained tokens reach both, while a module to
// save is a copy, and LoRA factors belong to their own module.
func (a *Adapter) followTie(base *weights.Draft) {
	embedding := base.Config.EmbeddingModule()
	isCopy := func(module string) bool { return !a.config.KeepTied && a.config.saves(module) }
	for _, pair := range [][2]string{{arch.OutputHeadModule, embedding}, {embedding, arch.OutputHeadModule}} {
		if saved, ok := a.replacements[pair[0]+".weight"]; ok && !isCopy(pair[0]) && !isCopy(pair[1]) {
			base.Tensors[pair[0]+".weight"], base.Tensors[pair[1]+".weight"] = saved, saved
		}
	}
	edited := a.edits[arch.OutputHeadModule] != nil
	if e := a.edits[embedding]; e != nil {
		edited = edited || e.a.Shape != nil
		if e.tokenRows.Shape != nil && !isCopy(arch.OutputHeadModule) && a.editOf(arch.OutputHeadModule).tokenRows.Shape == nil {
			a.edits[arch.OutputHeadModule].tokens, a.edits[arch.OutputHeadModule].tokenRows = e.tokens, e.tokenRows
		}
	}
	base.Config.TiedHead = !edited && bytes.Equal(base.Tensors[arch.OutputHeadModule+".weight"].Data, base.Tensors[embedding+".weight"].Data)
}

func (a *Adapter) fitEdits(base *weights.Draft) error {
	type extent struct {
		rows, cols int
		table      bool
	}
	modules := map[string]extent{}
	layout := base.Config.Layout()
	for _, t := range layout.Tables {
		modules[t.Module.Name] = extent{t.Module.Rows, t.Cols, true}
	}
	for _, l := range layout.Linears {
		for _, m := range l.Modules {
			modules[m.Name] = extent{m.Rows, l.Cols, false}
		}
	}
	for _, name := range slices.Sorted(maps.Keys(a.edits)) {
		e, m := a.edits[name], modules[name]
		if m.rows == 0 {
			return fmt.Errorf("it adapts %s, which this %s does not have: is it for another base model?", name, base.Config.Architecture)
		}
		inputs, outputs := m.cols, m.rows
		if m.table {
			inputs, outputs = m.rows, m.cols
		}
		err := cmp.Or(e.fitTokens(m.rows, m.cols, base.Tensors[name+".weight"]), e.fitFactors(inputs, outputs, m.table, a.config))
		if err != nil {
			return fmt.Errorf("%s: %w", name, err)
		}
	}
	return nil
}

func (e *edit) fitTokens(rows, cols int, base checkpoint.Tensor) error {
	switch {
	case e.tokenRows.Shape == nil:
		return nil
	case !slices.Equal(e.tokenRows.Shape, []int{len(e.tokens), cols}):
		return fmt.Errorf("its trained tokens have shape %v, but trainable_token_indices and the model imply %v", e.tokenRows.Shape, []int{len(e.tokens), cols})
	case slices.Min(e.tokens) < 0 || slices.Max(e.tokens) >= rows:
		return fmt.Errorf("trainable_token_indices must be from 0 to %d", rows-1)
	case len(base.Shape) != 2 || base.Shape[1] != cols:
		return nil // The base's own check reports it.
	}
	for token := base.Shape[0]; token < rows; token++ {
		if !slices.Contains(e.tokens, token) {
			return fmt.Errorf("neither it nor the base has a row for token %d: save it again with save_embedding_layers=True", token)
		}
		e.addedRows++
	}
	return nil
}

func (e *edit) fitFactors(inputs, outputs int, ofTable bool, config adapterConfig) error {
	switch {
	case e.a.Shape == nil && e.b.Shape == nil && e.magnitude.Shape == nil && e.bias.Shape == nil:
		return nil
	case len(e.a.Shape) != 2 || len(e.b.Shape) != 2:
		return errors.New("it has only one of lora_A and lora_B as a matrix")
	}
	if blocks := config.Blocks.Count; blocks > 1 && e.rank%blocks == 0 {
		if e.a.Shape[0] == e.rank && e.a.Shape[1]*blocks == inputs {
			e.a = blockDiagonal(e.a, blocks)
		} else if e.b.Shape[1] == e.rank/blocks && e.a.Shape[0] == e.rank {
			e.b = blockDiagonal(e.b, blocks)
		}
	}
	perOutput := func(t checkpoint.Tensor) bool { return t.Shape == nil || slices.Equal(t.Shape, []int{outputs}) }
	switch {
	case e.a.Shape[0] != e.rank || e.b.Shape[1] != e.rank:
		return fmt.Errorf("its factors have shapes %v and %v, but %s gives it rank %d", e.a.Shape, e.b.Shape, checkpoint.AdapterConfigFile, e.rank)
	case e.a.Shape[1] != inputs || e.b.Shape[0] != outputs || e.ofTable != ofTable:
		return fmt.Errorf("it maps %d inputs to %d outputs, but the model's maps %d to %d: is it for another base model?", e.a.Shape[1], e.b.Shape[0], inputs, outputs)
	case config.DoRA != (e.magnitude.Shape != nil):
		return fmt.Errorf("use_dora is %t, and must say whether there is a lora_magnitude_vector", config.DoRA)
	case !perOutput(e.magnitude) || !perOutput(e.bias):
		return fmt.Errorf("its lora_magnitude_vector or bias does not have a value for each of the %d outputs", outputs)
	}
	return nil
}

// addBiases merges lora_bias. Where the family has no bias, that linear of every layer gains one.
func (a *Adapter) addBiases(base *weights.Draft) error {
	adapted := func(m arch.Module) bool { return a.edits[m.Name] != nil && a.edits[m.Name].bias.Shape != nil }
	before := base.Config.Biases
	for i, l := range base.Config.Layout().Linears {
		if !slices.ContainsFunc(l.Modules, adapted) {
			continue
		}
		if l.Role != arch.InLayer {
			return fmt.Errorf("lora_bias is not supported on %s, and peft cannot merge it there either", l.Modules[0].Name)
		}
		base.Config.Biases[i%arch.LinearsPerLayer] = true
	}
	for i, l := range base.Config.Layout().Linears {
		for _, m := range l.Modules {
			name := m.Name + ".bias"
			if _, present := base.Tensors[name]; l.Bias && !before[i%arch.LinearsPerLayer] && !present {
				base.Tensors[name] = weights.FloatTensor(make([]float32, m.Rows), m.Rows)
			}
			if !adapted(m) || base.Tensors.CheckFloats(name, m.Rows) != nil {
				continue // The base's own check reports a fault.
			}
			bias, e := weights.Floats(base.Tensors[name]), a.edits[m.Name]
			for j, value := range weights.Floats(e.bias) {
				bias[j] += e.scale * value
			}
			base.Tensors[name] = weights.FloatTensor(bias, m.Rows)
		}
	}
	return nil
}
