package decode

import (
	"bytes"
	"encoding/json"
	"iter"
	"strconv"
)

// These take apart JSON that is known to be valid. encoding/json would check and copy a value
// again for each list and object around it, which made a long chat cost six times its protobuf.

// parts yields a list's elements, or an object's names and values in turn.
func parts(container []byte) iter.Seq[[]byte] {
	return func(yield func([]byte) bool) {
		for rest := container[1:]; ; {
			for isSeparator(rest[0]) {
				rest = rest[1:]
			}
			length := valueLength(rest)
			if length == 0 || !yield(rest[:length:length]) {
				return
			}
			rest = rest[length:]
		}
	}
}

func isSeparator(c byte) bool { return c <= ' ' || c == ',' || c == ':' }

// valueLength measures the value that opens data, which is 0 at its container's end.
func valueLength(data []byte) int {
	for depth, i := 0, 0; ; i++ {
		switch c := data[i]; {
		case c == '"':
			i += stringLength(data[i:]) - 1
		case c == '[' || c == '{':
			depth++
		case depth == 0 && (c == ']' || c == '}' || isSeparator(c)):
			return i
		case c == ']' || c == '}':
			depth--
		}
	}
}

func stringLength(data []byte) int {
	for end := 1; ; {
		end += bytes.IndexByte(data[end:], '"') + 1
		backslashes := 0
		for data[end-2-backslashes] == '\\' {
			backslashes++
		}
		if backslashes%2 == 0 {
			return end
		}
	}
}

// fieldsOf keeps the last of several fields with one name.
func fieldsOf(object []byte) map[string]json.RawMessage {
	fields := map[string]json.RawMessage{}
	var name []byte
	for part := range parts(object) {
		if name == nil {
			name = part
		} else {
			fields[textOf(name)], name = part, nil
		}
	}
	return fields
}

func textOf(quoted []byte) string {
	// Go has all of JSON's escapes but \/ and surrogates.
	text, err := strconv.Unquote(string(quoted))
	if err != nil {
		var escaped string
		_ = json.Unmarshal(quoted, &escaped) // It is a valid string.
		return escaped
	}
	return text
}
