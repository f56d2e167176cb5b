package engine

import (
	"math"
	"slices"
	"time"
)

const (
	// MinPromptRows is the least that a step should leave for prompts.
	MinPromptRows = 64
	// A prompt is spread over as many steps as its reply takes, up to this many. Replies
	// with higher limits mostly end well before them.
	longestSpread = 64
	// Rows are put off to a later step unless this one could take them at less than
	// this share of the best cost of a row.
	bargain = 0.95
	// A step grows by at most so many rows for one bargain. A far larger step may have cheaper
	// rows, but it uses up the prompts, and leaves the steps after it too small.
	levelReach = 128
)

// Levels returns the sizes of step, up to maxRows, beyond which further rows are no
// cheaper than they would be later. A smaller step waits on memory, or pads a tile,
// and so has room to spare. productTime may give 0, and there are then no levels.
func Levels(maxRows int, productTime func(rows int) time.Duration) []int {
	times, rowCost := make([]float64, maxRows+1), math.Inf(1)
	for rows := 1; rows <= maxRows; rows++ {
		times[rows] = productTime(rows).Seconds()
		rowCost = min(rowCost, times[rows]/float64(rows))
	}
	if rowCost <= 0 {
		return nil
	}
	excess := func(rows int) float64 { return times[rows] - bargain*rowCost*float64(rows) }
	var levels []int
	for rows := 1; rows <= maxRows; rows++ {
		larger := rows + 1
		for larger <= min(rows+levelReach, maxRows) && excess(rows) <= excess(larger) {
			larger++
		}
		if larger > min(rows+levelReach, maxRows) {
			levels = append(levels, rows)
		}
	}
	return levels
}

// level returns the most rows for the next step. If each request were followed by
// one like it, steps of this size would just keep up, and so would all be alike.
func (s *scheduler) level(decoding int) int {
	if decoding == 0 || len(s.limits.Levels) == 0 {
		return s.limits.Rows
	}
	promptRows := 0
	for _, jobs := range [][]*job{s.running, s.waiting} {
		for _, j := range jobs {
			promptRows += (len(j.prompt) - j.cachedTokens) / min(j.replySteps, longestSpread)
		}
	}
	index, _ := slices.BinarySearch(s.limits.Levels, decoding+max(promptRows, MinPromptRows))
	return s.limits.Levels[min(index, len(s.limits.Levels)-1)]
}
