package main

import (
	"github.com/spf13/pflag"

	"bora/internal/backend"
)

// addDeviceFlags declares the flags that serve and doctor share.
func addDeviceFlags(flags *pflag.FlagSet, device *string, options *backend.Switches) {
	flags.StringVar(device, "device", "auto", "auto, cpu, cuda or cuda:N")
	flags.BoolVar(&options.NoGraphs, "no-graphs", false, "launch every GPU kernel instead of replaying graphs")
	flags.BoolVar(&options.NoTuning, "no-tuning", false, "use fixed variants of Bora's own GPU kernels, and never load cuBLASLt")
	flags.BoolVar(&options.NoInt8Copy, "no-int8-copy", false, "do not also keep q4 weights as int8 on a GPU that has the room")
	flags.IntVar(&options.Activations, "activations", 16, "`bits` of the activations between GPU kernels under s0 and q4: 16 or 32")
	flags.StringVar(&options.WGMMA, "wgmma", "auto", "use Hopper's wgmma product: auto or on (wherever the card has it), or off")
}
