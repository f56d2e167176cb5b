package registry

import (
	"cmp"
	"fmt"

	"bora/internal/device"
	"bora/internal/engine"
	"bora/internal/model"
	"bora/internal/settings"
)

const (
	minContext        = device.PageTokens
	defaultMaxContext = 32768
	// The largest request leaves room for others' candidates, and those for prompts.
	minOutputs  = settings.MaxBestOf * 3 / 2
	minStepRows = minOutputs + engine.MinPromptRows
	// Each candidate needs a row of logits: together 512 MiB at Mistral's vocabulary.
	defaultMaxCandidates = 1024

	// cpuKVTokens bounds the CPU's default pool, which the prefix cache fills in time.
	cpuKVTokens = 32768
	// gpuReserve is left to the driver, for graphs and kernels that it loads late.
	gpuReserve = 1 << 30
	// gpuMaxKVTokens keeps a small model on a large card from needing huge page tables.
	gpuMaxKVTokens = 1 << 21
)

// planner shares out the memory of the device and of the host.
type planner struct {
	*Options
	device device.Device
}

// stepLimits returns a step's sizes, without the pool's.
func (p planner) stepLimits() engine.Limits {
	rows := cmp.Or(p.StepRows, max(p.device.Info().StepRows, minStepRows, p.MaxCandidates+engine.MinPromptRows))
	return engine.Limits{Rows: rows, Outputs: min(cmp.Or(p.MaxCandidates, defaultMaxCandidates), rows-engine.MinPromptRows)}
}

// context is the longest context that the pool might allow.
func (p planner) context(config model.Config) (int, error) {
	switch {
	case p.MaxContext > config.MaxPositions:
		return 0, fmt.Errorf("--max-context is %d, but the model's context is %d", p.MaxContext, config.MaxPositions)
	case p.KVTokens > 0 && p.MaxContext > p.KVTokens:
		return 0, fmt.Errorf("--max-context is %d, but --kv-tokens is only %d", p.MaxContext, p.KVTokens)
	}
	return cmp.Or(p.MaxContext, min(config.MaxPositions, defaultMaxContext, cmp.Or(p.KVTokens, defaultMaxContext))), nil
}

// poolTokens chooses the size of the generator's KV pool from the memory that is left.
func (p planner) poolTokens(attention device.Attention, context int) (int, error) {
	free, err := p.device.FreeBytes()
	if err != nil {
		return 0, err
	}
	tokensIn := func(bytes int64) int {
		// One page is the overhead of engine.PagesForContext.
		return int(max(bytes/attention.PageBytes()-1, 0)) * device.PageTokens
	}
	// The CPU's memory is shared with everything else on the machine.
	tokens := min(tokensIn(free/2), max(cpuKVTokens, context))
	if p.device.Info().Kind != "cpu" {
		tokens = min(tokensIn(free-min(gpuReserve, free/8)), gpuMaxKVTokens)
	}
	tokens = max(cmp.Or(p.KVTokens, tokens), p.MaxContext, minContext)
	if fits := tokensIn(free); tokens > fits {
		return 0, fmt.Errorf("%w: the %s left after the weights hold the KV of %d tokens, not %d; lower --kv-tokens or --max-context, or use --profile q4",
			device.ErrOutOfMemory, megabytes(free), fits, tokens)
	}
	return tokens, nil
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.0fMB", float64(bytes)/1e6) }
