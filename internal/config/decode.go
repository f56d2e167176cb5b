package config

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"reflect"
	"strings"

	"go.yaml.in/yaml/v3"
	"golang.org/x/text/encoding"
	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"
)

// Decode reads JSON or YAML into a struct with json tags. A key that the struct
// lacks, or that is given twice, is an error that names it.
func Decode(data []byte, into any) error {
	data, _, err := transform.Bytes(unicode.BOMOverride(encoding.UTF8Validator), data)
	if err != nil {
		return fmt.Errorf("save the file as UTF-8: %w", err)
	}
	// Some JSON is not YAML, such as the escape of an emoji.
	if json.Valid(data) {
		err = checkUniqueKeys(json.NewDecoder(bytes.NewReader(data)))
	} else {
		data, err = yamlToJSON(data)
	}
	if err != nil {
		return err
	}
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.DisallowUnknownFields()
	return explain(decoder.Decode(into))
}

func yamlToJSON(data []byte) ([]byte, error) {
	decoder := yaml.NewDecoder(bytes.NewReader(data))
	var document any
	for {
		var next any
		err := decoder.Decode(&next)
		switch {
		case errors.Is(err, io.EOF):
			return marshal(document)
		case err != nil:
			return nil, fmt.Errorf("neither JSON nor YAML: %w", err)
		case next != nil && document != nil:
			return nil, errors.New("the file holds more than one YAML document")
		case next != nil:
			document = next
		}
	}
}

func marshal(document any) ([]byte, error) {
	data, err := json.Marshal(document)
	if _, ok := errors.AsType[*json.UnsupportedTypeError](err); ok {
		return nil, errors.New("a key is not text: put templates, and keys that look like numbers, in double quotes")
	}
	return data, err
}

// checkUniqueKeys reads one value of valid JSON.
func checkUniqueKeys(decoder *json.Decoder) error {
	token, err := decoder.Token()
	opening, nested := token.(json.Delim)
	if err != nil || !nested {
		return err
	}
	for seen := map[json.Token]bool{}; decoder.More(); {
		if opening == '{' {
			key, err := decoder.Token()
			if err != nil {
				return err
			}
			if seen[key] {
				return fmt.Errorf("the key %q is given twice", key)
			}
			seen[key] = true
		}
		if err := checkUniqueKeys(decoder); err != nil {
			return err
		}
	}
	_, err = decoder.Token()
	return err
}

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
		reflect.Struct:  "keys with values",
	}[mismatch.Type.Kind()]
	if wanted == "" {
		return err
	}
	if mismatch.Field == "" {
		return fmt.Errorf("expected %s, found %s", wanted, mismatch.Value)
	}
	return fmt.Errorf("%s: expected %s, found %s", mismatch.Field, wanted, mismatch.Value)
}
