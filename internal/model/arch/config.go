// Package arch owns the meaning of config.json: the table of model families, a
// model's shape, and the layout of its weights as the forward pass uses them. It
// reads no files and touches no device, and any goroutine may call it.
package arch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"bora/internal/device"
	"bora/internal/model/configjson"
	"bora/quant"
)

// Config is the shape of a model.
type Config struct {
	// Architecture is the transformers class, such as MistralForCausalLM.
	Architecture string

	Hidden, Intermediate            int
	Layers, Heads, KVHeads, HeadDim int
	// Vocabulary is the number of embedding rows, which the tokenizer's size need not equal.
	Vocabulary int
	// MaxPositions is the longest context: max_position_embeddings, or more if YaRN stretches it.
	MaxPositions int
	// Window is the sliding window, or 0 if no layer has one.
	Window int

	// Classifier says that the head gives a score for each of Labels classes, not logits.
	Classifier bool
	Labels     int
	// LabelNames is [Labels]. ProblemType is transformers' problem_type, or empty.
	LabelNames  []string
	ProblemType string
	// PadToken is -1 if there is none. transformers reads a classifier's scores
	// at the last token that is not this one.
	PadToken int32

	// family is that of the language model, never a wrapper.
	family *family
	// Biases says which of each layer's linears have one.
	Biases   [LinearsPerLayer]bool
	TiedHead bool
	// Epsilon is that of every norm.
	Epsilon  float32
	rotation rotation
	// fullLayers is nil unless full and sliding layers are mixed.
	fullLayers []bool
	// HeadNorms come with the weights.
	HeadNorms []device.HeadNorm
}

// Attention is the shape of the model's attention and KV pages.
func (c Config) Attention() device.Attention {
	factor := cmp.Or(c.rotation.factor, 1)
	return device.Attention{
		Layers: c.Layers, Heads: c.Heads, KVHeads: c.KVHeads, HeadDim: c.HeadDim,
		Scale: inverseSqrt(c.HeadDim) * factor * factor, RopeFrequencies: c.rotation.frequencies, QueryGrowth: c.rotation.growth,
		Window: c.Window, FullLayers: c.fullLayers, HeadNorms: c.HeadNorms,
	}
}

// DefaultKV is int8 where it pays: in a GPU's decoding, which waits for memory. A classifier
// decodes nothing. A bias on the keys, as Qwen2's, can dwarf them, and would set their scale.
func (c Config) DefaultKV(info device.Info, profile quant.Profile) device.KVPrecision {
	if keyBias := c.Biases[0]; info.Kind != "cuda" || profile == quant.None || c.Classifier || keyBias {
		return device.KV16
	}
	return device.KVInt8
}

// File is what config.json says.
type File struct {
	Config
	// outer is the family of the whole file, which may be a wrapper.
	outer     *family
	EndTokens configjson.List[int32]
	// Warnings name settings that change nothing, and Faults those that would spoil the model.
	Warnings, Faults []string
	// Settings is the whole file, and Text its part for the language model.
	Settings, Text configjson.Object
}

func (f *File) warn(format string, args ...any) {
	f.Warnings = append(f.Warnings, fmt.Sprintf(format, args...))
}

// Parse checks config.json, and completes it as transformers does.
func Parse(top configjson.Object) (*File, error) {
	file := &File{}
	text, err := file.parseFamily(top)
	if err != nil {
		return nil, err
	}
	file.Settings, file.Text = top, text
	if err := file.parseClass(top); err != nil {
		return nil, err
	}
	text = file.family.complete(text)
	if err := file.parseDecoder(text); err != nil {
		if file.outer != file.family {
			err = fmt.Errorf("text_config: %w", err)
		}
		return nil, err
	}
	return file, file.parseTokens(top, text)
}

