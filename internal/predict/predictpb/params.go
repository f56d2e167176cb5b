package predictpb

import (
	"encoding/json"
	"math"

	"google.golang.org/protobuf/reflect/protoreflect"

	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
)

func fieldNamed(name string) protoreflect.FieldDescriptor {
	return (*borav1.GenerationParams)(nil).ProtoReflect().Descriptor().Fields().ByName(protoreflect.Name(name))
}

// ParamsFrom takes a message, which may be nil, whose fields have the settings' names.
// Protobuf cannot tell an empty list from an unset one, so each list has a clear_NAME.
func ParamsFrom(message *borav1.GenerationParams) (params settings.Params) {
	fields := message.ProtoReflect()
	for _, setting := range settings.Table {
		if setting.IsList() && fields.Has(fieldNamed("clear_"+setting.Name)) {
			setting.Clear(&params)
		}
		if !fields.Has(fieldNamed(setting.Name)) {
			continue
		}
		value := fields.Get(fieldNamed(setting.Name))
		switch field := setting.Field(&params).(type) {
		case **float64:
			*field = new(value.Float())
		case **int:
			*field = new(int(value.Int()))
		case **int64:
			*field = new(value.Int())
		case **bool:
			*field = new(value.Bool())
		case *[]string:
			for i := range value.List().Len() {
				*field = append(*field, value.List().Get(i).String())
			}
		case *[]settings.Cut:
			for i := range value.List().Len() {
				cut := value.List().Get(i).Message().Interface().(*borav1.Cut)
				*field = append(*field, settings.Cut{AfterTokens: int(cut.GetAfterTokens()), Keep: int(cut.GetKeep())})
			}
		case **settings.Structured:
			*field = structuredFrom(value.Message().Interface().(*borav1.StructuredOutputs))
		}
	}
	return params
}

// ParamsTo is the inverse of ParamsFrom.
func ParamsTo(params settings.Params) *borav1.GenerationParams {
	message := &borav1.GenerationParams{}
	fields := message.ProtoReflect()
	for _, setting := range settings.Table {
		if !setting.IsSet(params) {
			continue
		}
		own := fieldNamed(setting.Name)
		switch field := setting.Field(&params).(type) {
		case **float64:
			fields.Set(own, protoreflect.ValueOf(**field))
		case **int:
			// A config file may say "no limit" with a larger number.
			fields.Set(own, protoreflect.ValueOf(int32(min(**field, math.MaxInt32))))
		case **int64:
			fields.Set(own, protoreflect.ValueOf(**field))
		case **bool:
			fields.Set(own, protoreflect.ValueOf(**field))
		case *[]string:
			for _, text := range *field {
				fields.Mutable(own).List().Append(protoreflect.ValueOf(text))
			}
		case *[]settings.Cut:
			for _, cut := range *field {
				entry := &borav1.Cut{AfterTokens: int32(cut.AfterTokens), Keep: int32(cut.Keep)}
				fields.Mutable(own).List().Append(protoreflect.ValueOf(entry.ProtoReflect()))
			}
		case **settings.Structured:
			fields.Set(own, protoreflect.ValueOf(structuredTo(*field).ProtoReflect()))
		}
		if setting.IsCleared(params) {
			fields.Set(fieldNamed("clear_"+setting.Name), protoreflect.ValueOf(true))
		}
	}
	return message
}

func structuredFrom(message *borav1.StructuredOutputs) *settings.Structured {
	structured := &settings.Structured{JSONObject: message.GetJsonObject(), Regex: message.Regex, Choice: message.GetChoice()}
	if message.Json != nil {
		structured.JSON = json.RawMessage(message.GetJson())
	}
	return structured
}

func structuredTo(structured *settings.Structured) *borav1.StructuredOutputs {
	message := &borav1.StructuredOutputs{JsonObject: structured.JSONObject, Regex: structured.Regex, Choice: structured.Choice}
	if structured.JSON != nil {
		message.Json = new(string(structured.JSON))
	}
	return message
}
