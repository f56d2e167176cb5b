package decode

import "bora/internal/settings"

func structuredOutputs(value Value) *settings.Structured {
	structured := &settings.Structured{}
	value.Object(func(o *Object) {
		structured.JSON = settings.SchemaIn(o.Take("json").raw)
		structured.JSONObject = Or(o.Take("json_object").Bool(), false)
		structured.Regex = o.Take("regex").Text()
		structured.Choice = o.Take("choice").Texts(settings.MaxChoices)
		o.RefuseRemaining()
	})
	return structured
}
