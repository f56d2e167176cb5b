package schema

import (
	"net/url"
	"regexp"
	"strconv"
	"strings"

	"bora/internal/grammar/quota"
)

// references resolves $ref within one document.
type references struct {
	meter *quota.Meter
	root  *value
	// idKeyword is "id" in draft 4, and "$id" since.
	idKeyword string
	// refStandsAlone is whether the keywords beside a $ref are void, as they are up to draft 7.
	refStandsAlone bool
	targets        map[*value]*value
	named          map[string]*value // by absolute address; made when a $ref first needs it
}

var oldDraft = regexp.MustCompile(`json-schema\.org/draft-0(\d)/`)

func newReferences(m *quota.Meter, root *value) references {
	r := references{meter: m, root: root, idKeyword: "$id", targets: map[*value]*value{}}
	if dialect := root.get("$schema"); dialect != nil {
		if draft := oldDraft.FindStringSubmatch(dialect.text); draft != nil {
			if draft[1] < "4" {
				quota.Refuse("has the $schema of draft %s, and the oldest that is enforced is draft 4", draft[1])
			} else if draft[1] == "4" {
				r.idKeyword = "id"
			}
			r.refStandsAlone = true
		}
	}
	return r
}

// target returns the schema that the keyword ref names.
func (r *references) target(ref *value) *value {
	if target := r.targets[ref]; target != nil {
		return target
	}
	r.meter.Spend(100 + len(ref.text))
	address, fragment, _ := strings.Cut(ref.text, "#")
	fragment, err := url.PathUnescape(fragment)
	if ref.kind != texts || err != nil {
		quota.Refuse("must be a URI reference")
	}
	target := r.resource(ref.parent)
	if address != "" {
		if target = r.lookUp(r.resolve(r.base(target), address).String()); target == nil {
			quota.Refuse("leads to %.200q, outside the schema, and no other document is ever read", ref.text)
		}
	}
	if pointer, isPointer := strings.CutPrefix(fragment, "/"); isPointer {
		target = follow(target, pointer)
	} else if fragment != "" {
		target = r.lookUp(r.base(target).String() + "#" + fragment)
	}
	if target == nil {
		quota.Refuse("leads to %.200q, which the schema does not have", ref.text)
	}
	r.targets[ref] = target
	return target
}

var pointerUnescapes = strings.NewReplacer("~1", "/", "~0", "~")

func follow(v *value, pointer string) *value {
	for step := range strings.SplitSeq(pointer, "/") {
		if v == nil || v.kind != arrays {
			v = v.get(pointerUnescapes.Replace(step))
		} else if index, err := strconv.Atoi(step); err == nil && index >= 0 && index < len(v.children) {
			v = v.children[index]
		} else {
			return nil
		}
	}
	return v
}

// id splits the identifier that a schema gives itself, if any.
func (r *references) id(schema *value) (address, anchor string) {
	id := schema.get(r.idKeyword)
	if id == nil || id.kind != texts || r.refStandsAlone && schema != r.root && schema.get("$ref") != nil {
		return "", ""
	}
	address, anchor, _ = strings.Cut(id.text, "#")
	return address, anchor
}

// resource returns the nearest schema around v that has an address of its own, or else the root.
func (r *references) resource(v *value) *value {
	for ; v.parent != nil; v = v.parent {
		if address, _ := r.id(v); address != "" {
			break
		}
	}
	return v
}

// base is the absolute address of a resource.
func (r *references) base(resource *value) *url.URL {
	outer := &url.URL{Scheme: "schema", Path: "/"}
	if resource.parent != nil {
		outer = r.base(r.resource(resource.parent))
	}
	address, _ := r.id(resource)
	return r.resolve(outer, address)
}

func (r *references) resolve(base *url.URL, address string) *url.URL {
	r.meter.Spend(100 + len(address) + len(base.Host) + len(base.Path) + len(base.Opaque) + len(base.RawQuery))
	resolved, err := base.Parse(address)
	if err != nil {
		return &url.URL{Scheme: "unparsed", Opaque: address}
	}
	return resolved
}

func (r *references) lookUp(address string) *value {
	if r.named == nil {
		r.named = map[string]*value{}
		r.index(r.root, "")
	}
	return r.named[address]
}

// index records the addresses and anchors of a schema, or of a list of schemas, and of those within.
func (r *references) index(schema *value, base string) {
	address, anchor := r.id(schema)
	if address != "" || schema == r.root {
		base = r.base(schema).String()
		r.name(base, schema)
	}
	if anchor != "" {
		r.name(base+"#"+anchor, schema)
	}
	for _, child := range schema.children {
		switch child.name {
		case "$anchor", "$dynamicAnchor":
			r.name(base+"#"+child.text, schema)
		case "properties", "patternProperties", "definitions", "$defs", "dependencies", "dependentSchemas":
			for _, member := range child.children {
				r.index(member, base)
			}
		case "", "allOf", "anyOf", "oneOf", "not", "if", "then", "else", "items", "prefixItems", "additionalItems", "contains",
			"additionalProperties", "propertyNames", "unevaluatedItems", "unevaluatedProperties":
			r.index(child, base) // an item of a list has no name
		}
	}
}

func (r *references) name(address string, schema *value) {
	r.meter.Spend(len(address))
	if r.named[address] == nil {
		r.named[address] = schema
	}
}
