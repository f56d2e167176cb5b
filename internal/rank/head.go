package rank

import (
	"fmt"
	"math"
	"slices"
	"strconv"
	"strings"
)

// Head describes a model's outputs.
type Head struct {
	// Labels has a name for each, which is empty if it is not known.
	Labels []string
	// ProblemType is as in config.json.
	ProblemType string
}

// exclusive says that the outputs are classes of which one is true, and so share a softmax.
func (h Head) exclusive() bool {
	return len(h.Labels) > 1 && h.ProblemType != "regression" && h.ProblemType != "multi_label_classification"
}

// Place finds an output by its label or its number. Empty is the only one, or class 1 of two.
func (h Head) Place(output string) (int, error) {
	count := len(h.Labels)
	if output == "" {
		if count == 1 || count == 2 && h.exclusive() {
			return count - 1, nil
		}
		return 0, fmt.Errorf("the model has the %d outputs %s: name one as the `output` of an entry of `scorers` in --config", count, h.listed())
	}
	if place := slices.Index(h.Labels, output); place >= 0 {
		return place, nil
	}
	if place := slices.IndexFunc(h.Labels, func(label string) bool { return strings.EqualFold(label, output) }); place >= 0 {
		return place, nil
	}
	if place, err := strconv.Atoi(strings.TrimPrefix(output, "LABEL_")); err == nil && place >= 0 && place < count {
		return place, nil
	}
	// vLLM names only the class that wins. If just one class is still unnamed, output must mean that class.
	if unknown := slices.Index(h.Labels, ""); unknown >= 0 && !slices.Contains(h.Labels[unknown+1:], "") {
		return unknown, nil
	}
	return 0, fmt.Errorf("the model has no output %q, but %s: give a label or a number", output, h.listed())
}

func (h Head) listed() string {
	names := slices.Clone(h.Labels)
	for i := range names {
		if names[i] == "" {
			names[i] = strconv.Itoa(i)
		}
	}
	return strings.Join(names, ", ")
}

// Value is the log-odds of a class, or else the output as it is.
func (h Head) Value(logits []float64, place int) float64 {
	if !h.exclusive() {
		return logits[place]
	}
	return logits[place] - logSumExp(slices.Delete(slices.Clone(logits), place, place+1))
}

// Probabilities inverts the loss that transformers trains each problem type with.
func (h Head) Probabilities(logits []float64) []float64 {
	probs := slices.Clone(logits)
	for i := 0; i < len(probs) && h.ProblemType != "regression"; i++ {
		probs[i] = 1 / (1 + math.Exp(-logits[i]))
	}
	if h.exclusive() {
		total := logSumExp(logits)
		for i, logit := range logits {
			probs[i] = math.Exp(logit - total)
		}
	}
	return probs
}

func logSumExp(values []float64) float64 {
	largest, sum := slices.Max(values), 0.0
	for _, value := range values {
		sum += math.Exp(value - largest)
	}
	return largest + math.Log(sum)
}
