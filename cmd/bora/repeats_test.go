package main

import (
	"strings"
	"testing"

	"github.com/spf13/cobra"
	"github.com/spf13/pflag"
)

func TestEveryFlagThatTakesOneValueRefusesASecond(t *testing.T) {
	root := newRootCommand()
	var walk func(command *cobra.Command)
	walk = func(command *cobra.Command) {
		path := strings.Fields(command.CommandPath())[1:]
		command.Flags().VisitAll(func(flag *pflag.Flag) {
			twice := func(second string) error {
				return refuseSecondValues(root, append(path, "--"+flag.Name+"=1", "--"+strings.ReplaceAll(flag.Name, "-", "_")+"="+second))
			}
			kind := flag.Value.Type()
			many := strings.HasSuffix(kind, "Slice") || strings.HasSuffix(kind, "Array") || strings.Contains(flag.Usage, "may repeat")
			if same, other := twice("1"), twice("0"); same != nil || (other == nil) != many {
				t.Errorf("%s --%s: the same value gives %v, and another %v", path, flag.Name, same, other)
			}
		})
		for _, child := range command.Commands() {
			walk(child)
		}
	}
	walk(root)
}

func TestASecondAdapterOrRewardModelIsRefused(t *testing.T) {
	for _, command := range []string{"serve", "quantize", "eval", "batch"} {
		wantBoraToFail(t, "--lora-modules", command, "--lora", "A", "--lora", "B")
	}
	wantBoraToFail(t, `both "A" and "B": to rank by several`, "serve", "--reward-model=A", "--reward_model", "B")
}
