package settings

import (
	"cmp"
	"encoding/json"
	"fmt"
	"math"
	"reflect"
	"slices"
	"strconv"
	"strings"
	"unicode/utf8"

	"bora/internal/invalid"
)

// Kind is the type of a setting's value.
type Kind string

// The kinds, each with its type in Params.
const (
	Number     Kind = "number"     // *float64
	Whole      Kind = "whole"      // *int
	Seed       Kind = "seed"       // *int64
	Switch     Kind = "switch"     // *bool
	Texts      Kind = "texts"      // []string
	Cuts       Kind = "cuts"       // []Cut
	Constraint Kind = "constraint" // *Structured
)

var kinds = map[reflect.Type]Kind{
	reflect.TypeFor[*float64](): Number, reflect.TypeFor[*int](): Whole, reflect.TypeFor[*int64](): Seed,
	reflect.TypeFor[*bool](): Switch, reflect.TypeFor[[]string](): Texts, reflect.TypeFor[[]Cut](): Cuts,
	reflect.TypeFor[*Structured](): Constraint,
}

// Setting is a row of Params, as read from its tags. The playground gets it as JSON.
type Setting struct {
	// Name is the same in the config file, the .proto file and every protocol.
	Name string `json:"name"`
	// Aliases are other servers' names for it, which the JSON protocols take too.
	Aliases []string `json:"-"`
	// Flag is the Name with hyphens, unless the tag gives another.
	Flag string `json:"-"`
	Kind Kind   `json:"kind"`
	// Default is JSON. Where there is none, Unset may say what happens instead.
	Default string `json:"-"`
	Unset   string `json:"unset,omitempty"`
	// Range is "A to B", "A or more" or "above 0". Low and High are its ends.
	Range string  `json:"range,omitempty"`
	Low   float64 `json:"low"`
	High  float64 `json:"high"`
	// A list has at most Entries, and a text in it at most Bytes.
	Entries int `json:"entries,omitempty"`
	Bytes   int `json:"bytes,omitempty"`
	// Quoted says that a string holds the whole list as JSON, and is not one entry.
	Quoted bool `json:"-"`
	// Adds says that a request's list adds to the server's, where others replace it.
	Adds bool `json:"adds,omitempty"`
	// Group and Label place it in the playground, which leaves out one without them.
	Group string `json:"group"`
	Label string `json:"label"`
	Help  string `json:"help"`

	index int
}

// Table has the rows of Params, in order.
var Table = readTable()

func readTable() (settings []Setting) {
	for field := range reflect.TypeFor[Params]().Fields() {
		tag := field.Tag.Get
		name, _, _ := strings.Cut(tag("json"), ",")
		if name == "-" || !field.IsExported() {
			continue
		}
		s := Setting{
			Name: name, Aliases: strings.Fields(tag("aliases")), Flag: cmp.Or(tag("flag"), strings.ReplaceAll(name, "_", "-")),
			Kind: kinds[field.Type], Default: tag("default"), Unset: tag("unset"), Range: tag("range"),
			Quoted: tag("quoted") != "", Adds: tag("adds") != "", Help: tag("help"), index: field.Index[0],
		}
		s.Group, s.Label, _ = strings.Cut(tag("label"), "/")
		s.Entries, _ = strconv.Atoi(tag("entries"))
		s.Bytes, _ = strconv.Atoi(tag("bytes"))
		s.Low, s.High = endsOf(s.Range)
		settings = append(settings, s)
	}
	return settings
}

func endsOf(text string) (low, high float64) {
	if text == "above 0" {
		// Beyond these, a logit that is scaled by the value could overflow.
		return 1e-30, 1e30
	}
	low, high = -math.MaxFloat32, math.MaxFloat32
	_, _ = fmt.Sscanf(text, "%g to %g", &low, &high) // An end that is not there stays open.
	return low, high
}

func (s Setting) in(p *Params) reflect.Value { return reflect.ValueOf(p).Elem().Field(s.index) }

// Field returns a pointer to the setting's field of p, such as a **float64.
func (s Setting) Field(p *Params) any { return s.in(p).Addr().Interface() }

// IsSet reports whether p has the setting.
func (s Setting) IsSet(p Params) bool { return !s.in(&p).IsNil() }

// IsList reports whether the value is a list.
func (s Setting) IsList() bool { return s.Kind == Texts || s.Kind == Cuts }

// Clear turns the server's list off. For one that Adds, an empty list alone does not.
func (s Setting) Clear(p *Params) {
	s.in(p).Set(reflect.MakeSlice(s.in(p).Type(), 0, 0))
	if s.Adds {
		p.cleared |= 1 << s.index
	}
}

