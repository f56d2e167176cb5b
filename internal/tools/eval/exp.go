package eval

import "math"

// powersOfTwo has the bits of 2^(i/256).
var powersOfTwo = func() (table [256]uint64) {
	for i := range table {
		table[i] = math.Float64bits(math.Exp2(float64(i) / 256))
	}
	return table
}()

// exponentials writes e^(logit - top) for logits of at most top, to 12 digits. It is several times
// as fast as math.Exp, which was most of an evaluation's time outside the models.
func exponentials(into []float64, logits []float32, top float32) {
	// Adding this rounds to a whole number, which is then in the low bits.
	const rounding = 0x1.8p52
	for i, logit := range logits {
		x := float64(logit - top)
		if x < -700 {
			into[i] = 0
			continue
		}
		rounded := x*(256/math.Ln2) + rounding
		steps, rest := math.Float64bits(rounded), x-(rounded-rounding)*(math.Ln2/256)
		into[i] = math.Float64frombits(powersOfTwo[steps%256]+steps/256<<52) * (1 + rest*(1+rest*(1.0/2+rest*(1.0/6))))
	}
}
