package prompt

import (
	"regexp"
	"slices"
	"strings"

	"bora/tokenizer"
)

// controlSpelling matches what any common tokenizer may take for a control token, such as
// </s>, <|im_end|>, [INST], [SEP] or [gMASK].
var controlSpelling = regexp.MustCompile(`<[^\s<>]{1,64}>|\[/?(?:[a-z]?[A-Z][A-Z_0-9]+|unused\d+|control_\d+)\]`)

// plainName matches what a template such as "<{user_name}>" makes of a name. The common control
// tokens that look like one are left out.
var (
	plainName   = regexp.MustCompile(`^.[\pL\pN.'-]+.$`)
	commonWords = regexp.MustCompile(`(?i)^.(s|[be]os|unk|pad|g?mask|sep|cls|inst|think|[se]op|unused\d+).$`)
)

// Defuse puts a space after the opening bracket of whatever could spell a control token.
func Defuse(users string) string { return text{}.with(users, false).defused() }

// DefusedTexts are Texts for a model that tokenizes for itself, and whose control tokens are
// not known: with Defuse applied wherever a user or a candidate wrote any part of the spelling.
func (s Scoring) DefusedTexts() []string {
	texts := make([]string, len(s.texts))
	for i, t := range s.texts {
		texts[i] = t.defused()
	}
	return texts
}

func (t text) defused() string {
	whole, done := t.String(), 0
	var defused strings.Builder
	for from := 0; ; {
		match := controlSpelling.FindStringIndex(whole[from:])
		if match == nil {
			return defused.String() + whole[done:]
		}
		// One spelling may hold another, as in <[SEP]>, so the search goes on inside it.
		start, end := from+match[0], from+match[1]
		if from = start + 1; t.between(start, end).mayForge() {
			defused.WriteString(whole[done:from] + " ")
			done = from
		}
	}
}

// mayForge says whether a spelling is a user's rather than the template's.
func (t text) mayForge() bool {
	if spelling := t.String(); t[0].Trusted && t[len(t)-1].Trusted && plainName.MatchString(spelling) && !commonWords.MatchString(spelling) {
		return false
	}
	return slices.ContainsFunc(t, func(s tokenizer.Segment) bool { return !s.Trusted })
}
