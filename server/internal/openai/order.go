package openai

import (
	"slices"
	"strings"

	"bora/internal/settings"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
)

// samplerOrder is a field that lists samplers in the order in which they should run.
type samplerOrder struct {
	field string
	names []string
}

const maxSamplers = 64

// koboldSamplers are what the numbers of sampler_order stand for.
var koboldSamplers = map[int]string{0: "top_k", 2: "top_p", 5: "temperature", 6: "penalties"}

// readOrders takes llama.cpp's samplers, text-generation-webui's sampler_priority and
// KoboldCpp's sampler_order.
func readOrders(body *decode.Object) (orders []samplerOrder) {
	for _, field := range []string{"samplers", "sampler_priority", "sampler_order"} {
		value, order := body.Take(field), samplerOrder{field: field}
		if value.IsZero() {
			continue
		}
		if value.IsNumberList() {
			value.Each(maxSamplers, func(entry decode.Value) {
				order.names = append(order.names, koboldSamplers[decode.Or(entry.Int(), 0)])
			})
		} else {
			for _, text := range value.Texts(maxSamplers) {
				order.names = slices.AppendSeq(order.names, strings.FieldsFuncSeq(text, func(r rune) bool { return strings.ContainsRune(";,\n ", r) }))
			}
		}
		orders = append(orders, order)
	}
	return orders
}

// stagesOf gives the place in our chain of each sampler that is on. Those whose order
// makes no difference share one.
func stagesOf(p settings.Params) map[string]int {
	stages := map[string]int{}
	add := func(stage int, on bool, names ...string) {
		for _, name := range names {
			if on {
				stages[name] = stage
			}
		}
	}
	repetition, counting := decode.Or(p.RepetitionPenalty, 1) != 1, decode.Or(p.PresencePenalty, 0) != 0 || decode.Or(p.FrequencyPenalty, 0) != 0
	add(0, repetition, "repetition_penalty")
	add(0, repetition || counting, "penalties")
	add(1, counting, "presence_penalty", "frequency_penalty")
	add(1, decode.Or(p.DRYMultiplier, 0) > 0, "dry")
	if decode.Or(p.Temperature, 1) > 0 {
		add(2, decode.Or(p.TopNSigma, 0) > 0, "top_n_sigma")
		add(3, decode.Or(p.TopK, 0) > 0, "top_k")
		add(firstByProbability, decode.Or(p.TopP, 1) < 1, "top_p")
		add(firstByProbability+1, decode.Or(p.MinP, 0) > 0, "min_p")
	}
	add(firstByProbability+2, decode.Or(p.XTCProbability, 0) > 0, "xtc")
	return stages
}

// switchedOff names a sampler that is on here, and that llama.cpp would not run because its list lacks it.
func (o samplerOrder) switchedOff(stages map[string]int, p settings.Params) string {
	for _, name := range []string{"penalties", "dry", "top_n_sigma", "top_k", "top_p", "min_p", "xtc", "temperature"} {
		_, on := stages[name]
		on = on || name == "temperature" && decode.Or(p.Temperature, 1) != 1
		if on && o.field == "samplers" && !slices.Contains(o.names, name) {
			return name
		}
	}
	return ""
}

// firstByProbability is the first stage whose cut depends on the temperature.
const firstByProbability = 4

// settleOrder sets temperature_last as an order asks, and refuses an order that differs
// from ours in any other way that matters. A sampler that it leaves out stays in its place,
// except under llama.cpp's field.
func (r *request) settleOrder(defaults settings.Params) error {
	params := r.template.Params.WithDefaults(defaults)
	stages := stagesOf(params)
	for _, order := range r.orders {
		if name := order.switchedOff(stages, params); name != "" {
			return fault.Invalid(order.field, "leaves out %s, which is on: list it, or give its setting the value that turns it off", name)
		}
		refusal := fault.Invalid(order.field, "this order is not supported: the server's is penalties, dry, top_n_sigma, top_k, top_p, min_p, xtc, with the temperature last or, while XTC is off, before top_p")
		// heatedAt is the last stage that comes before the temperature, once that is met.
		reached, heatedAt := -1, (*int)(nil)
		for _, name := range order.names {
			stage, on := stages[name]
			switch {
			case name == "temperature" && !decode.Or(r.template.Params.TemperatureLast, false):
				if t := decode.Or(params.Temperature, 1); t != 0 && t != 1 {
					heatedAt = new(reached)
				}
			case !on:
			case stage < reached, heatedAt != nil && (stage <= 1 || name == "xtc" || *heatedAt >= firstByProbability):
				return refusal
			default:
				reached = stage
			}
		}
		if heatedAt != nil && reached >= firstByProbability {
			r.template.Params.TemperatureLast = new(*heatedAt >= firstByProbability)
		}
	}
	return nil
}
