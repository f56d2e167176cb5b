//go:build promises

// The compatibility check adds this file to cmd/bora, as the last one, to list the flags and
// the keys of users' files. It must compile in the last release too.
package main

import (
	"fmt"
	"os"
	"reflect"
	"strings"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"

	"bora/internal/tools/submission/spec"
)

func init() {
	if os.Getenv("LIST_PROMISES") == "" {
		return
	}
	printFlags(newRootCommand())
	submission := reflect.TypeFor[spec.Spec]()
	printKeys("submission key ", submission)
	// A submission embeds the struct that --config is read into, whatever its package is called.
	params, _ := submission.FieldByName("GenerationParams")
	printKeys("config key ", submission.Field(params.Index[0]).Type)
	os.Exit(0)
}

// printKeys follows the json tags of a type, and of all that it holds.
func printKeys(prefix string, t reflect.Type) {
	if t = element(t); t.Kind() != reflect.Struct {
		return
	}
	for field := range t.Fields() {
		name, _, _ := strings.Cut(field.Tag.Get("json"), ",")
		switch {
		case field.Anonymous && name == "":
			printKeys(prefix, field.Type)
		case name != "" && name != "-":
			fmt.Printf("%s%s takes %s\n", prefix, name, kindOf(field.Type))
			printKeys(prefix+name+".", field.Type)
		}
	}
}

func element(t reflect.Type) reflect.Type {
	for t.Kind() == reflect.Pointer || t.Kind() == reflect.Slice || t.Kind() == reflect.Map {
		t = t.Elem()
	}
	return t
}

func kindOf(t reflect.Type) string {
	switch t.Kind() {
	case reflect.Pointer:
		return kindOf(t.Elem())
	case reflect.Slice:
		return "a list of " + kindOf(t.Elem())
	}
	return t.Kind().String()
}

// printFlags gives each fact a line, so that an addition changes none.
func printFlags(command *cobra.Command) {
	path := command.CommandPath()
	fmt.Println(path)
	for _, flags := range []*pflag.FlagSet{command.LocalFlags(), command.InheritedFlags()} {
		flags.VisitAll(func(flag *pflag.Flag) {
			fmt.Printf("%s --%s takes a %s\n", path, flag.Name, flag.Value.Type())
			// One that may repeat still takes a single value.
			if single, repeats := strings.CutSuffix(flag.Value.Type(), "Array"); repeats {
				fmt.Printf("%s --%s takes a %s\n", path, flag.Name, single)
			}
			if flag.Shorthand != "" {
				fmt.Printf("%s --%s is also -%s\n", path, flag.Name, flag.Shorthand)
			}
			if flag.Annotations[cobra.BashCompOneRequiredFlag] == nil {
				fmt.Printf("%s --%s may be left out\n", path, flag.Name)
			}
		})
	}
	for _, subcommand := range command.Commands() {
		printFlags(subcommand)
	}
}