// IsCleared reports whether a request with p gets nothing of the server's list.
func (s Setting) IsCleared(p Params) bool {
	if s.Adds {
		return p.cleared&(1<<s.index) != 0
	}
	return s.IsList() && s.IsSet(p) && s.in(&p).Len() == 0
}

// BuiltIn are the last resort of every setting that has one value for all routes.
func BuiltIn() (p Params) {
	for _, s := range Table {
		if err := json.Unmarshal([]byte(cmp.Or(s.Default, "null")), s.Field(&p)); err != nil {
			panic(fmt.Sprintf("the default of %s: %v", s.Name, err))
		}
	}
	return p
}

// Over returns p with its unset settings taken from base.
func (p Params) Over(base Params) Params {
	if p.Temperature == nil {
		p.GreedyAlone = base.GreedyAlone
	}
	p.cleared, p.BannedTokens = p.cleared|base.cleared, slices.Concat(base.BannedTokens, p.BannedTokens)
	for _, s := range Table {
		if field := s.in(&p); field.IsNil() {
			field.Set(s.in(&base))
		}
	}
	return p
}

// WithDefaults returns what a request with p gets from a server with those defaults.
func (p Params) WithDefaults(defaults Params) Params {
	params := p.Over(defaults)
	for _, s := range Table {
		if s.Adds && s.IsSet(p) && !s.IsCleared(p) {
			*s.Field(&params).(*[]string) = slices.Concat(*s.Field(&defaults).(*[]string), *s.Field(&p).(*[]string))
		}
	}
	if params.GreedyAlone && params.BestOf != nil && *params.BestOf > 1 {
		params.Temperature = BuiltIn().Temperature
	}
	return params
}

// Names lists the settings that p has.
func (p Params) Names() (names []string) {
	for _, s := range Table {
		if s.IsSet(p) {
			names = append(names, s.Name)
		}
	}
	return names
}

// Validate checks the fields that are set against the ranges that hold for every model.
func (p Params) Validate() error {
	for _, s := range Table {
		if err := s.check(&p); err != nil {
			return err
		}
	}
	if p.TopP != nil && *p.TopP == 0 && (p.Temperature == nil || *p.Temperature != 0) {
		return invalid.Field("top_p", "must be above 0, unless the temperature is 0")
	}
	if p.DRYMultiplier != nil && *p.DRYMultiplier > 0 && p.DRYBase != nil && *p.DRYBase < 1 {
		return invalid.Field("dry_base", "must be 1 or more while DRY is on, but is %v", *p.DRYBase)
	}
	for _, bias := range p.LogitBias {
		if err := invalid.OutOfRange("logit_bias", &bias, -100, 100, "from -100 to 100"); err != nil {
			return err
		}
	}
	return cmp.Or(
		invalid.OverLimit("stop_token_ids", len(p.StopTokenIDs), MaxStopTokenIDs, "entries"),
		invalid.OverLimit("logit_bias", len(p.LogitBias), MaxLogitBiases, "entries"),
		invalid.OverLimit("custom_token_bans", len(p.BannedTokens), MaxLogitBiases, "entries"),
	)
}

func (s Setting) check(p *Params) error {
	switch field := s.Field(p).(type) {
	case **float64:
		return checkNumber(s, *field)
	case **int:
		return checkNumber(s, *field)
	case *[]string:
		return s.checkTexts(*field)
	case *[]Cut:
		return cmp.Or(invalid.OverLimit(s.Name, len(*field), s.Entries, "entries"), validateCuts(*field))
	case **Structured:
		return (*field).validate()
	}
	return nil
}

func checkNumber[T int | float64](s Setting, value *T) error {
	// Written so that NaN fails.
	if value == nil || float64(*value) >= s.Low && float64(*value) <= s.High {
		return nil
	}
	rule := s.Range
	if strings.Contains(rule, " to ") {
		rule = "from " + rule
	} else if float64(*value) > s.High {
		rule = fmt.Sprintf("from %.2g to %.2g", s.Low, s.High)
	}
	return invalid.Field(s.Name, "must be %s, but is %v", rule, *value)
}

func (s Setting) checkTexts(texts []string) error {
	for _, text := range texts {
		// SillyTavern sends its breakers as they were typed, and an empty one breaks nothing.
		if text == "" && !s.Quoted || !utf8.ValidString(text) {
			return invalid.Field(s.Name, "an entry is empty or not valid UTF-8")
		}
		if err := invalid.OverLimit(s.Name, len(text), s.Bytes, "bytes in one entry"); err != nil {
			return err
		}
	}
	return invalid.OverLimit(s.Name, len(texts), s.Entries, "entries")
}
