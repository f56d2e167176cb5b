package tokenizer

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"

	"bora/tokenizer/internal/bpe"
)

// maxTokens keeps a damaged id from costing gigabytes.
const maxTokens = 1 << 22

// huggingFaceFile is tokenizer.json. Its truncation and padding are left out on purpose.
type huggingFaceFile struct {
	AddedTokens   []addedToken `json:"added_tokens"`
	Normalizer    *component   `json:"normalizer"`
	PreTokenizer  *component   `json:"pre_tokenizer"`
	PostProcessor *component   `json:"post_processor"`
	Decoder       *component   `json:"decoder"`
	Model         *modelFile   `json:"model"`
}

func (f *huggingFaceFile) hasAddedToken(content string) bool {
	return slices.ContainsFunc(f.AddedTokens, spelt(content))
}

type modelFile struct {
	Type          string           `json:"type"`
	Dropout       float64          `json:"dropout"`
	UnknownToken  string           `json:"unk_token"`
	SubwordPrefix string           `json:"continuing_subword_prefix"`
	WordSuffix    string           `json:"end_of_word_suffix"`
	FuseUnknown   bool             `json:"fuse_unk"`
	ByteFallback  bool             `json:"byte_fallback"`
	IgnoreMerges  bool             `json:"ignore_merges"`
	Vocab         map[string]int32 `json:"vocab"`
	Merges        mergeList        `json:"merges"`
}

// mergeList reads both ["a b"] and [["a", "b"]].
type mergeList [][2]string

func (m *mergeList) UnmarshalJSON(data []byte) error {
	if bytes.HasPrefix(bytes.TrimSpace(data[1:]), []byte("[")) {
		return json.Unmarshal(data, (*[][2]string)(m))
	}
	var lines []string
	if err := json.Unmarshal(data, &lines); err != nil {
		return err
	}
	*m = readMerges(lines)
	return nil
}

func readMerges(lines []string) mergeList {
	merges := make(mergeList, 0, len(lines))
	for _, line := range lines {
		if !strings.HasPrefix(line, "#version") {
			left, right, _ := strings.Cut(line, " ")
			merges = append(merges, [2]string{left, right})
		}
	}
	return merges
}

func unsupported(what string, name any) error {
	return fmt.Errorf("%s %v is not supported", what, name)
}

// check goes by name before anything else, since another model's vocabulary
// has another shape and fails to parse.
func (m *modelFile) check() error {
	switch {
	case m.Type != "BPE" && m.Type != "": // early files name no type
		return unsupported("model", m.Type)
	case m.Dropout != 0:
		return unsupported("BPE dropout", m.Dropout)
	case m.SubwordPrefix != "":
		return unsupported("continuing_subword_prefix", m.SubwordPrefix)
	case m.WordSuffix != "":
		return unsupported("end_of_word_suffix", m.WordSuffix)
	}
	return nil
}

func (f *huggingFaceFile) build() (*Tokenizer, error) {
	if len(f.Model.Vocab) == 0 || f.Model.Merges == nil {
		return nil, errors.New("the model has no BPE vocab and merges")
	}
	t := &Tokenizer{ids: f.Model.Vocab}
	var byteLevel bool
	var err error
	if t.normalizer, err = readNormalizer(f.Normalizer); err != nil {
		return nil, err
	}
	if t.preTokenizer, byteLevel, err = readPreTokenizer(f.PreTokenizer); err != nil {
		return nil, err
	}
	if t.before, t.after, err = readPostProcessor(f.PostProcessor); err != nil {
		return nil, err
	}
	decoding, err := readDecoder(f.Decoder)
	if err != nil {
		return nil, err
	}
	t.opening = decoding.opening

	size := 0
	for spelling, id := range t.ids {
		if id < 0 || id >= maxTokens {
			return nil, fmt.Errorf("token %q has the id %d, outside 0 to %d", spelling, id, maxTokens-1)
		}
		size = max(size, int(id)+1)
	}
	if t.model, err = f.buildModel(size, byteLevel); err != nil {
		return nil, err
	}
	t.tokens = make([]token, size)
	for spelling, id := range t.ids {
		t.tokens[id] = decoding.token(spelling)
	}
	if err := t.addTokens(f.AddedTokens, decoding); err != nil {
		return nil, err
	}
	for _, ids := range [][]int32{t.before, t.after} {
		for _, id := range ids {
			if t.token(id).text == "" {
				return nil, fmt.Errorf("the post-processor adds the id %d, which has no token", id)
			}
		}
	}
	return t, nil
}

