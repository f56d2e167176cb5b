package main

import (
	"encoding/json"
	"errors"
	"strconv"
	"strings"

	"github.com/spf13/pflag"

	"bora/internal/predict/predictpb"
	"bora/internal/settings"
	borav1 "bora/proto/bora/v1"
)

// addPredictParams defines a flag for each generation setting, and returns a function
// that reads those that were given.
func addPredictParams(flags *pflag.FlagSet) func() *borav1.GenerationParams {
	var given, cleared settings.Params
	var readers []func()
	for _, setting := range settings.Table {
		name, usage := setting.Flag, strings.ToLower(setting.Help[:1])+setting.Help[1:]
		switch field := setting.Field(&given).(type) {
		case **float64:
			readers = append(readers, whenGiven(flags, flags.Float64, field, name, usage))
		case **int:
			number := flags.Int32(name, 0, usage)
			readers = append(readers, func() {
				if flags.Changed(name) {
					*field = new(int(*number))
				}
			})
		case **int64:
			readers = append(readers, whenGiven(flags, flags.Int64, field, name, usage))
		case **bool:
			readers = append(readers, whenGiven(flags, flags.Bool, field, name, usage))
		case *[]string:
			flags.StringArrayVar(field, name, nil, usage+" (one `text` each time)")
		case *[]settings.Cut:
			flags.Func(name, usage+" (as `AFTER:KEEP`; may repeat)", func(value string) error {
				cut, err := parseCut(value)
				*field = append(*field, cut)
				return err
			})
		case **settings.Structured:
			readers = append(readers, addConstraintFlags(flags, field))
		}
		if setting.IsList() {
			off := flags.Bool("no-"+name, false, "turn the server's "+setting.Name+" off")
			readers = append(readers, func() {
				if *off {
					setting.Clear(&cleared)
				}
			})
		}
	}
	return func() *borav1.GenerationParams {
		for _, read := range readers {
			read()
		}
		return predictpb.ParamsTo(given.Over(cleared))
	}
}

// addConstraintFlags defines a flag for each kind of constraint, and returns a function
// that sets field if one was given. The server refuses two kinds at once.
func addConstraintFlags(flags *pflag.FlagSet, field **settings.Structured) func() {
	var given settings.Structured
	flags.Var((*schemaFlag)(&given.JSON), "json-schema", "make the reply JSON that is valid under this schema")
	flags.BoolVar(&given.JSONObject, "json-object", false, "make the reply a JSON object")
	readRegex := whenGiven(flags, flags.String, &given.Regex, "regex", "make the whole reply match this `pattern`")
	flags.StringArrayVar(&given.Choice, "choice", nil, "make the reply one of these (one `text` each time)")
	off := flags.Bool("no-structured-outputs", false, "turn the server's structured_outputs off")
	return func() {
		if readRegex(); given.Constrains() || *off {
			*field = &given
		}
	}
}

// schemaFlag takes one JSON Schema.
type schemaFlag json.RawMessage

func (s *schemaFlag) String() string { return string(*s) }
func (s *schemaFlag) Type() string   { return "schema" }

func (s *schemaFlag) Set(schema string) error {
	*s = schemaFlag(schema)
	return settings.CheckSchema("the schema", *s)
}

func parseCut(value string) (settings.Cut, error) {
	afterText, keepText, _ := strings.Cut(value, ":")
	after, afterErr := strconv.ParseInt(afterText, 10, 32)
	keep, keepErr := strconv.ParseInt(keepText, 10, 32)
	if afterErr != nil || keepErr != nil {
		return settings.Cut{}, errors.New("give two whole numbers, such as 32:4")
	}
	return settings.Cut{AfterTokens: int(after), Keep: int(keep)}, nil
}

// whenGiven defines a flag, and returns a function that sets field if it was given.
func whenGiven[T any](flags *pflag.FlagSet, define func(string, T, string) *T, field **T, name, usage string) func() {
	var zero T
	value := define(name, zero, usage)
	return func() {
		if flags.Changed(name) {
			*field = value
		}
	}
}
