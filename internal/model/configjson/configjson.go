// Package configjson reads the JSON files that transformers and peft save, with
// every key kept, so that a setting that Bora cannot honour is refused by name.
// Its values are plain data.
package configjson

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"
	"fmt"
	"slices"
	"strings"
)

// Object is a JSON object, with every key kept.
type Object map[string]json.RawMessage

// Decode fills the fields of value whose keys are present.
func (s Object) Decode(value any) error {
	text, err := json.Marshal(s)
	if err != nil {
		return err
	}
	return json.Unmarshal(text, value)
}

// Has says that a key is present and not null.
func (s Object) Has(key string) bool { return s[key] != nil && string(s[key]) != "null" }

// Set encodes a value under a key.
func (s Object) Set(key string, value any) (err error) {
	s[key], err = json.Marshal(value)
	return err
}

// Requirement lists the values of a setting, as JSON, that change nothing.
type Requirement struct {
	key     string
	neutral []string
}

// Unmet describes the settings that have another value. Null counts as unset.
func (s Object) Unmet(requirements ...Requirement) []string {
	var found []string
	for _, r := range requirements {
		var value any
		if err := json.Unmarshal(s[r.key], &value); err != nil || value == nil {
			continue
		}
		// Encoding it again makes 1.0 and 1 the same.
		if text, _ := json.Marshal(value); !slices.Contains(r.neutral, string(text)) {
			found = append(found, fmt.Sprintf("%s %.80s", r.key, text))
		}
	}
	return found
}

// Require refuses the settings that are unmet, by name.
func (s Object) Require(requirements ...Requirement) error {
	if found := s.Unmet(requirements...); len(found) > 0 {
		return fmt.Errorf("not supported: %s", strings.Join(found, ", "))
	}
	return nil
}

// Only makes a Requirement.
func Only(key string, neutral ...string) Requirement { return Requirement{key, neutral} }

// List is a setting that may be one value or a list of them.
type List[T any] []T

// UnmarshalJSON takes either form.
func (l *List[T]) UnmarshalJSON(text []byte) error {
	if json.Unmarshal(text, (*[]T)(l)) == nil {
		return nil
	}
	*l = make(List[T], 1)
	return json.Unmarshal(text, &(*l)[0])
}

// Digest is the SHA-256, in hex, of values as JSON. The order of an Object's keys,
// and the spaces between them, do not count.
func Digest(values ...any) (string, error) {
	hash := sha256.New()
	err := json.NewEncoder(hash).Encode(values)
	return hex.EncodeToString(hash.Sum(nil)), err
}
