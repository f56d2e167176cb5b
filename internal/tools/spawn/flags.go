package spawn

import (
	"slices"
	"strings"
)

// Arguments is the command line of a server with these flags on free ports,
// unless they name others.
func Arguments(flags []string) []string {
	return append([]string{"serve"}, WithDefaults(flags, "--http=127.0.0.1:0", "--grpc=127.0.0.1:0")...)
}

// WithDefaults puts before flags each of the defaults, written --NAME=VALUE, that they do
// not give. A server refuses a second value, so a later flag cannot override an earlier one.
func WithDefaults(flags []string, defaults ...string) []string {
	missing := slices.DeleteFunc(slices.Clone(defaults), func(flag string) bool { return CountFlag(flags, flagName(flag)) > 0 })
	return append(missing, flags...)
}

// CountFlag says how often a flag such as "--config" is given.
func CountFlag(flags []string, name string) (count int) {
	for _, flag := range flags {
		if flagName(flag) == name {
			count++
		}
	}
	return count
}

// listFlags are the flags of `bora serve` that may repeat.
var listFlags = []string{"--name", "--lora-modules", "--cors-origin", "--allowed-host"}

// RepeatedFlag names a flag that takes one value and is given more, or is empty.
func RepeatedFlag(flags []string) string {
	for _, flag := range flags {
		if name := flagName(flag); strings.HasPrefix(name, "--") && !slices.Contains(listFlags, name) && CountFlag(flags, name) > 1 {
			return name
		}
	}
	return ""
}

// CutFlag returns the last value of a flag, and the flags without it.
func CutFlag(flags []string, name string) (value string, rest []string) {
	for i := 0; i < len(flags); i++ {
		if flagName(flags[i]) != name {
			rest = append(rest, flags[i])
		} else if _, joined, ok := strings.Cut(flags[i], "="); ok {
			value = joined
		} else if i+1 < len(flags) && !strings.HasPrefix(flags[i+1], "--") {
			i++
			value = flags[i]
		} else {
			value = "true" // a switch
		}
	}
	return value, rest
}

// flagName takes an underscore for a hyphen, as bora does.
func flagName(argument string) string {
	name, _, _ := strings.Cut(argument, "=")
	return strings.ReplaceAll(name, "_", "-")
}
