package checkpoint

import (
	"context"
	"errors"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strconv"
	"strings"

	"bora/internal/storedmark"
)

// The files that describe a checkpoint.
const (
	ConfigFile        = "config.json"
	GenerationFile    = "generation_config.json"
	AdapterConfigFile = "adapter_config.json"
	// SettingsFile holds the server's settings, as --config takes them.
	SettingsFile = "bora_config.json"
	// ToolTemplateFile is the chat template for chats with tools. No other file lies in a subfolder.
	ToolTemplateFile = templatesFolder + "/tool_use.jinja"
)

const (
	templatesFolder    = "additional_chat_templates"
	indexFile          = "model.safetensors.index.json"
	singleWeightsFile  = "model.safetensors"
	adapterWeightsFile = "adapter_model.safetensors"
	shardNameFormat    = "model-%05d-of-%05d.safetensors"
)

var shardName = regexp.MustCompile(`^model-(\d+)-of-(\d+)\.safetensors$`)

// errIncomplete marks a checkpoint that lacks a file, as a cut copy does.
var errIncomplete = errors.New("the checkpoint is incomplete")

var olderTokenizerFiles = []string{"vocab.json", "merges.txt", "tokenizer.model"}

// TokenizerFiles returns the names of the tokenizer and template files among
// those that exist. The older tokenizer formats count only where there is
// nothing else.
func TokenizerFiles(exists func(name string) bool) []string {
	names := []string{
		"tokenizer.json", "tekken.json", "tokenizer_config.json", "special_tokens_map.json", "added_tokens.json",
		"chat_template.jinja", "chat_template.json", ToolTemplateFile,
	}
	if !exists("tokenizer.json") && !exists("tekken.json") {
		names = append(names, olderTokenizerFiles...)
	}
	return slices.DeleteFunc(names, func(name string) bool { return !exists(name) })
}

// origin is a place that lists a checkpoint's files and can bring them to dir.
type origin struct {
	dir   string
	names []string
	fetch func(ctx context.Context, names ...string) error
	// checksums are those that fetch verifies.
	checksums checksums
}

func (o origin) has(name string) bool { return slices.Contains(o.names, name) }

func (o origin) hasSuffix(suffix string) bool {
	return slices.ContainsFunc(o.names, func(name string) bool { return strings.HasSuffix(name, suffix) })
}

func (o origin) hasModelWeights() bool {
	return o.has(singleWeightsFile) || o.has(indexFile) || slices.ContainsFunc(o.names, shardName.MatchString)
}

// assemble fetches the files that a checkpoint needs and no others. The weights
// come last: a refusal then costs little, and a folder with all its weights is whole.
func (o origin) assemble(ctx context.Context, options Options) (Folder, error) {
	config := ConfigFile
	if options.Adapter {
		config = AdapterConfigFile
	}
	if !o.has(config) {
		return Folder{}, o.explainMissing(ctx, config)
	}
	// Trainers save the base's config.json, often a quantized one, beside an adapter.
	besideAdapter := !options.Adapter && o.has(AdapterConfigFile)
	if besideAdapter && (!o.hasModelWeights() || !sameFolder(o.dir, options.AdapterDir) && !o.isStored(ctx)) {
		return Folder{}, o.explainAdapter(ctx)
	}
	o, err := o.verifying(ctx)
	if err != nil {
		return Folder{}, err
	}
	if err := o.fetch(ctx, config); err != nil {
		return Folder{}, err
	}
	if options.CheckConfig != nil {
		if err := options.CheckConfig(filepath.Join(o.dir, config)); err != nil {
			return Folder{}, err
		}
	}
	var weights []string
	if !options.NoWeights {
		if weights, err = o.weightFiles(ctx, options.Adapter); err != nil {
			return Folder{}, err
		}
	}
	small := TokenizerFiles(o.has)
	for _, name := range []string{GenerationFile, SettingsFile} {
		if o.has(name) {
			small = append(small, name)
		}
	}
	if err := o.fetch(ctx, small...); err != nil {
		return Folder{}, err
	}
	return Folder{Dir: o.dir, WeightFiles: weights, BesideAdapter: besideAdapter, checksums: o.checksums}, o.fetch(ctx, weights...)
}

// isStored reports whether Bora stored the checkpoint. Its weights are then final: no adapter can be merged.
func (o origin) isStored(ctx context.Context) bool {
	var config struct {
		Mark storedmark.Mark `json:"quantization_config"`
	}
	return o.fetch(ctx, ConfigFile) == nil && ReadJSON(filepath.Join(o.dir, ConfigFile), &config) == nil && config.Mark.IsStored()
}

func sameFolder(a, b string) bool {
	first, firstErr := os.Stat(a)
	second, secondErr := os.Stat(b)
	return firstErr == nil && secondErr == nil && os.SameFile(first, second)
}

func (o origin) explainMissing(ctx context.Context, config string) error {
	switch {
	case o.has(AdapterConfigFile):
		return o.explainAdapter(ctx)
	case o.hasSuffix(".gguf"):
		return errGGUF
	case o.has("params.json"):
		return errConsolidated
	case o.has(ConfigFile):
		return fmt.Errorf("this is a whole model, not a LoRA adapter: it has no %s", config)
	}
	return fmt.Errorf("%w: it has no %s", errIncomplete, config)
}

// AdapterError says that a model was asked for, and an adapter found.
type AdapterError struct {
	// Base is the model that it is for, as Resolve takes it.
	Base string
	// BesideModel says that a whole model lies in the same place.
	BesideModel bool
}

