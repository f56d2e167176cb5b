package registry

import (
	"fmt"

	"bora/internal/device"
	"bora/internal/machine"
)

// maxDefaultHostTokens keeps a small model on a large machine from needing a huge index.
const maxDefaultHostTokens = 1 << 23

func (r *resident) pageBytes() float64 {
	return float64(r.Runner.Memory().Pages) / float64(r.Limits.Pages)
}

// wantsHostTier says whether the prefix cache gets a second tier.
func (p planner) wantsHostTier() bool {
	if p.KVHostTokens != nil {
		return *p.KVHostTokens > 0
	}
	return p.device.Info().Kind != "cpu" && !p.NoPrefixCache
}

// addHostTier gives the first model --kv-host-tokens, and each other room for as many chats.
func (p planner) addHostTier(tenants []*resident) error {
	if !p.wantsHostTier() {
		return nil
	}
	_, available, err := machine.Memory()
	if err != nil {
		return err
	}
	share := func(t *resident) float64 { return min(float64(t.window)/float64(tenants[0].window), 1) }
	var bytesPerToken float64
	for _, t := range tenants {
		bytesPerToken += share(t) * t.pageBytes() / device.PageTokens
	}
	fits := int(float64(max(available, 0)) / bytesPerToken)
	tokens := min(fits/2, maxDefaultHostTokens)
	if p.KVHostTokens != nil {
		tokens = *p.KVHostTokens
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
	p.Logger.Info("the prefix cache has a host tier, which takes memory as it fills", "kv_host_tokens", tokens, "kv", megabytes(int64(float64(tokens)*bytesPerToken)))
	return nil
}
