package arch

import (
	"cmp"
	"errors"
	"fmt"
	"maps"

	"bora/internal/model/configjson"
)

// Changes are what an adapter may do to its base's shape. A zero field changes nothing.
type Changes struct {
	// Labels makes the model a classifier of so many classes.
	Labels   int
	PadToken *int32
	// Vocabulary is the number of embedding rows.
	Vocabulary int
	// Layers is their number after peft's layer_replication.
	Layers int
}

// Reshape returns the config.json that a model with the changes would be saved with.
func (f *File) Reshape(changes Changes) (*File, error) {
	top := maps.Clone(f.Settings)
	err := f.setLabels(top, changes.Labels)
	if changes.PadToken != nil {
		err = cmp.Or(err, top.Set("pad_token_id", *changes.PadToken))
	}
	if f.outer.text == "" {
		err = cmp.Or(err, f.resize(top, changes))
	} else {
		text := maps.Clone(f.Text)
		err = cmp.Or(err, f.resize(text, changes), top.Set("text_config", text))
	}
	if err != nil {
		return nil, err
	}
	return Parse(top)
}

func (f *File) setLabels(s configjson.Object, count int) error {
	switch {
	case count == 0 || count == f.Labels:
		return nil
	case f.outer.classifier == "":
		return fmt.Errorf("it has a score head, but transformers has no classifier for a %s", f.Architecture)
	}
	if err := checkSizes(size{"the number of labels", count, MaxWidth}); err != nil {
		return err
	}
	labels := map[int]string{}
	for i := range count {
		labels[i] = defaultLabel(i)
	}
	delete(s, "num_labels")
	delete(s, "label2id")
	return errors.Join(s.Set("architectures", []string{f.outer.classifier}), s.Set("id2label", labels))
}

func (f *File) resize(s configjson.Object, changes Changes) error {
	if rows := changes.Vocabulary; rows != 0 && rows != f.Vocabulary {
		if err := s.Set("vocab_size", rows); err != nil {
			return err
		}
	}
	switch {
	case changes.Layers == 0:
		return nil
	case f.fullLayers != nil:
		return errors.New("layer_replication is not supported where full and sliding layers are mixed, since peft does not move their types")
	}
	delete(s, "layer_types")
	err := s.Set(f.family.key("num_hidden_layers"), changes.Layers)
	if f.Window == 0 {
		return errors.Join(err, s.Set("sliding_window", nil))
	}
	return errors.Join(err, s.Set("max_window_layers", 0))
}
