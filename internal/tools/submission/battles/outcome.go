package battles

import (
	"errors"
	"fmt"
	"math"
	"regexp"
	"slices"
	"strconv"
	"strings"
)

// role is what a column, or a JSON key, holds.
type role int

const (
	idColumn role = iota
	winnerColumn
	loserColumn
	// tieColumn is true for a tie.
	tieColumn
	// bothColumn is true for a kind of tie that a tieColumn may leave out.
	bothColumn
	// resultColumn says win or tie, in a word or as the winner's share.
	resultColumn
	// The points of the two sides are equal in a tie.
	winnerPointsColumn
	loserPointsColumn
	// countColumn would make one row several battles.
	countColumn
	// unclearColumn speaks of ties, but may mean the opposite, or something else.
	unclearColumn
	otherColumn
)

var (
	wordStart = regexp.MustCompile(`([a-z])([A-Z])`)
	notAWord  = regexp.MustCompile(`[^\pL\pN]+`)

	tieWords = `(ties?|tied|draws?|drawn)`
	// roles match a name's words, in lower case and with spaces between them. The first match counts.
	roles = []struct {
		name *regexp.Regexp
		role role
	}{
		{regexp.MustCompile(`^((is|was|winner|battle|game|match|vote|result) ?)?(a )?(` + tieWords + `|equal)( flag)?$`), tieColumn},
		{regexp.MustCompile(`^((is|tie) )?both ?(bad|good)$`), bothColumn},
		{regexp.MustCompile(`^((battle|game|match|user|final) )?(result|outcome|verdict|decision|vote|choice|preference)( type)?$|^(score|points)$`), resultColumn},
		{regexp.MustCompile(`^winner (score|points|votes)$`), winnerPointsColumn},
		{regexp.MustCompile(`^loser (score|points|votes)$`), loserPointsColumn},
		{regexp.MustCompile(`^(count|weight|wins|(num )?(battles|votes))$`), countColumn},
		{regexp.MustCompile(`\b` + tieWords + `\b`), unclearColumn},
	}
)

var requiredColumns = []string{idColumn: "id", winnerColumn: "winner", loserColumn: "loser"}

// column is a name as its file spells it.
type column struct {
	name string
	role role
}

// requiredRole is -1 for any other name.
func requiredRole(name string) role {
	name = strings.Trim(name, " \t\"\u00a0\ufeff")
	return role(slices.IndexFunc(requiredColumns, func(required string) bool { return strings.EqualFold(name, required) }))
}

func newColumn(name string) column {
	if role := requiredRole(name); role >= 0 {
		return column{requiredColumns[role], role}
	}
	words := strings.TrimSpace(strings.ToLower(notAWord.ReplaceAllString(wordStart.ReplaceAllString(name, "$1 $2"), " ")))
	for _, known := range roles {
		if known.name.MatchString(words) {
			return column{strings.TrimSpace(name), known.role}
		}
	}
	return column{strings.TrimSpace(name), otherColumn}
}

var (
	truths    = map[string]bool{"true": true, "yes": true, "1": true, "false": false, "no": false, "0": false}
	tieValues = []string{"tie", "tied", "draw", "drawn", "tie (bothbad)", "both_bad", "bothbad"}
	// The letters say on which side the winner stood.
	winValues = []string{"win", "won", "winner", "decisive", "a", "b", "model_a", "model_b", "left", "right"}
)

// cell is one value of a row, as text.
type cell struct {
	column
	value string
}

// newBattle reads a row. Whatever in it speaks of the outcome is used, or is an error.
func newBattle(row []cell, line int) (Battle, error) {
	battle := Battle{Line: line}
	for _, c := range row {
		if c.role <= loserColumn {
			*battle.required()[c.role] = c.value
		}
	}
	err := battle.tidy()
	if err == nil {
		err = battle.readOutcome(row)
	}
	if err != nil {
		err = fmt.Errorf("line %d: %w", line, err)
	}
	return battle, err
}

func (b *Battle) readOutcome(row []cell) error {
	// tied is a cell that reports a tie, won a cell that reports a win, and unread a cell that may mean a
	// tie.
	var tied, won, unread *cell
	both := false
	points := map[role]float64{}
	for i := range row {
		c := &row[i]
		if c.role <= loserColumn {
			continue
		}
		value := wholeNumber(strings.ToLower(strings.TrimSpace(c.value)))
		truth, isTruth := truths[value]
		switch isTie := slices.Contains(tieValues, value); {
		case value == "":
		case c.role == tieColumn && (truth || isTie), c.role == resultColumn && (isTie || asNumber(value) == 0.5):
			tied = c
		case c.role == tieColumn && isTruth:
			won = c
		case c.role == bothColumn && isTruth:
			both = both || truth
		case c.role == tieColumn, c.role == bothColumn:
			return fmt.Errorf("%s is %.40q; it must be true or false", c.name, c.value)
		case c.role == resultColumn && (slices.Contains(winValues, value) || asNumber(value) == 1 || strings.EqualFold(value, b.Winner)):
			won = c
		case c.role == resultColumn:
			return fmt.Errorf("%s is %.40q; it must be win or tie, or rename the column if it is not the outcome", c.name, c.value)
		case c.role == winnerPointsColumn, c.role == loserPointsColumn:
			points[c.role] = asNumber(value)
		case c.role == countColumn && asNumber(value) != 1:
			return fmt.Errorf("%s is %.40q, but a row is one battle: give each its own row and id, or rename the column", c.name, c.value)
		case c.role == unclearColumn, isTie:
			unread = c
		}
	}
	b.Tie = tied != nil || both
	switch {
	case tied != nil && won != nil:
		return fmt.Errorf("%s says that it is a tie, and %s that it is not", tied.name, won.name)
	case b.Tie || won != nil:
	case unread != nil:
		return fmt.Errorf("the column %q is %.40q, which may mean a tie: add a column tie that is true or false, or remove this one", unread.name, unread.value)
	case len(points) == 2 && points[winnerPointsColumn] <= points[loserPointsColumn]:
		return errors.New("the winner has no more points than the loser: add a column tie that is true or false")
	}
	return nil
}

// asNumber takes a decimal comma too. It is NaN, and so equal to nothing, for other text.
func asNumber(value string) float64 {
	number, err := strconv.ParseFloat(strings.Replace(value, ",", ".", 1), 64)
	if err != nil {
		return math.NaN()
	}
	return number
}
