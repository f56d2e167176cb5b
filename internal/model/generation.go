package model

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"bora/internal/checkpoint"
	"bora/internal/model/configjson"
)

// SamplingDefaults are the settings of generation_config.json. Nil is unset.
type SamplingDefaults struct {
	// Greedy says that do_sample is false. Temperature is then 0, whatever the file has.
	Greedy            bool
	Temperature       *float32
	TopP, MinP        *float32
	TopK              *int
	RepetitionPenalty *float32
	MaxOutputTokens   *int
	// MaxLength is max_length, which counts the prompt too, or 0. MaxOutputTokens outranks it.
	MaxLength int
	// MinOutputTokens is min_new_tokens: no end token is sampled before so many.
	MinOutputTokens *int
	// StopStrings end a reply.
	StopStrings []string
	// SuppressedTokens are never sampled. They are suppress_tokens and the single
	// tokens of bad_words_ids, in order of id, and all have an embedding row.
	SuppressedTokens []int32
	// BannedSequences are the entries of bad_words_ids that have several tokens. A
	// sequence's last token is never sampled just after its others.
	BannedSequences [][]int32
}

// These list the settings that change a reply in transformers and that Bora lacks,
// with the values that change nothing. Beam search's own settings need num_beams.
var (
	lackedAlways = []configjson.Requirement{
		configjson.Only("num_beams", "1"), configjson.Only("constraints"), configjson.Only("force_words_ids"),
		configjson.Only("dola_layers"), configjson.Only("guidance_scale", "1"), configjson.Only("watermarking_config"),
		configjson.Only("no_repeat_ngram_size", "0"), configjson.Only("encoder_no_repeat_ngram_size", "0"),
		configjson.Only("encoder_repetition_penalty", "1"), configjson.Only("exponential_decay_length_penalty"),
		configjson.Only("sequence_bias", "[]", "{}"), configjson.Only("begin_suppress_tokens", "[]"),
		configjson.Only("forced_bos_token_id"), configjson.Only("forced_eos_token_id"),
		configjson.Only("token_healing", "false"), configjson.Only("max_time"), configjson.Only("num_return_sequences", "1"),
	}
	lackedInSampling = []configjson.Requirement{
		configjson.Only("typical_p", "1"), configjson.Only("epsilon_cutoff", "0"), configjson.Only("eta_cutoff", "0"), configjson.Only("top_h"),
	}
	lackedInGreedySearch = []configjson.Requirement{configjson.Only("penalty_alpha", "0")}
	// min_length counts the prompt, which has a token at least. min_new_tokens outranks it.
	lackedWithoutMinNewTokens = []configjson.Requirement{configjson.Only("min_length", "0", "1")}
)

// placeholderMaxLength is the default of transformers 4, which some files repeat. That takes it for unset.
const placeholderMaxLength = 20

// generation is what reading generation_config.json found, beside the settings.
type generation struct {
	// file is the path of the one that gave the defaults, or empty.
	file string
	// faults name the settings that cannot be applied.
	faults, warnings []string
}

// readGeneration reads the generation_config.json of each folder that has one. End
// tokens add to those so far, and the last file's defaults replace all others.
func (c *Companions) readGeneration(config Config, dirs ...string) (found generation, err error) {
	ends := slices.Clone(c.EndTokens)
	for _, dir := range dirs {
		path := findFile(checkpoint.GenerationFile, dir)
		if path == "" {
			continue
		}
		var file generationFile
		if err := file.read(path); err != nil {
			return found, err
		}
		found.file, ends = path, append(ends, file.End...)
		if !config.Classifier {
			c.Sampling, found.faults = file.defaults(config.Vocabulary)
		}
	}
	c.EndTokens = nil
	for _, token := range slices.Compact(slices.Sorted(slices.Values(ends))) {
		if token < 0 || int(token) >= config.Vocabulary {
			found.warnings = append(found.warnings, fmt.Sprintf("eos_token_id %d has no embedding row, so it cannot end a reply", token))
			continue
		}
		c.EndTokens = append(c.EndTokens, token)
	}
	return found, nil
}

