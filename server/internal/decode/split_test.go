package decode

import (
	"bytes"
	"encoding/json"
	"reflect"
	"testing"
	"unicode/utf8"
)

// rebuilt is what json.Unmarshal gives an any, by way of parts.
func rebuilt(raw []byte) any {
	switch raw[0] {
	case '{':
		object := map[string]any{}
		for name, value := range fieldsOf(raw) {
			object[name] = rebuilt(value)
		}
		return object
	case '[':
		list := []any{}
		for element := range parts(raw) {
			list = append(list, rebuilt(element))
		}
		return list
	case '"':
		return textOf(raw)
	}
	return map[string]any{"literal": string(raw)}
}

func withLiterals(value any) any {
	switch v := value.(type) {
	case map[string]any:
		for name := range v {
			v[name] = withLiterals(v[name])
		}
	case []any:
		for i := range v {
			v[i] = withLiterals(v[i])
		}
	case string:
	default:
		literal, _ := json.Marshal(v) // It came from JSON.
		return map[string]any{"literal": string(literal)}
	}
	return value
}

func FuzzPartsAreThoseOfEncodingJSON(f *testing.F) {
	for _, seed := range []string{
		`{}`, `[]`, `[ ]`, `[[],{},[[]],""]`, "{ \"a\" :\t1e3 ,\r\n\"b\" : [ null , true,-0.5 ] }", `{"a":1,"\u0061":2}`,
		`["\\","\\\"","\\\\","]\",[",":"]`, `{"}":"{","":{"\"":"\\"}}`,
		`["\/\b\f\n\r\t\u00e9\u0000","\ud83d\ude00","\ud800\u0041","\ude00","é'` + "\u2028\ufffd\x7f" + `"]`,
	} {
		f.Add([]byte(seed))
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		if !utf8.Valid(data) || !json.Valid(data) {
			return
		}
		var want any
		decoder := json.NewDecoder(bytes.NewReader(data))
		decoder.UseNumber()
		if err := decoder.Decode(&want); err != nil {
			t.Fatal(err)
		}
		if got, want := rebuilt(bytes.TrimSpace(data)), withLiterals(want); !reflect.DeepEqual(got, want) {
			t.Errorf("%s: got %#v, want %#v", data, got, want)
		}
	})
}
