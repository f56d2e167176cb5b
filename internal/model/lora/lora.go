// Package lora owns the meaning of PEFT's LoRA adapters. An Adapter is used once,
// in one of two ways: Reshape and Amend merge it into its base's weights, or
// Updates gives the low-rank factors that run beside them.
//
// It touches no device. An Adapter belongs to one goroutine at a time.
package lora

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"maps"
	"regexp"
	"slices"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/model/configjson"
	"bora/internal/model/weights"
)

var (
	// editTensor splits a name into its module and its part in that module's edit.
	editTensor = regexp.MustCompile(`^(.*)\.(lora_[AB]\.weight|lora_embedding_[AB]|lora_B\.bias|lora_magnitude_vector(?:\.weight)?|token_adapter\.trainable_tokens_delta)$`)
	// peftWrapper matches what peft adds to the names of tensors that it saves whole.
	peftWrapper = regexp.MustCompile(`(\.(base_layer|modules_to_save|token_adapter))+\.`)
	// trainingState matches what peft saves and a merge has no use for.
	trainingState = regexp.MustCompile(`\.(original_module\.|tied_adapter\.|trainable_tokens_original|lora_velora_|lora_monteclora_)`)
)

// Adapter is a PEFT LoRA adapter. It is in memory, where no change to its files reaches it.
type Adapter struct {
	// Dir has its files, whose paths are Files.
	Dir   string
	Files []string
	// Digest covers its configuration and all of its tensors.
	Digest string

	config adapterConfig
	// edits are by the canonical name of their module.
	edits map[string]*edit
	// replacements are the tensors saved whole: modules_to_save, resized tables and trained biases.
	replacements weights.Tensors
}

// Open reads the adapter that ref names: a folder, a hub id or an s3:// URL. Progress may be nil.
func Open(ctx context.Context, ref string, progress io.Writer) (*Adapter, error) {
	a := &Adapter{edits: map[string]*edit{}, replacements: weights.Tensors{}}
	var raw configjson.Object
	readConfig := func(path string) (err error) {
		raw = nil
		if err := checkpoint.ReadJSON(path, &raw); err != nil {
			return err
		}
		if a.config, err = parseAdapterConfig(raw); err != nil {
			return fmt.Errorf("%s: %w", checkpoint.AdapterConfigFile, err)
		}
		return nil
	}
	folder, err := checkpoint.Resolve(ctx, ref, checkpoint.Options{Adapter: true, Progress: progress, CheckConfig: readConfig})
	if err != nil {
		return nil, fmt.Errorf("the adapter %w", err)
	}
	a.Dir, a.Files = folder.Dir, folder.Files()
	files, err := folder.OpenWeights()
	if err != nil {
		return nil, Describe(ref, err)
	}
	defer files.Close()
	tensors, err := files.Digest()
	if err == nil {
		a.Digest, err = configjson.Digest(raw, tensors)
	}
	if err = cmp.Or(err, a.readTensors(files.Tensors)); err != nil {
		return nil, Describe(ref, err)
	}
	return a, nil
}

// Describe names the adapter in an error of its methods, which call it "it". Nil stays nil.
func Describe(ref string, err error) error {
	if err == nil {
		return nil
	}
	return fmt.Errorf("the adapter %s: %w", ref, err)
}

func (a *Adapter) readTensors(tensors weights.Tensors) error {
	for _, name := range slices.Sorted(maps.Keys(tensors)) {
		inner := strings.TrimPrefix(name, "base_model.model.")
		if weights.Unused(weights.CanonicalName(inner)) || trainingState.MatchString(inner) {
			continue
		}
		tensor := tensors[name]
		if err := tensors.CheckFloats(name, tensor.Shape...); err != nil {
			return err
		}
		if len(tensor.Shape) == 0 || len(tensor.Data) == 0 {
			return fmt.Errorf("the tensor %s has shape %v: it may have been saved from one shard of a distributed run", name, tensor.Shape)
		}
		if match := editTensor.FindStringSubmatch(inner); match != nil {
			a.addToEdit(match[1], match[2], tensor)
		} else {
			a.replacements[weights.CanonicalName(peftWrapper.ReplaceAllString(inner, "."))] = tensor
		}
	}
	if len(a.edits)+len(a.replacements) == 0 {
		return errors.New("it has no tensors for the language model")
	}
	return nil
}

// addToEdit takes a module's name as peft knows it, which the configuration's patterns refer to.
func (a *Adapter) addToEdit(module, part string, tensor checkpoint.Tensor) {
	e := a.editOf(weights.CanonicalName(module))
	e.rank, e.scale = a.config.scale(module)
	e.initialize = a.config.initialize
	switch part {
	case "lora_A.weight", "lora_embedding_A":
		e.a, e.ofTable = tensor, part == "lora_embedding_A"
	case "lora_B.weight", "lora_embedding_B":
		e.b = tensor
	case "lora_B.bias":
		e.bias = tensor
	case "token_adapter.trainable_tokens_delta":
		e.tokens, e.tokenRows = a.config.Tokens.of(module), tensor
	default:
		e.magnitude = tensor
	}
}

func (a *Adapter) editOf(module string) *edit {
	if a.edits[module] == nil {
		a.edits[module] = &edit{}
	}
	return a.edits[module]
}