// generationFile is generation_config.json.
type generationFile struct {
	DoSample          *bool                  `json:"do_sample"`
	Temperature       *float32               `json:"temperature"`
	TopP              *float32               `json:"top_p"`
	MinP              *float32               `json:"min_p"`
	TopK              *int                   `json:"top_k"`
	RepetitionPenalty *float32               `json:"repetition_penalty"`
	MaxNewTokens      *int                   `json:"max_new_tokens"`
	End               configjson.List[int32] `json:"eos_token_id"`

	all configjson.Object
}

func (f *generationFile) read(path string) error {
	if err := checkpoint.ReadJSON(path, &f.all); err != nil {
		return err
	}
	if err := f.all.Decode(f); err != nil {
		return fmt.Errorf("%s: %w", checkpoint.GenerationFile, err)
	}
	return nil
}

// defaults leaves out the settings that its faults name.
func (f *generationFile) defaults(vocabulary int) (d SamplingDefaults, faults []string) {
	d = SamplingDefaults{
		Temperature: f.Temperature, TopP: f.TopP, MinP: f.MinP, TopK: f.TopK, RepetitionPenalty: f.RepetitionPenalty, MaxOutputTokens: f.MaxNewTokens,
	}
	if d.Greedy = f.DoSample != nil && !*f.DoSample; d.Greedy {
		d.Temperature = new(float32(0))
	}
	unusable := f.all.Unmet(f.lacked()...)
	d.MinOutputTokens = readSetting[*int](f.all, "min_new_tokens", &unusable)
	if length := readSetting[int](f.all, "max_length", &unusable); length != placeholderMaxLength {
		d.MaxLength = length
	}
	d.StopStrings = readSetting[configjson.List[string]](f.all, "stop_strings", &unusable)

	// transformers passes over a token to suppress that the model lacks, and refuses such a bad word.
	lacks := func(token int32) bool { return token < 0 || int(token) >= vocabulary }
	suppressed := slices.DeleteFunc(readSetting[[]int32](f.all, "suppress_tokens", &unusable), lacks)
	for _, word := range readSetting[[][]int32](f.all, "bad_words_ids", &unusable) {
		switch {
		case len(word) == 0 || slices.ContainsFunc(word, lacks):
			unusable = append(unusable, fmt.Sprintf("bad_words_ids with %v for a model of %d tokens", word, vocabulary))
		case len(word) > 1:
			d.BannedSequences = append(d.BannedSequences, word)
		case !slices.Contains(f.End, word[0]): // There too, an end token is no bad word.
			suppressed = append(suppressed, word[0])
		}
	}
	d.SuppressedTokens = slices.Compact(slices.Sorted(slices.Values(suppressed)))
	if len(unusable) > 0 {
		faults = []string{fmt.Sprintf("%s has %s, which Bora cannot apply: to run the model without, delete that from the file, in a local copy if need be",
			checkpoint.GenerationFile, strings.Join(unusable, ", "))}
	}
	return d, faults
}

// lacked lists the settings that would count in transformers, given the file's others.
func (f *generationFile) lacked() []configjson.Requirement {
	byMode := lackedInGreedySearch
	if f.DoSample != nil && *f.DoSample {
		byMode = lackedInSampling
	}
	if f.all.Has("min_new_tokens") {
		return slices.Concat(lackedAlways, byMode)
	}
	return slices.Concat(lackedAlways, byMode, lackedWithoutMinNewTokens)
}

// readSetting returns the zero value for a setting that is unset, or of another type, which it adds to unusable.
func readSetting[T any](file configjson.Object, key string, unusable *[]string) (value T) {
	if file.Has(key) && json.Unmarshal(file[key], &value) != nil {
		*unusable = append(*unusable, file.Unmet(configjson.Only(key))...)
		return *new(T)
	}
	return value
}