// addTokens numbers added tokens as tokenizers does: it ignores the ids in the
// file, and takes the vocabulary's or else the next free one.
func (t *Tokenizer) addTokens(added []addedToken, decoding decoding) error {
	next := int32(len(t.ids))
	for i := range added {
		entry := &added[i]
		if entry.Content == "" {
			continue
		}
		id, known := t.ids[entry.Content]
		if !known {
			id = next
			next++
			t.ids[entry.Content] = id
			if int(id) < len(t.tokens) {
				return fmt.Errorf("added token %q would take the id %d, inside the vocabulary's range", entry.Content, id)
			}
			t.tokens = append(t.tokens, token{})
		}
		entry.ID = id
		pattern, trie := entry.Content, &t.rawTokens
		if entry.Normalized {
			pattern, trie = t.normalizer.apply(markedText{text: pattern}).text, &t.normalizedTokens
		}
		if pattern == "" {
			return fmt.Errorf("the normalizer erases the added token %q", entry.Content)
		}
		if !entry.unmatched {
			trie.add(pattern, entry)
		}
		t.tokens[id] = decoding.token(pattern)
		if decoding.byteLevel && !known {
			t.tokens[id] = token{text: pattern, whole: true} // not spelt in the byte alphabet
		}
		t.tokens[id].special = entry.Special
		if !entry.Special && entry.canBeMarkup() {
			t.possibleMarkup.add(entry.Content, entry)
		}
	}
	return nil
}

// buildModel leaves control tokens, and the tags that WithMarkup may make such, out of
// BPE, so that plain text cannot become one even where the vocabulary has merges that
// spell it. A lone character stays, such as the "!" that some use for padding: it has
// no other spelling.
func (f *huggingFaceFile) buildModel(size int, byteLevel bool) (*bpe.Model, error) {
	vocab := f.Model.Vocab
	control := make([]bool, size)
	for i := range f.AddedTokens {
		if id, ok := vocab[f.AddedTokens[i].Content]; ok && utf8.RuneCountInString(f.AddedTokens[i].Content) > 1 {
			control[id] = f.AddedTokens[i].Special || f.AddedTokens[i].isTag()
		}
	}
	words := make(map[string]int32, len(vocab))
	for word, id := range vocab {
		usable := true
		if byteLevel {
			word, usable = fromByteAlphabet(word)
		}
		if usable && !control[id] {
			words[word] = id
		}
	}
	options, err := f.Model.options(words, byteLevel)
	if err != nil {
		return nil, err
	}
	model := bpe.New(words, size, len(f.Model.Merges), options)
	for rank, merge := range f.Model.Merges {
		left, hasLeft := vocab[merge[0]]
		right, hasRight := vocab[merge[1]]
		result, hasResult := vocab[merge[0]+merge[1]]
		if !hasLeft || !hasRight || !hasResult {
			return nil, fmt.Errorf("merge %d, %q, uses a token that is not in the vocabulary", rank, merge)
		}
		if !control[result] {
			model.AddMerge(left, right, result, int32(rank))
		}
	}
	return model, nil
}

func (m *modelFile) options(words map[string]int32, byteLevel bool) (bpe.Options, error) {
	options := bpe.Options{ByteLevel: byteLevel, Unknown: bpe.None, FuseUnknown: m.FuseUnknown, WholeWords: m.IgnoreMerges}
	if m.UnknownToken != "" {
		var ok bool
		if options.Unknown, ok = m.Vocab[m.UnknownToken]; !ok {
			return options, fmt.Errorf("unk_token %q is not in the vocabulary", m.UnknownToken)
		}
	}
	for b := range options.Bytes {
		id, ok := bpe.None, false
		if byteLevel {
			id, ok = words[string([]byte{byte(b)})]
		} else if m.ByteFallback {
			id, ok = m.Vocab[fmt.Sprintf("<0x%02X>", b)]
		}
		if !ok {
			if byteLevel && m.ByteFallback {
				return options, unsupported("byte_fallback with", "a ByteLevel vocabulary that lacks bytes")
			}
			id = bpe.None
		}
		options.Bytes[b] = id
	}
	if _, ok := words[spaceMarker]; ok && !byteLevel && !m.mergesAcrossWords() {
		options.Boundary = spaceMarker
	}
	return options, nil
}

// spaceMarker is how SentencePiece writes a space.
const spaceMarker = "▁"

func (m *modelFile) mergesAcrossWords() bool {
	for _, merge := range m.Merges {
		if strings.HasPrefix(merge[1], spaceMarker) && !strings.HasSuffix(merge[0], spaceMarker) {
			return true
		}
	}
	return false
}

// byteAlphabet maps the characters of a byte-level vocabulary to bytes, or to -1.
// A visible Latin-1 character stands for itself; the other bytes follow from U+0100.
var byteAlphabet = func() []int16 {
	alphabet := make([]int16, 256)
	for b := range int16(256) {
		alphabet[b] = b
		if b <= ' ' || b >= 0x7F && b <= 0xA0 || b == 0xAD {
			alphabet[b] = -1
			alphabet = append(alphabet, b)
		}
	}
	return alphabet
}()

// fromByteAlphabet returns spelling itself, and false, if it is not in that alphabet.
func fromByteAlphabet(spelling string) (string, bool) {
	var raw strings.Builder
	raw.Grow(utf8.RuneCountInString(spelling))
	for _, r := range spelling {
		if int(r) >= len(byteAlphabet) || byteAlphabet[r] < 0 {
			return spelling, false
		}
		raw.WriteByte(byte(byteAlphabet[r]))
	}
	return raw.String(), true
}
