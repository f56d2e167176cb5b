package shape

import (
	"math"
	"math/big"
	"slices"

	"bora/internal/grammar/quota"
)

// Bound is one end of a Range. It has no Value if there is no limit.
type Bound struct {
	Value     *big.Rat
	Exclusive bool
}

// Range is what a schema asks of a number. The zero value allows any.
type Range struct {
	Low, High Bound
	Integer   bool
	Step      *big.Rat   // a number must be a multiple of it
	NotSteps  []*big.Rat // and of none of these
	Except    []*big.Rat
}

// A float64 tells apart all numbers of 15 digits. Where single values are ruled out, a number has
// no more, so that a client does not round it to one of them.
const safeWholeDigits, safeFractionDigits = 9, 6

const maxNotSteps = 8

var one = big.NewRat(1, 1)

// Limit adds a lower or an upper bound.
func (r *Range) Limit(b Bound, lower bool) {
	if lower && r.Low.admits(b.Value, 1) {
		r.Low = b
	} else if !lower && r.High.admits(b.Value, -1) {
		r.High = b
	}
}

// inward is 1 for a lower bound, and -1 for an upper one.
func (b Bound) admits(x *big.Rat, inward int) bool {
	if b.Value == nil {
		return true
	}
	order := x.Cmp(b.Value)
	return order == inward || order == 0 && !b.Exclusive
}

// MultipleOf makes Step the least common multiple of itself and step.
func (r *Range) MultipleOf(step *big.Rat) {
	if r.Step != nil {
		step = new(big.Rat).Mul(step, new(big.Rat).SetInt(quotient(r.Step, step).Num()))
	}
	if r.Step = step; step.Num().BitLen() > 128 {
		refuseStep()
	}
}

func refuseStep() {
	quota.Refuse("has a multipleOf that needs more than %d digits", maxDigits)
}

func quotient(a, b *big.Rat) *big.Rat { return new(big.Rat).Quo(a, b) }

// Has reports whether x is in r.
func (r *Range) Has(x *big.Rat) bool {
	divides := func(step *big.Rat) bool { return quotient(x, step).IsInt() }
	return r.Low.admits(x, 1) && r.High.admits(x, -1) && (!r.Integer || x.IsInt()) && (r.Step == nil || divides(r.Step)) &&
		!slices.ContainsFunc(r.NotSteps, divides) && !slices.ContainsFunc(r.Except, func(y *big.Rat) bool { return x.Cmp(y) == 0 })
}

// Empty reports whether r is sure to hold no number, however many digits it may have.
func (r *Range) Empty() bool {
	if r.Low.Value != nil && r.High.Value != nil && (!r.Low.admits(r.High.Value, 1) || !r.High.admits(r.Low.Value, -1)) {
		return true
	}
	return slices.ContainsFunc(r.NotSteps, func(not *big.Rat) bool {
		return r.Integer && quotient(one, not).IsInt() || r.Step != nil && quotient(r.Step, not).IsInt()
	})
}

// NewNumber returns the numbers of r that fit the limits on digits, or nil if none does. With
// unique, they are fit to be told apart by their ids.
func NewNumber(r Range, unique bool) *Number {
	if len(r.NotSteps) > maxNotSteps {
		quota.Refuse("rules out the multiples of more than %d numbers", maxNotSteps)
	}
	if r.Integer {
		r.MultipleOf(one)
	}
	n := &Number{integer: r.Integer, scale: maxDigits, step: 1}
	wholeDigits, sparse := maxDigits, unique || len(r.NotSteps)+len(r.Except) > 0
	if sparse && !r.Integer {
		wholeDigits, n.scale = safeWholeDigits, safeFractionDigits
	}
	if r.Step != nil {
		decimals, _ := r.Step.FloatPrec()
		n.scale = uint8(min(decimals, maxDigits))
	}
	unit := new(big.Rat).SetFrac(big.NewInt(1), new(big.Int).SetUint64(powersOfTen[n.scale]))
	if r.Step != nil {
		step := quotient(r.Step, unit)
		if !step.IsInt() || !step.Num().IsUint64() {
			refuseStep()
		}
		n.step = step.Num().Uint64()
	}
	for _, not := range r.NotSteps {
		step := quotient(not, unit).Num()
		if !step.IsUint64() {
			refuseStep()
		} else if n.step%step.Uint64() == 0 {
			return nil
		}
		n.notSteps = append(n.notSteps, step.Uint64())
	}

	most := toBig(powersOfTen[wholeDigits])
	most.Mul(most, toBig(powersOfTen[n.scale])).Sub(most, toBig(1))
	for _, x := range r.Except {
		if units := quotient(x, unit); units.IsInt() && units.Num().CmpAbs(most) <= 0 {
			n.except = n.except.With(numberID(uint8(max(-x.Sign(), 0)), toUint128(units.Num())))
		}
	}
	// low is negated, so that both count outwards.
	low, high := r.Low.units(unit, 1, r.Integer), r.High.units(unit, -1, r.Integer)
	n.sides = [2]side{newSide(0, low, high, most, r.Integer), newSide(1, high, low, most, r.Integer)}
	if !sparse && r.Step == nil {
		n.sides[0].exponent = high == nil && (low == nil || r.Low.Value.Sign() <= 0)
		n.sides[1].exponent = low == nil && (high == nil || r.High.Value.Sign() >= 0)
	}
	if n.Count(1, nil) == 0 {
		return nil
	}
	return n
}

func toBig(x uint64) *big.Int { return new(big.Int).SetUint64(x) }

// units gives how many whole units b lies outwards from zero, or nil for no bound.
func (b Bound) units(unit *big.Rat, inward int, integer bool) *big.Int {
	if b.Value == nil {
		return nil
	}
	value, exclusive := b.Value, b.Exclusive
	if nearest, _ := value.Float64(); exclusive && !integer && math.Abs(nearest) < math.MaxFloat64 {
		// A client would round a number that is any closer to the bound itself.
		value, exclusive = new(big.Rat).SetFloat64(math.Nextafter(nearest, math.Inf(inward))), false
	}
	units := quotient(value, unit)
	if inward > 0 {
		units.Neg(units)
	}
	whole := new(big.Int).Div(units.Num(), units.Denom())
	if exclusive && units.IsInt() {
		whole.Sub(whole, toBig(1))
	}
	return whole
}

// newSide gives the magnitudes from least to most that the bound of this side, own, and that of
// the other side allow.
func newSide(least uint64, other, own, most *big.Int, integer bool) side {
	first, last := toBig(least), most
	if other != nil && new(big.Int).Neg(other).Cmp(first) > 0 {
		first.Neg(other)
	}
	if own == nil && integer && first.IsInt64() {
		last = toBig(math.MaxInt64 + least) // what every client's integers can hold
	} else if own != nil && own.Cmp(last) < 0 {
		last = own
	}
	if first.Cmp(last) > 0 {
		return side{}
	}
	return side{least: toUint128(first), limit: toUint128(last).plus(1)}
}
