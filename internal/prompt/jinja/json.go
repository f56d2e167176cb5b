package jinja

import (
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"strings"
)

// PlainVariables reads a user's JSON object as variables. Its dicts keep their
// order, and none of its strings is trusted.
func PlainVariables(data []byte) (map[string]any, error) {
	value, err := ReadJSON(string(data), Plain)
	dict, ok := value.(*Dict)
	if err == nil && !ok && value != nil {
		err = errors.New("must be one JSON object")
	}
	if err != nil {
		return nil, err
	}
	variables := make(map[string]any, dict.length())
	for i := range dict.length() {
		variables[dict.keys[i].(Text).s] = dict.values[i]
	}
	return variables, nil
}

// ReadJSON reads one value as Python does. Its dicts keep their order, and text makes
// each of its strings and keys.
func ReadJSON(source string, text func(string) Text) (any, error) {
	decoder := json.NewDecoder(strings.NewReader(source))
	decoder.UseNumber()
	value, err := readJSON(decoder, text, 0)
	if err != nil {
		return nil, err
	}
	if _, err := decoder.Token(); !errors.Is(err, io.EOF) {
		return nil, errors.New("must be one JSON value")
	}
	return value, nil
}

func readJSON(decoder *json.Decoder, text func(string) Text, depth int) (any, error) {
	if depth > maxDepth {
		return nil, fmt.Errorf("nests deeper than %d", maxDepth)
	}
	token, err := decoder.Token()
	switch t := token.(type) {
	case string:
		return text(t), nil
	case json.Number:
		if strings.ContainsAny(t.String(), ".eE") {
			n, _ := t.Float64() // past its range it is infinite, as in Python
			return n, nil
		}
		return integerOf(t.String()), nil
	case json.Delim:
		items := []any{}
		for decoder.More() {
			item, err := readJSON(decoder, text, depth+1)
			if err != nil {
				return nil, err
			}
			items = append(items, item)
		}
		if _, err := decoder.Token(); err != nil || t == '[' {
			return items, err
		}
		return dictOf(items...), nil
	}
	return token, err
}

// fromJSON is the filter from_json. It leaves alone a text that is not JSON.
func fromJSON(c call, v any) any {
	value, err := ReadJSON(as[Text](c, v).s, Plain)
	if err != nil {
		return v
	}
	return value
}
