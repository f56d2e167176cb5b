package settings

import "bora/internal/device"

// Limits of the settings that other code is sized by. Params has those of its lists.
const (
	MaxBestOf       = 128
	MaxStopTokenIDs = 64
	MaxLogitBiases  = 900
	MaxChoices      = 65536
	MaxLogprobs     = device.MaxTopLogprobs
)

// DefaultOutputTokens is the reply's length where nothing else sets one.
const DefaultOutputTokens = 64
