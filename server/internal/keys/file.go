package keys

import (
	"cmp"
	"errors"
	"fmt"
	"io"
	"regexp"
	"strings"

	"go.yaml.in/yaml/v3"

	"bora/internal/textfile"
)

// The file is read from YAML's nodes, which keep a key such as 0123 or 1e5 as it was written.
// A slip can put a key anywhere in the file, so errors give a line and quote nothing.

// entry is one item of the file.
type entry struct {
	Holder
	key  string
	line int
}

const shape = "a list of {name, key, admin}"

var (
	validName = regexp.MustCompile(`^\P{Cc}{1,128}$`)
	// validKey is what every client can put in a header.
	validKey = regexp.MustCompile(`^[!-~]+$`)
	// placeholder is what a template leaves where its variable was not filled in.
	placeholder = regexp.MustCompile(`^(\$\{.*\}|\$\(.*\)|\$[A-Z][A-Z0-9]*_[A-Z0-9_]+|\{\{.*\}\}|<.*>)$`)
	errorLine   = regexp.MustCompile(`^yaml: (line \d+: )`)
)

func parse(text string) ([]entry, error) {
	list, err := onlyDocument(text)
	if err != nil {
		return nil, err
	}
	if list.Kind != yaml.SequenceNode {
		return nil, fmt.Errorf("line %d: expected %s", list.Line, shape)
	}
	entries, lines := make([]entry, len(list.Content)), map[string]int{}
	for i, item := range list.Content {
		e := &entries[i]
		if err := e.read(item); err != nil {
			return nil, fmt.Errorf("line %d: %w", e.line, err)
		}
		if first, taken := lines[e.key]; taken {
			return nil, fmt.Errorf("line %d: the entry at line %d has the same key", e.line, first)
		}
		lines[e.key] = e.line
	}
	for _, e := range entries {
		if _, isKey := lines[e.Name]; isKey {
			return nil, fmt.Errorf("line %d: the name is also a key, and names are logged", e.line)
		}
	}
	return entries, nil
}

// onlyDocument reads JSON too, as the YAML that it is.
func onlyDocument(text string) (only *yaml.Node, _ error) {
	for decoder := yaml.NewDecoder(strings.NewReader(text)); ; {
		var document yaml.Node
		switch err := decoder.Decode(&document); {
		case errors.Is(err, io.EOF) && only == nil:
			return nil, errors.New("the file is empty: expected " + shape)
		case errors.Is(err, io.EOF):
			return only, nil
		case err != nil:
			where := ""
			if match := errorLine.FindStringSubmatch(err.Error()); match != nil {
				where = "near " + match[1]
			}
			return nil, errors.New(where + "neither JSON nor YAML: " + cmp.Or(textfile.YAMLSlip(text), "close each bracket and quote, and put keys with punctuation in quotes"))
		case isNull(document.Content[0]):
		case only != nil:
			return nil, fmt.Errorf("line %d: the file holds more than one YAML document", document.Line)
		default:
			only = document.Content[0]
		}
	}
}

func isNull(node *yaml.Node) bool { return node.ShortTag() == "!!null" }

// read leaves e.line at the fault, if there is one.
func (e *entry) read(item *yaml.Node) error {
	if e.line = item.Line; item.Kind != yaml.MappingNode {
		return errors.New("expected an entry with a name and a key")
	}
	given := map[string]bool{}
	for i := 0; i < len(item.Content); i += 2 {
		field, value := item.Content[i].Value, item.Content[i+1]
		if err := e.set(field, value); err != nil || given[field] {
			e.line = item.Content[i].Line
			return cmp.Or(err, fmt.Errorf("%s is given twice: begin each entry with a dash", field))
		}
		given[field] = true
	}
	if e.Name == "" || e.key == "" {
		return errors.New("an entry needs both a name and a key")
	}
	return nil
}

func (e *entry) set(field string, value *yaml.Node) error {
	switch field {
	case "name":
		if e.Name = textOf(cmp.Or(value.Alias, value)); !validName.MatchString(e.Name) {
			return errors.New("name must be text of 1 to 128 characters, none of them a control character")
		}
	case "key":
		// Outside quotes, YAML takes a key's leading & for an anchor.
		if e.key = textOf(value); !validKey.MatchString(e.key) || value.Anchor != "" {
			return errors.New("key must be ASCII text without spaces, in quotes if it begins with punctuation")
		}
		if placeholder.MatchString(e.key) {
			return errors.New("key is a placeholder: variables are not filled in here")
		}
	case "admin":
		if value.Decode(&e.Admin) != nil {
			return errors.New("admin must be true or false, without quotes")
		}
	default:
		return errors.New("an entry has only name, key and admin, each followed by a colon and a space")
	}
	return nil
}

// textOf is empty for what is not text, such as a null, or the name of a secret behind a !tag.
func textOf(node *yaml.Node) string {
	if node.Kind != yaml.ScalarNode || isNull(node) || node.Style&yaml.TaggedStyle != 0 && node.Tag != "!!str" {
		return ""
	}
	return strings.TrimSpace(node.Value)
}
