package tokenizer

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"bora/tokenizer/internal/split"
)

// component has the fields of every normalizer, pre-tokenizer, post-processor
// and decoder that we implement.
type component struct {
	Type string `json:"type"`

	// A Sequence has one of these four.
	Normalizers   []*component `json:"normalizers"`
	PreTokenizers []*component `json:"pretokenizers"`
	Processors    []*component `json:"processors"`
	Decoders      []*component `json:"decoders"`

	Prepend string `json:"prepend"`
	Pattern struct {
		String string
		Regex  string
	} `json:"pattern"`
	Content          string `json:"content"`
	StripLeft        bool   `json:"strip_left"`
	StripRight       bool   `json:"strip_right"`
	Behavior         string `json:"behavior"`
	Invert           bool   `json:"invert"`
	IndividualDigits bool   `json:"individual_digits"`
	AddPrefixSpace   *bool  `json:"add_prefix_space"`
	UseRegex         *bool  `json:"use_regex"`
	Replacement      string `json:"replacement"`
	PrependScheme    string `json:"prepend_scheme"`
	Split            *bool  `json:"split"`
	Start            int    `json:"start"`
	Stop             int    `json:"stop"`

	Single []struct {
		SpecialToken *struct {
			ID string `json:"id"`
		}
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// steps flattens sequences. A nil component has none.
func (c *component) steps() []*component {
	if c == nil {
		return nil
	}
	if c.Type != "Sequence" {
		return []*component{c}
	}
	var steps []*component
	for _, child := range slices.Concat(c.Normalizers, c.PreTokenizers, c.Processors, c.Decoders) {
		steps = append(steps, child.steps()...)
	}
	return steps
}

func trueUnlessSet(flag *bool) bool { return flag == nil || *flag }

func readNormalizer(c *component) (normalizer, error) {
	var result normalizer
	for _, step := range c.steps() {
		switch form, isForm := forms[step.Type]; {
		case isForm:
			result = append(result, form.apply)
		case step.Type == "Lowercase":
			result = append(result, lowercase)
		case step.Type == "Strip":
			result = append(result, strip(step.StripLeft, step.StripRight))
		case step.Type == "Prepend":
			result = append(result, prepend(step.Prepend))
		case step.Type == "Replace" && step.Pattern.String != "":
			result = append(result, replace(step.Pattern.String, step.Content))
		case step.Type == "Replace":
			byPattern, err := replaceMatches(step.Pattern.Regex, step.Content)
			if err != nil {
				return nil, err
			}
			result = append(result, byPattern)
		default:
			return nil, unsupported("normalizer", step.Type)
		}
	}
	return result, nil
}

// readPreTokenizer leaves out ByteLevel's respelling of bytes: the vocabulary
// is turned back into bytes instead, once.
func readPreTokenizer(c *component) (steps []split.Step, byteLevel bool, err error) {
	for _, step := range c.steps() {
		if byteLevel {
			return nil, false, unsupported("pre-tokenizer", step.Type+" after ByteLevel")
		}
		pattern := ""
		switch step.Type {
		case "ByteLevel":
			byteLevel = true
			if trueUnlessSet(step.AddPrefixSpace) {
				steps = append(steps, split.Prefix(" ", false))
			}
			if trueUnlessSet(step.UseRegex) {
				pattern = split.GPT2Pattern
			}
		case "Split":
			if pattern = step.Pattern.Regex; pattern == "" {
				return nil, false, unsupported("pre-tokenizer", "Split without a Regex")
			}
			// Isolated keeps matches and gaps alike, so invert changes nothing. Phi-4 and OLMo
			// remove the gaps instead, of a pattern that leaves none.
			gapless := slices.Contains([]string{split.GPT2Pattern, split.Llama3Pattern, split.QwenPattern, split.TekkenPattern}, pattern)
			if removesNothing := step.Behavior == "Removed" && step.Invert && gapless; step.Behavior != "Isolated" && !removesNothing {
				return nil, false, unsupported("pre-tokenizer Split with behavior", step.Behavior)
			}
		case "Digits":
			steps = append(steps, split.Digits(step.IndividualDigits))
		case "Metaspace":
			marker, scheme, err := step.metaspace()
			if err != nil {
				return nil, false, err
			}
			steps = append(steps, split.ReplaceSpaces(marker))
			if scheme != "never" {
				steps = append(steps, split.Prefix(marker, scheme == "first"))
			}
			if trueUnlessSet(step.Split) {
				steps = append(steps, split.Before(marker))
			}
		default:
			return nil, false, unsupported("pre-tokenizer", step.Type)
		}
		if pattern != "" {
			byPattern, err := split.Pattern(pattern)
			if err != nil {
				return nil, false, err
			}
			steps = append(steps, byPattern)
		}
	}
	return steps, byteLevel, nil
}

func (c *component) metaspace() (marker, scheme string, err error) {
	scheme = cmp.Or(c.PrependScheme, "always")
	switch {
	case utf8.RuneCountInString(c.Replacement) != 1:
		return "", "", fmt.Errorf("the Metaspace replacement %q is not one character", c.Replacement)
	case scheme != "always" && scheme != "first" && scheme != "never":
		return "", "", unsupported("Metaspace prepend_scheme", scheme)
	case !trueUnlessSet(c.AddPrefixSpace):
		scheme = "never"
	}
	return c.Replacement, scheme, nil
}

// readPostProcessor returns the ids that go around a text.
func readPostProcessor(c *component) (before, after []int32, err error) {
	for _, step := range c.steps() {
		if step.Type == "ByteLevel" { // it only moves offsets
			continue
		}
		if step.Type != "TemplateProcessing" {
			return nil, nil, unsupported("post-processor", step.Type)
		}
		var added []int32
		texts := 0
		for _, piece := range step.Single {
			if piece.SpecialToken == nil {
				before, added = append(added, before...), nil
				texts++
				continue
			}
			special, ok := step.SpecialTokens[piece.SpecialToken.ID]
			if !ok {
				return nil, nil, fmt.Errorf("the post-processor does not define its token %q", piece.SpecialToken.ID)
			}
			added = append(added, special.IDs...)
		}
		if texts != 1 {
			return nil, nil, errors.New("the post-processor's template must hold the text exactly once")
		}
		after = append(after, added...)
	}
	return before, after, nil
}

// decoding is a decoder, reduced to what it does to each token and to the
// start of a text.
type decoding struct {
	byteLevel, byteFallback bool
	replacements            [][2]string
	opening                 opening
}

func readDecoder(c *component) (decoding, error) {
	var d decoding
	steps := c.steps()
	if len(steps) == 0 {
		return d, unsupported("a tokenizer", "without a decoder")
	}
	// joined says that tokens have become one text, to which only Strip can apply.
	joined := false
	for _, step := range steps {
		perToken := !joined && !d.byteFallback
		switch {
		case step.Type == "ByteLevel" && perToken:
			d.byteLevel, joined = true, true
		case step.Type == "Replace" && perToken && step.Pattern.String != "":
			d.replacements = append(d.replacements, [2]string{step.Pattern.String, step.Content})
		case step.Type == "Metaspace" && perToken:
			marker, scheme, err := step.metaspace()
			if err != nil {
				return d, err
			}
			d.replacements = append(d.replacements, [2]string{marker, " "})
			if scheme != "never" {
				d.opening = dropFirstTokensSpaces
			}
		case step.Type == "ByteFallback" && !joined:
			d.byteFallback = true
		case step.Type == "Fuse":
			joined = true
		case step.Type == "Strip" && step.Start == 0 && step.Stop == 0:
		case step.Type == "Strip" && joined && d.opening == keepSpace && step.Content == " " && step.Start == 1 && step.Stop == 0:
			d.opening = dropOneSpace
		default:
			return d, fmt.Errorf("decoder %s is not supported, or not with these settings and in this place", step.Type)
		}
	}
	return d, nil
}

func (d decoding) token(spelling string) token {
	result := token{text: spelling}
	for _, replacement := range d.replacements {
		result.text = strings.ReplaceAll(result.text, replacement[0], replacement[1])
	}
	if d.byteLevel {
		result.text, _ = fromByteAlphabet(result.text)
	}
	if d.byteFallback && len(spelling) == len("<0xF0>") && strings.HasPrefix(spelling, "<0x") && spelling[5] == '>' {
		if b, err := strconv.ParseUint(spelling[3:5], 16, 8); err == nil {
			result.text, result.fallback = string([]byte{byte(b)}), true
		}
	}
	result.whole = utf8.ValidString(result.text)
	return result
}
