package boot

import (
	"fmt"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/machine"
)

// maxDefaultHostTokens keeps a small model on a large machine from needing a huge index.
const maxDefaultHostTokens = 1 << 23

// tenant is a model that gets a share of the host tier.
type tenant struct {
	*engine.Model
	// window is the most tokens of one chat that it sees.
	window int
}

func (t tenant) pageBytes() float64 {
	return float64(t.Runner.Memory().Pages) / float64(t.Limits.Pages)
}

// wantsHostTier says whether the prefix cache gets a second tier.
func (l *loader) wantsHostTier() bool {
	if l.KVHostTokens != nil {
		return *l.KVHostTokens > 0
	}
	return l.device.Info().Kind != "cpu" && !l.NoPrefixCache
}

// addHostTier gives the first model --kv-host-tokens, and each other room for as many chats.
func (l *loader) addHostTier(tenants []tenant) error {
	if !l.wantsHostTier() {
		return nil
	}
	_, available, err := machine.Memory()
	if err != nil {
		return err
	}
	share := func(t tenant) float64 { return min(float64(t.window)/float64(tenants[0].window), 1) }
	var bytesPerToken float64
	for _, t := range tenants {
		bytesPerToken += share(t) * t.pageBytes() / device.PageTokens
	}
	fits := int(float64(max(available, 0)) / bytesPerToken)
	tokens := min(fits/2, maxDefaultHostTokens)
	if l.KVHostTokens != nil {
		tokens = *l.KVHostTokens
	}
	if tokens > fits {
		return fmt.Errorf("--kv-host-tokens is %d, but the %s that this process may still use hold the KV of %d tokens", tokens, megabytes(available), fits)
	}
	for _, t := range tenants {
		t.Limits.HostPages = max(device.PagesFor(int(share(t)*float64(tokens))), 1)
		if t.Host, err = t.Runner.NewHostPool(t.Limits.HostPages); err != nil {
			return fmt.Errorf("--kv-host-tokens: %w", err)
		}
	}
	l.Logger.Info("the prefix cache has a host tier, which takes memory as it fills", "kv_host_tokens", tokens, "kv", megabytes(int64(float64(tokens)*bytesPerToken)))
	return nil
}
