package settings

import (
	"bytes"
	"encoding/json"
	"time"

	"go.yaml.in/yaml/v3"
)

// object is a JSON object that keeps the order of its keys, which a schema's properties need.
type object struct {
	keys   []string
	values map[string]any
}

// add reports whether the key is new. One that is not keeps its value.
func (o *object) add(key string, value any) bool {
	if _, repeated := o.values[key]; repeated {
		return false
	}
	if o.values == nil {
		o.values = map[string]any{}
	}
	o.keys, o.values[key] = append(o.keys, key), value
	return true
}

// MarshalJSON writes the keys in order.
func (o *object) MarshalJSON() ([]byte, error) {
	data := []byte("{")
	for _, key := range o.keys {
		name, _ := json.Marshal(key) // A string always has its JSON.
		value, err := json.Marshal(o.values[key])
		if err != nil {
			return nil, err
		}
		data = append(append(append(append(data, name...), ':'), value...), ',')
	}
	return append(bytes.TrimSuffix(data, []byte(",")), '}'), nil
}

// asWritten gives value, which YAML decoded from node, the order of node's keys, and
// leaves text that looks like a date as text.
func asWritten(node *yaml.Node, value any) any {
	node = resolved(node)
	switch value := value.(type) {
	case time.Time:
		return node.Value
	case []any:
		for i := range value {
			value[i] = asWritten(node.Content[i], value[i])
		}
	case map[string]any:
		ordered := &object{}
		members := membersOf(node)
		for _, key := range members.keys {
			ordered.add(key, asWritten(members.values[key].(*yaml.Node), value[key]))
		}
		return ordered
	}
	return value
}

// membersOf has the node of each key of a mapping, or of a list of mappings. Those that
// the key << merges in stand in its place, but yield to the mapping's own.
func membersOf(node *yaml.Node) *object {
	members := &object{}
	merge := func(other *yaml.Node) {
		merged := membersOf(other)
		for _, key := range merged.keys {
			members.add(key, merged.values[key])
		}
	}
	if node = resolved(node); node.Kind == yaml.SequenceNode {
		for _, mapping := range node.Content {
			merge(mapping)
		}
		return members
	}
	for i := 0; i+1 < len(node.Content); i += 2 {
		if key, value := node.Content[i], node.Content[i+1]; key.Value == "<<" && key.ShortTag() == "!!merge" {
			merge(value)
		} else if name := resolved(key).Value; !members.add(name, value) {
			members.values[name] = value
		}
	}
	return members
}

func resolved(node *yaml.Node) *yaml.Node {
	switch node.Kind {
	case yaml.DocumentNode:
		return resolved(node.Content[0])
	case yaml.AliasNode:
		return node.Alias
	default:
		return node
	}
}
