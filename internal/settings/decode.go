package settings

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"math"
	"reflect"
	"regexp"
	"slices"
	"strings"

	"go.yaml.in/yaml/v3"

	"bora/internal/textfile"
)

// Decode reads JSON or YAML into a struct with json tags. A key that the struct
// lacks, or that is given twice, is an error that names it.
func Decode(data []byte, into any) error {
	data, err := textfile.DecodeBytes(data)
	if err != nil {
		return err
	}
	document, err := parse(data)
	if err != nil {
		return err
	}
	data, err = json.Marshal(document)
	if _, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		return errors.New("a key is not text: put templates, and keys that look like numbers, in double quotes")
	} else if number, ok := errors.AsType[*json.UnsupportedValueError](err); ok {
		return fmt.Errorf("a number is %s, but must be finite: for no limit, leave its key out", number.Str)
	} else if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return explain(decoder.Decode(into))
}

func parse(data []byte) (any, error) {
	text := bytes.TrimSpace(data)
	if len(text) == 0 {
		return nil, errors.New("the file is empty")
	}
	// JSON goes first because some of it is not YAML, such as the escape of an emoji.
	jsonErr := json.Unmarshal(data, new(json.RawMessage))
	if jsonErr == nil {
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		return parseJSON(decoder)
	}
	document, err := parseYAML(data)
	if syntax, ok := errors.AsType[*json.SyntaxError](jsonErr); ok && err != nil && text[0] == '{' && !errors.Is(err, errEscape) {
		return nil, fmt.Errorf("line %d: %w", 1+bytes.Count(data[:syntax.Offset-1], []byte("\n")), jsonErr)
	}
	if slip := textfile.YAMLSlip(string(data)); err != nil && slip != "" {
		return nil, fmt.Errorf("%w; %s", err, slip)
	}
	return document, err
}

// parseYAML gives values that can be written as JSON. The libraries that convert in one call change
// them: sigs.k8s.io/yaml reads No as false and sorts keys, and goccy/go-yaml reads 5e-2 as text.
func parseYAML(data []byte) (document any, err error) {
	for decoder := yaml.NewDecoder(bytes.NewReader(data)); ; {
		var node yaml.Node
		var next any
		err := decoder.Decode(&node)
		if err == nil {
			if err := checkEscapes(&node, ""); err != nil {
				return nil, err
			}
			err = node.Decode(&next)
		}
		switch {
		case errors.Is(err, io.EOF):
			return document, nil
		case err != nil:
			return nil, fmt.Errorf("neither JSON nor YAML: %w", err)
		case next != nil && document != nil:
			return nil, errors.New("the file holds more than one YAML document")
		case next != nil:
			document = asWritten(&node, next)
		}
	}
}

var (
	escapes   = strings.NewReplacer(`\n`, "\n", `\r`, "\r", `\t`, "\t")
	errEscape = errors.New("only double quotes make an escape of a backslash")
)

// checkEscapes refuses a \n outside double quotes. It is a backslash and a letter there, though a
// line break is what Python's logs, from which such settings are pasted, mean by it.
func checkEscapes(node *yaml.Node, key string) error {
	// In a pattern, and in JSON, the backslash is meant.
	if strings.HasSuffix(key, structuredName+".json") || strings.HasSuffix(key, structuredName+".regex") {
		return nil
	}
	if meant := escapes.Replace(node.Value); node.Style&yaml.DoubleQuotedStyle == 0 && meant != node.Value {
		return fmt.Errorf("line %d: %s: %w: write %q or, if the backslash is meant, %q",
			node.Line, strings.TrimPrefix(key, "."), errEscape, meant, node.Value)
	}
	for i, child := range node.Content {
		inner := key
		if node.Kind == yaml.MappingNode {
			inner += "." + node.Content[i/2*2].Value
		}
		if err := checkEscapes(child, inner); err != nil {
			return err
		}
	}
	return nil
}

// parseJSON reads one value of valid JSON by YAML's rules: a key occurs once, and
// 40.0 is a whole number.
func parseJSON(decoder *json.Decoder) (any, error) {
	token, err := decoder.Token()
	if number, ok := token.(json.Number); ok && strings.Contains(number.String(), ".") {
		// Any other keeps its digits, of which a schema's bound may have more than a float64.
		if value, err := number.Float64(); err != nil || value == math.Trunc(value) && math.Abs(value) < 1<<53 {
			return value, err
		}
	}
	opening, nested := token.(json.Delim)
	if !nested {
		return token, err
	}
	list, members := []any{}, &object{}
	for decoder.More() {
		value, err := parseJSON(decoder)
		if key, _ := value.(string); err == nil && opening == '{' {
			if value, err = parseJSON(decoder); !members.add(key, value) {
				return nil, fmt.Errorf("the key %q is given twice", key)
			}
		}
		if err != nil {
			return nil, err
		}
		list = append(list, value)
	}
	if _, err = decoder.Token(); opening == '{' {
		return members, err
	}
	return list, err
}

var goName = regexp.MustCompile(`^[A-Z]`)

// explain puts the JSON decoder's errors in the terms of the user's file.
func explain(err error) error {
	if err == nil {
		return nil
	}
	if key, ok := strings.CutPrefix(err.Error(), "json: unknown field "); ok {
		return fmt.Errorf("unknown key %s", key)
	}
	mismatch, ok := errors.AsType[*json.UnmarshalTypeError](err)
	if !ok {
		return err
	}
	wanted := map[reflect.Kind]string{
		reflect.String:  "text in quotes",
		reflect.Bool:    "true or false",
		reflect.Float64: "a number",
		reflect.Int:     "a whole number",
		reflect.Int64:   "a whole number",
		reflect.Slice:   "a list",
		reflect.Map:     "keys with values",
		reflect.Struct:  "keys with values",
	}[mismatch.Type.Kind()]
	if wanted == "" {
		return err
	}
	if mismatch.Field == "" {
		return fmt.Errorf("expected %s, found %s", wanted, mismatch.Value)
	}
	// The path has the Go names of embedded structs too, and no key begins with a capital.
	keys := slices.DeleteFunc(strings.Split(mismatch.Field, "."), goName.MatchString)
	return fmt.Errorf("%s: expected %s, found %s", strings.Join(keys, "."), wanted, mismatch.Value)
}
