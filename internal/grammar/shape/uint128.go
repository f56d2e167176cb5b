package shape

import (
	"encoding/binary"
	"math/big"
	"math/bits"
)

// uint128 holds a number's digits without allocating. No operation here checks for overflow.
type uint128 struct{ high, low uint64 }

func toUint128(x *big.Int) uint128 {
	var bytes [16]byte
	x.FillBytes(bytes[:])
	return uint128{binary.BigEndian.Uint64(bytes[:8]), binary.BigEndian.Uint64(bytes[8:])}
}

func (a uint128) less(b uint128) bool { return a.high < b.high || a.high == b.high && a.low < b.low }

func (a uint128) add(b uint128) uint128 {
	low, carry := bits.Add64(a.low, b.low, 0)
	return uint128{a.high + b.high + carry, low}
}

func (a uint128) plus(b uint64) uint128 { return a.add(uint128{low: b}) }

func (a uint128) times(b uint64) uint128 {
	high, low := bits.Mul64(a.low, b)
	return uint128{a.high*b + high, low}
}

func (a uint128) mod(b uint64) uint64 { return bits.Rem64(a.high, a.low, b) }
