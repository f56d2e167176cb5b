package settings

import (
	"cmp"
	"fmt"
	"math"

	"bora/internal/invalid"
)

// Cut is one step of pruning: once each candidate has AfterTokens tokens or has
// ended, the best Keep go on.
type Cut struct {
	AfterTokens int `json:"after_tokens"`
	Keep        int `json:"keep"`
}

func validateCuts(cuts []Cut) error {
	earlier, rule := 0, "1 or more"
	for i, cut := range cuts {
		field := fmt.Sprintf("prune[%d].", i)
		if err := cmp.Or(
			invalid.OutOfRange(field+"after_tokens", &cut.AfterTokens, earlier+1, math.MaxInt32, rule),
			invalid.OutOfRange(field+"keep", &cut.Keep, 1, MaxBestOf, fmt.Sprint("from 1 to ", MaxBestOf)),
		); err != nil {
			return err
		}
		earlier, rule = cut.AfterTokens, fmt.Sprint("above the ", cut.AfterTokens, " before it")
	}
	return nil
}