// parseFamily returns the language model's settings.
func (f *File) parseFamily(top configjson.Object) (text configjson.Object, err error) {
	if f.outer, err = findFamily(top, ""); err != nil {
		return nil, err
	}
	if f.outer.withLayerTypes != "" && top.Has("layer_types") {
		f.outer = families[f.outer.withLayerTypes]
	}
	if f.family = f.outer; f.outer.text == "" {
		return top, nil
	}
	if text, err = textSettings(top); err != nil || text == nil {
		return nil, cmp.Or(err, errors.New("text_config is missing"))
	}
	if f.family, err = findFamily(text, f.outer.text); err != nil {
		return nil, fmt.Errorf("text_config: %w", err)
	}
	if f.family.text != "" || f.family.decoder != f.outer.decoder {
		return nil, fmt.Errorf("text_config: a %s cannot be the language model of a %s", f.family.generator, f.outer.generator)
	}
	return text, nil
}

func textSettings(top configjson.Object) (configjson.Object, error) {
	var fields struct {
		Text configjson.Object `json:"text_config"`
	}
	err := top.Decode(&fields)
	return fields.Text, err
}

func findFamily(s configjson.Object, otherwise string) (*family, error) {
	fields := struct {
		ModelType string `json:"model_type"`
	}{otherwise}
	if err := s.Decode(&fields); err != nil {
		return nil, err
	}
	if found, ok := families[fields.ModelType]; ok {
		return found, nil
	}
	return nil, fmt.Errorf("model_type %q is not supported: Bora runs %s", fields.ModelType, strings.Join(slices.Sorted(maps.Keys(families)), ", "))
}

// parseClass settles the head. As in transformers, model_type alone chooses the
// layers, so the class may be another family's: Ministral was published as a MistralForCausalLM.
func (f *File) parseClass(top configjson.Object) error {
	var fields struct {
		Architectures []string    `json:"architectures"`
		Labels        map[int]any `json:"id2label"`
		LabelCount    int         `json:"num_labels"`
		ProblemType   string      `json:"problem_type"`
	}
	if err := top.Decode(&fields); err != nil {
		return err
	}
	f.Architecture = f.outer.generator
	if len(fields.Architectures) > 0 {
		// FSDP renames the classes that it shards.
		f.Architecture = strings.TrimPrefix(fields.Architectures[0], "FSDP")
	}
	known := false
	for _, other := range families {
		f.Classifier = f.Classifier || f.outer.classifier != "" && other.text == "" && f.Architecture == other.classifier
		known = known || strings.EqualFold(f.Architecture, other.generator) // Early Llamas say LLaMA.
	}
	if !f.Classifier {
		if known {
			return nil
		}
		return fmt.Errorf("the architecture %s is not supported: for this model_type, Bora runs %s",
			f.Architecture, strings.TrimSuffix(f.outer.generator+" and "+f.outer.classifier, " and "))
	}
	// transformers leaves id2label out when it is the default of two.
	f.Labels, f.ProblemType = cmp.Or(fields.LabelCount, len(fields.Labels), 2), fields.ProblemType
	if err := checkSizes(size{"num_labels", f.Labels, MaxWidth}); err != nil {
		return err
	}
	for i := range f.Labels {
		name, _ := fields.Labels[i].(string)
		f.LabelNames = append(f.LabelNames, cmp.Or(name, defaultLabel(i)))
	}
	return nil
}

func defaultLabel(class int) string { return fmt.Sprintf("LABEL_%d", class) }

// parseTokens reads the settings that a wrapper may have at either level.
func (f *File) parseTokens(top, text configjson.Object) error {
	f.PadToken = -1
	var saysTied, saysUntied bool
	for _, level := range []configjson.Object{top, text} {
		var fields struct {
			End  configjson.List[int32] `json:"eos_token_id"`
			Pad  *int32                 `json:"pad_token_id"`
			Tied *bool                  `json:"tie_word_embeddings"`
		}
		if err := level.Decode(&fields); err != nil {
			return err
		}
		f.EndTokens = append(f.EndTokens, fields.End...)
		if fields.Pad != nil {
			f.PadToken = *fields.Pad
		}
		if fields.Tied != nil {
			saysTied, saysUntied = saysTied || *fields.Tied, saysUntied || !*fields.Tied
		}
	}
	f.TiedHead = saysTied || !saysUntied && f.outer.tiedHead
	return nil
}
