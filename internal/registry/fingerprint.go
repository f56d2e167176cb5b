package registry

import (
	"crypto/sha256"
	"encoding/hex"
	"encoding/json"

	"bora/internal/predict"
	"bora/internal/prompt"
	"bora/internal/settings"
)

// fingerprint is a service's system_fingerprint. It leaves out paths, the device and sizes that
// follow the free memory, so that like replicas have the same, also after a restart.
func fingerprint(options predict.Options, digests ...any) string {
	const digits = 16
	defaults := settings.Params{}.WithDefaults(options.Info.Defaults.Over(settings.BuiltIn()))
	formatter := options.Info.Formatter.Over(prompt.DefaultFormatterSettings())
	return "fp_" + digestOf(digests, defaults, defaults.BannedTokens, defaults.GreedyAlone, formatter, options.EndTokens, options.MaxLength)[:digits]
}

// digestOf takes values that JSON can hold.
func digestOf(parts ...any) string {
	hash := sha256.New()
	if err := json.NewEncoder(hash).Encode(parts); err != nil {
		panic(err)
	}
	return hex.EncodeToString(hash.Sum(nil))
}
