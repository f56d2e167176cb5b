package main

import (
	"errors"
	"fmt"
	"strings"

	"github.com/spf13/pflag"

	"bora"
)

// addAdapterFlags declares the flags of unmerged adapters, under vLLM's names.
func addAdapterFlags(flags *pflag.FlagSet, options *bora.Options) {
	options.LoRAModules = map[string]string{}
	flags.Func("lora-modules", "serve a PEFT LoRA adapter, unmerged, as `NAME=SRC`: a folder or a hub id; may repeat", func(value string) error {
		name, ref, _ := strings.Cut(value, "=")
		if ref == "" {
			return errors.New("write NAME=SRC, such as pirate=./adapters/pirate")
		}
		if options.LoRAModules[name] != "" {
			return fmt.Errorf("the name %q is given twice", name)
		}
		options.LoRAModules[name] = ref
		return nil
	})
	flags.StringVar(&options.AdapterRoot, "adapter-root", "", "a `folder` from which admins may load adapters while serving")
	flags.BoolVar(&options.AdapterAutoload, "adapter-autoload", false, "a request for an unknown name that is a folder in --adapter-root loads it")
	flags.IntVar(&options.MaxLoRAs, "max-loras", 0, "the most adapters on the device at once (default: 8)")
	flags.IntVar(&options.MaxCPULoRAs, "max-cpu-loras", 0, "the most adapters that are loaded, all in host memory (default: 32)")
	flags.IntVar(&options.MaxLoRARank, "max-lora-rank", 0, "the largest rank of an adapter (default: that of --lora-modules, and at least 16 with --adapter-root)")
}
