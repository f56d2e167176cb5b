package main

import (
	"cmp"
	"fmt"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

// repeatAdvice is for flags that people repeat on purpose.
var repeatAdvice = map[string]string{
	"lora":         "only one adapter is merged; bora serve --lora-modules NAME=SRC serves each under its own name",
	"reward-model": "to rank by several, list them as scorers in --config",
}

// refuseSecondValues returns an error if args give two different values to a flag that takes
// one, since the parser would drop the first without a word. It sets no flag, and leaves every
// other fault for the command's own parsing to report.
func refuseSecondValues(root *cobra.Command, args []string) (refusal error) {
	command, args, _ := root.Find(args)
	command.InitDefaultHelpFlag()
	given := map[*pflag.Flag]string{}
	_ = command.Flags().ParseAll(args, func(flag *pflag.Flag, value string) error {
		if first, repeated := given[flag]; repeated && first != value && !takesMany(flag) {
			refusal = fmt.Errorf("--%s takes one value, and is given both %q and %q: %s",
				flag.Name, first, value, cmp.Or(repeatAdvice[flag.Name], "leave one out"))
		}
		given[flag] = value
		return refusal
	})
	return refusal
}

// takesMany is true for a list, and for a flag that calls a function with each value.
func takesMany(flag *pflag.Flag) bool {
	_, isList := flag.Value.(pflag.SliceValue)
	return isList || flag.Value.Type() == "func"
}
