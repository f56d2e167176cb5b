package shape

import "slices"

const (
	// maxDigits bounds the digits before a number's point, and those after it.
	maxDigits = 19
	// maxExponentDigits keeps every number far within a float64's range.
	maxExponentDigits = 2
)

var powersOfTen = func() (powers [maxDigits + 1]uint64) {
	powers[0] = 1
	for i := range maxDigits {
		powers[i+1] = 10 * powers[i]
	}
	return powers
}()

// Number is a set of numbers. It counts in units of 10^-scale, so its arithmetic is exact.
type Number struct {
	scale    uint8
	integer  bool    // written without a point
	sides    [2]side // from zero up, and below zero
	step     uint64  // each is a multiple of it
	notSteps []uint64
	except   *Set
}

// side is the magnitudes from least to just below limit.
type side struct {
	least, limit uint128
	exponent     bool // any magnitude will do, so an exponent may follow
}

// NumberPlace is how far a Number has been read. The zero value is its start.
type NumberPlace struct {
	magnitude uint128
	part      numberPart
	side      uint8
	digits    uint8 // of this part
}

type numberPart uint8

const (
	inWhole numberPart = iota
	inFraction
	afterE
	inExponent
)

// ID is the id of the number that has been read, if it has no exponent.
func (p *NumberPlace) ID() uint64 { return numberID(p.side, p.magnitude) }

func numberID(side uint8, magnitude uint128) uint64 {
	return mix(mix(mix(uint64(side))^magnitude.high) ^ magnitude.low)
}

// Read moves p over b. The numbers in seen are ruled out. If it returns false, p is undefined.
func (n *Number) Read(p *NumberPlace, b byte, seen *Set) bool {
	switch {
	case '0' <= b && b <= '9':
		return n.readDigit(p, uint64(b-'0'), seen)
	case b == '-' && *p == NumberPlace{}:
		p.side = 1
		return n.has(p.side, uint128{}, n.sides[p.side].limit, seen)
	case (b == '-' || b == '+') && p.part == afterE:
		p.part = inExponent
		return true
	case b == '.' && p.part == inWhole && p.digits > 0 && !n.integer:
		p.part, p.digits = inFraction, 0
		return n.has(p.side, p.magnitude, p.magnitude.plus(powersOfTen[n.scale]), seen)
	case (b == 'e' || b == 'E') && p.part <= inFraction && n.sides[p.side].exponent && n.Ends(p, seen):
		p.part, p.digits = afterE, 0
		return true
	}
	return false
}

func (n *Number) readDigit(p *NumberPlace, digit uint64, seen *Set) bool {
	p.digits++
	switch {
	case p.part >= afterE:
		p.part = inExponent
		return p.digits <= maxExponentDigits
	case p.digits > maxDigits:
		return false
	case p.part == inFraction && p.digits > n.scale:
		return digit == 0
	case p.part == inFraction:
		unit := powersOfTen[n.scale-p.digits]
		p.magnitude = p.magnitude.plus(digit * unit)
		return n.has(p.side, p.magnitude, p.magnitude.plus(unit), seen)
	case p.digits > 1 && p.magnitude == uint128{}:
		return false
	}
	one := uint128{low: powersOfTen[n.scale]}
	p.magnitude = p.magnitude.times(10).add(one.times(digit))
	// Try each count of further digits before the point.
	from, to := p.magnitude, p.magnitude.add(one)
	for digits := p.digits; digits <= maxDigits && from.less(n.sides[p.side].limit); digits++ {
		if n.has(p.side, from, to, seen) {
			return true
		} else if from == (uint128{}) {
			break
		}
		from, to = from.times(10), to.times(10)
	}
	return false
}

// Ends reports whether the number may end at p.
func (n *Number) Ends(p *NumberPlace, seen *Set) bool {
	return p.digits > 0 && n.has(p.side, p.magnitude, p.magnitude.plus(1), seen)
}

// Count counts the numbers that are not in seen, but no more than enough.
func (n *Number) Count(enough int, seen *Set) int {
	count := n.count(0, uint128{}, n.sides[0].limit, enough, seen)
	return count + n.count(1, uint128{}, n.sides[1].limit, enough-count, seen)
}

func (n *Number) has(side uint8, from, to uint128, seen *Set) bool {
	return n.count(side, from, to, 1, seen) > 0
}

// count looks at the magnitudes from from to just below to.
func (n *Number) count(side uint8, from, to uint128, enough int, seen *Set) (count int) {
	bounds := &n.sides[side]
	if from.less(bounds.least) {
		from = bounds.least
	}
	if bounds.limit.less(to) {
		to = bounds.limit
	}
	if n.step > 1 {
		from = from.plus((n.step - from.mod(n.step)) % n.step)
	}
	for ; count < enough && from.less(to); from = from.plus(n.step) {
		id := numberID(side, from)
		if !seen.Has(id) && !n.except.Has(id) && !slices.ContainsFunc(n.notSteps, func(step uint64) bool { return from.mod(step) == 0 }) {
			count++
		}
	}
	return count
}
