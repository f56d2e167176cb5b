package device

// Masks is a runner's room on the host for a held step's masks, as many as Plan.MaxOutputs. A mask
// allows token id if bit id%32 of its word id/32 is set. Bits past the vocabulary are ignored.
type Masks struct {
	// Vocabulary is that of Sample.
	Vocabulary int
	Words      []uint32
}

// MaskWords is the length of a mask over a vocabulary.
func MaskWords(vocabulary int) int { return (vocabulary + 31) / 32 }

// At returns a mask, counted from 1.
func (m Masks) At(mask int32) []uint32 {
	words := MaskWords(m.Vocabulary)
	return m.Words[int(mask-1)*words:][:words:words]
}

// Masking says how an output of a held step is sampled. The zero value changes nothing.
//
// A mask acts before all of Params, as if the other tokens' logits were negative infinity, but
// logprobs stay the model's own. Where that leaves no logit above negative infinity, the token is
// the first that the mask allows. So whatever the logits hold it is an allowed one, if there is any.
type Masking struct {
	// Mask is 0 for none, or counts the runner's Masks from 1. Outputs may share a mask.
	Mask int32
	// Unbiased leaves out Params.Bias. It needs a Mask.
	Unbiased bool
}
