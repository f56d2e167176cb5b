package batch

import (
	"bytes"
	"encoding/json"
	"fmt"
)

const variablesKey = "chat_template_kwargs"

// variablesColumn writes the lines' chat_template_kwargs into their pairs, if any line has some. The
// datasets library takes an object's keys and types from the start of a file, and fails on others
// later. So unless all lines agree on them, the column holds JSON as text.
type variablesColumn struct {
	shape  string
	varied bool
}

func (i item) variables() (variables map[string]any, written json.RawMessage) {
	if bytes.Contains(i.text, []byte(variablesKey)) {
		// A bad line gets its error when it is asked.
		if written = parseObject(i.text).fields[variablesKey]; json.Unmarshal(written, &variables) == nil && len(variables) > 0 {
			return variables, written
		}
	}
	return nil, json.RawMessage("{}")
}

func (c *variablesColumn) note(i item) {
	variables, _ := i.variables()
	if variables == nil {
		return
	}
	for name, value := range variables {
		// Any other value counts as a type of its own: 1 and 0.5 do not share a column.
		if kind := fmt.Sprintf("%T", value); kind == "bool" || kind == "string" {
			variables[name] = kind
		}
	}
	shape := fmt.Sprint(variables)
	c.shape, c.varied = shape, c.varied || c.shape != "" && c.shape != shape
}

// of is nil if there is no such column.
func (c *variablesColumn) of(i item) json.RawMessage {
	if c.shape == "" {
		return nil
	}
	_, written := i.variables()
	if c.varied {
		written, _ = json.Marshal(string(written)) // Strings always encode.
	}
	return written
}
