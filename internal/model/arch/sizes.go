package arch

import "fmt"

// size is a setting with the most that it may be. The bounds are far above any
// real model, and keep a damaged file from causing a huge allocation.
type size struct {
	key          string
	value, limit int
}

// MaxWidth bounds a matrix's side, and MaxCount the number of layers or heads.
const (
	MaxWidth  = 1 << 20
	MaxCount  = 1 << 10
	maxLength = 1 << 30
)

func checkSizes(sizes ...size) error {
	for _, s := range sizes {
		if s.value < 1 || s.value > s.limit {
			return fmt.Errorf("%s is missing or out of range: it is %d, and must be from 1 to %d", s.key, s.value, s.limit)
		}
	}
	return nil
}
