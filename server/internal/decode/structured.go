package decode

import (
	"reflect"

	"bora/internal/settings"
	"bora/server/internal/fault"
)

const structuredName = "structured_outputs"

// constraintFields are the names under which servers take a constraint, each with its reader.
// A schema is passed on as it was written, and never read as fields.
var constraintFields = []struct {
	name string
	read func(Value) settings.Structured
	// quoted says that, where a protocol has only scalars, a string holds the value as JSON.
	quoted bool
}{
	{structuredName, structuredOutputs, true},
	{"response_format", responseFormat, true},
	{"guided_json", schemaOf, false},
	{"json_schema", schemaOf, false},
	{"guided_regex", regexOf, false},
	{"regex", regexOf, false},
	{"guided_choice", choiceOf, true},
}

// constraint takes all of constraintFields, and refuses two that differ.
func constraint(o *Object, spelling fault.Spelling) (chosen *settings.Structured) {
	for _, field := range constraintFields {
		value := o.Take(field.name)
		// SillyTavern's {} is no schema, while an empty structured_outputs turns the server's off.
		if value.IsZero() && (field.name != structuredName || !value.IsObject()) {
			continue
		}
		switch given := field.read(value); {
		case !chosen.Constrains():
			chosen, spelling[structuredName] = &given, field.name
		case given.Constrains() && !sameConstraint(given, *chosen):
			value.Fail("cannot be given together with %s: a reply can have only one constraint", spelling[structuredName])
		}
	}
	return chosen
}

func sameConstraint(a, b settings.Structured) bool {
	a.Field = b.Field
	return reflect.DeepEqual(a, b)
}

func schemaOf(value Value) settings.Structured {
	return settings.Structured{JSON: settings.SchemaIn(value.raw), Field: value.path}
}

func regexOf(value Value) settings.Structured {
	return settings.Structured{Regex: value.Text(), Field: value.path}
}

func choiceOf(value Value) (structured settings.Structured) {
	if value.IsSet() && !value.IsList() {
		value.Fail("must be a list")
	}
	return settings.Structured{Choice: value.Texts(settings.MaxChoices), Field: value.path}
}

func structuredOutputs(value Value) (structured settings.Structured) {
	value.Object(func(o *Object) {
		choice := o.Take("choice")
		structured = settings.Structured{
			JSON: schemaOf(o.Take("json")).JSON, JSONObject: Or(o.Take("json_object").Bool(), false),
			Regex: o.Take("regex").Text(), Choice: choiceOf(choice).Choice,
		}
		// Refused here, since another field's constraint would replace this one unchecked.
		if choice.IsSet() && !structured.Constrains() {
			choice.Fail("%s", settings.NoChoices)
		}
		o.RefuseRemaining()
	})
	return structured
}

// responseFormat reads OpenAI's field. llama.cpp's clients put the schema beside the type.
func responseFormat(value Value) (structured settings.Structured) {
	value.Object(func(o *Object) {
		kind, schema, described := o.Require("type"), o.Take("schema"), o.Take("json_schema")
		if schema.IsSet() && described.IsSet() {
			schema.Fail("cannot be given together with json_schema")
		}
		described.Object(func(o *Object) {
			schema = o.Require("schema")
			// Every schema is enforced, and the model is shown none.
			o.Ignore("name", "description", "strict")
			o.RefuseRemaining()
		})
		switch name := Or(kind.Text(), ""); {
		case name != "text" && name != "json_object" && name != "json_schema":
			kind.Fail("%q is not supported: use text, json_object or json_schema", fault.Clip(name))
		case name == "text" && schema.IsSet():
			kind.Fail("is text, which takes no schema: use json_schema")
		case schema.IsSet():
			structured = schemaOf(schema)
		case name == "json_schema":
			described.Required()
		case name == "json_object":
			structured = settings.Structured{JSONObject: true, Field: value.path}
		}
		o.Ignore("name", "strict")
		o.RefuseRemaining()
	})
	return structured
}