func (e *AdapterError) Error() string {
	if e.BesideModel {
		return "this model comes with a LoRA adapter, so it takes no other: to use its weights alone, delete " + AdapterConfigFile + " from a local copy"
	}
	return fmt.Sprintf("this is a LoRA adapter, not a whole model: give its base model, %q, as the model and this as --lora", e.Base)
}

func (o origin) explainAdapter(ctx context.Context) error {
	if err := o.fetch(ctx, AdapterConfigFile); err != nil {
		return err
	}
	var adapter struct {
		Base     string `json:"base_model_name_or_path"`
		Revision string `json:"revision"`
	}
	if err := ReadJSON(filepath.Join(o.dir, AdapterConfigFile), &adapter); err != nil {
		return err
	}
	if _, err := os.Stat(adapter.Base); err != nil && adapter.Revision != "" {
		adapter.Base += "@" + adapter.Revision
	}
	return &AdapterError{adapter.Base, o.has(ConfigFile) && o.hasModelWeights()}
}

// weightFiles chooses as transformers does: the single file, else the index's
// shards. Mistral's consolidated.safetensors holds the same weights again.
func (o origin) weightFiles(ctx context.Context, adapter bool) ([]string, error) {
	switch {
	case adapter && o.has(adapterWeightsFile):
		return []string{adapterWeightsFile}, nil
	case adapter && o.has("adapter_model.bin"):
		return nil, errAdapterPickle
	case adapter:
		return nil, fmt.Errorf("%w: it has no %s", errIncomplete, adapterWeightsFile)
	case o.has(singleWeightsFile):
		return []string{singleWeightsFile}, nil
	case o.has(indexFile):
		return o.indexedShards(ctx)
	case slices.ContainsFunc(o.names, shardName.MatchString):
		return o.numberedShards()
	case o.hasSuffix(".gguf"):
		return nil, errGGUF
	case o.has("pytorch_model.bin") || o.has("pytorch_model.bin.index.json"):
		return nil, errPickle
	case o.has("consolidated.safetensors"):
		return nil, errConsolidated
	}
	return nil, fmt.Errorf("%w: it has neither %s nor its shards", errIncomplete, singleWeightsFile)
}

type index struct {
	Metadata  map[string]any    `json:"metadata"`
	WeightMap map[string]string `json:"weight_map"`
}

func (o origin) indexedShards(ctx context.Context) ([]string, error) {
	if err := o.fetch(ctx, indexFile); err != nil {
		return nil, err
	}
	var index index
	if err := ReadJSON(filepath.Join(o.dir, indexFile), &index); err != nil {
		return nil, err
	}
	shards := slices.Compact(slices.Sorted(maps.Values(index.WeightMap)))
	if len(shards) == 0 {
		return nil, fmt.Errorf("%s has no weight_map", indexFile)
	}
	for _, name := range shards {
		if !isPlainName(name) {
			return nil, fmt.Errorf("%s names %q, which is not a file of its own folder", indexFile, name)
		}
		if !o.has(name) {
			return nil, fmt.Errorf("%w: %s is missing", errIncomplete, name)
		}
	}
	return shards, nil
}

// numberedShards finds the shards of a checkpoint that has lost its index.
func (o origin) numberedShards() ([]string, error) {
	var shards []string
	var total string
	for _, name := range o.names {
		match := shardName.FindStringSubmatch(name)
		if match == nil {
			continue
		}
		if len(shards) > 0 && match[2] != total {
			return nil, fmt.Errorf("%s and %s belong to different sets of shards, and there is no %s to choose", shards[0], name, indexFile)
		}
		shards, total = append(shards, name), match[2]
	}
	if count, err := strconv.Atoi(total); err != nil || count != len(shards) {
		return nil, fmt.Errorf("%w: it has %d of the shards model-*-of-%s.safetensors", errIncomplete, len(shards), total)
	}
	slices.Sort(shards)
	return shards, nil
}

func isPlainName(name string) bool {
	return filepath.IsLocal(name) && name != "." && !strings.ContainsAny(name, `/\`)
}

// mayBelong says whether a path from a remote listing can be one of a checkpoint's files.
func mayBelong(name string) bool { return isPlainName(name) || name == ToolTemplateFile }

var (
	errGGUF = unsupportedFormat("GGUF",
		"use the original model; or, in Python, AutoModelForCausalLM.from_pretrained(MODEL, gguf_file=FILE).save_pretrained(FOLDER) converts this one")
	errPickle = unsupportedFormat("PyTorch pickle (pytorch_model.bin)",
		"in Python, AutoModelForCausalLM.from_pretrained(MODEL).save_pretrained(FOLDER) converts it, or AutoModelForSequenceClassification for a classifier")
	errAdapterPickle = unsupportedFormat("PyTorch pickle (adapter_model.bin)",
		`in Python, safetensors.torch.save_file(torch.load("adapter_model.bin", "cpu"), "adapter_model.safetensors") converts it`)
	errConsolidated = unsupportedFormat("Mistral's consolidated layout (params.json and consolidated.safetensors)",
		"use the repository with config.json and model*.safetensors, or convert_mistral_weights_to_hf.py from transformers' source")
)

func unsupportedFormat(name, advice string) error {
	return fmt.Errorf("%s is not supported, since Bora reads Hugging Face safetensors: %s", name, advice)
}
