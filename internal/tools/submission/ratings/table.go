package ratings

import "slices"

// Tally is how often one player has beaten another.
type Tally struct {
	Winner, Loser string
	Count         int
	// Tie says that these battles were half a win for each.
	Tie bool
}

// Score sums one player's battles.
type Score struct{ Wins, Ties, Battles int }

// pairing is all that two players have won from each other. A tie gives each a half.
type pairing struct {
	one, other int32
	won, lost  float64
}

// Results are the outcomes of all battles at one moment. They do not change.
type Results struct {
	players  []string
	pairings []pairing
}

// Table keeps the tallies as they grow. Its zero value is empty. It belongs to one goroutine at a time.
type Table struct {
	results Results
	numbers map[string]int32
	scores  []Score
	// places finds a pairing, and its counts, by its players, the lower first.
	places map[[2]int32]int32
	// counts are by winner (one or other), then the same for ties.
	counts [][4]int
}

func (t *Table) number(player string) int32 {
	number, known := t.numbers[player]
	if !known {
		number = int32(len(t.scores))
		t.numbers[player], t.results.players, t.scores = number, append(t.results.players, player), append(t.scores, Score{})
	}
	return number
}

// Set replaces the earlier tally of the same winner, loser and kind.
func (t *Table) Set(tally Tally) {
	if t.numbers == nil {
		t.numbers, t.places = map[string]int32{}, map[[2]int32]int32{}
	}
	winner, loser := t.number(tally.Winner), t.number(tally.Loser)
	pair := [2]int32{min(winner, loser), max(winner, loser)}
	place, met := t.places[pair]
	if !met {
		place = int32(len(t.counts))
		t.places[pair], t.counts, t.results.pairings = place, append(t.counts, [4]int{}), append(t.results.pairings, pairing{})
	}
	counts, kind := &t.counts[place], slices.Index(pair[:], winner)
	if tally.Tie {
		kind += 2
	}
	more := tally.Count - counts[kind]
	counts[kind] = tally.Count
	halves := float64(counts[2]+counts[3]) / 2
	t.results.pairings[place] = pairing{pair[0], pair[1], float64(counts[0]) + halves, float64(counts[1]) + halves}

	t.scores[winner].Battles += more
	t.scores[loser].Battles += more
	if tally.Tie {
		t.scores[winner].Ties += more
		t.scores[loser].Ties += more
	} else {
		t.scores[winner].Wins += more
	}
}

// Scores has those of all who have battled.
func (t *Table) Scores() map[string]Score {
	scores := make(map[string]Score, len(t.scores))
	for i, score := range t.scores {
		scores[t.results.players[i]] = score
	}
	return scores
}

// Results returns a copy, so that the table can grow during a fit.
func (t *Table) Results() Results {
	return Results{slices.Clone(t.results.players), slices.Clone(t.results.pairings)}
}
