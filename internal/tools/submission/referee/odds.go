package referee

import "math/rand/v2"

// odds draws pairs in proportion to their worth, among those who are eligible, in time
// that grows with the contestants and not with the pairs. Always taking the worthiest
// would send all traffic to two servers until the next fit.
type odds struct {
	// weights are whole numbers, so that sums stay exact as contestants come and go.
	weights [][]uint32
	// sums has each row's over the eligible columns.
	sums     []int64
	eligible []bool
}

// newOdds has nobody eligible.
func newOdds(worths [][]float32) *odds {
	// A worth is under 2 for all but unheard-of variances, and about 1/n after n battles.
	const unit = 1 << 28
	o := &odds{make([][]uint32, len(worths)), make([]int64, len(worths)), make([]bool, len(worths))}
	for i, row := range worths {
		o.weights[i] = make([]uint32, len(row))
		for j, worth := range row {
			if i != j {
				o.weights[i][j] = uint32(min(max(worth*unit, 1), 15*unit))
			}
		}
	}
	return o
}

func (o *odds) set(i int, eligible bool) {
	if o.eligible[i] == eligible {
		return
	}
	sign := int64(-1)
	if o.eligible[i] = eligible; eligible {
		sign = 1
	}
	for j, weight := range o.weights[i] {
		o.sums[j] += sign * int64(weight)
	}
}

// draw needs two who are eligible. Both orders are as likely.
func (o *odds) draw() (first, second int) {
	first = pick(o.sums, o.eligible)
	return first, pick(o.weights[first], o.eligible)
}

func pick[Weight uint32 | int64](weights []Weight, eligible []bool) int {
	var total int64
	for i, weight := range weights {
		if eligible[i] {
			total += int64(weight)
		}
	}
	for i, left := 0, rand.Int64N(total); ; i++ {
		if eligible[i] {
			if left -= int64(weights[i]); left < 0 {
				return i
			}
		}
	}
}
