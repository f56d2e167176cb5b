package predict

// Limits on one request, set above what users bring. Package settings has those of its settings.
const (
	MaxMessages       = 10000
	MaxCacheSaltBytes = 256
	MaxScoreTexts     = 128
	// MaxReplyEntries bounds the tokens and alternatives in the answer to one body,
	// which is held in memory whole.
	MaxReplyEntries = 1 << 21
)
