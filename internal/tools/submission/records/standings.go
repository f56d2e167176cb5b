package records

import (
	"encoding/json"
	"time"
)

// Standing is how a submission has fared in battles.
type Standing struct {
	Battles int `json:"num_battles"`
	Wins    int `json:"num_wins"`
	Ties    int `json:"num_ties"`
	// WinRatio counts a tie as half a win.
	WinRatio *float64 `json:"win_ratio"`
	Rating   *float64 `json:"celo_rating"`
	// Interval holds the rating with 95% confidence, given the anchor's.
	Interval *[2]float64 `json:"celo_rating_interval"`
}

// NewStanding has no rating yet.
func NewStanding(wins, ties, battles int) Standing {
	standing := Standing{Battles: battles, Wins: wins, Ties: ties}
	if battles > 0 {
		standing.WinRatio = new((float64(wins) + float64(ties)/2) / float64(battles))
	}
	return standing
}

// Standings are those of all submissions, encoded ahead of the transaction that stores them.
type Standings struct {
	encoded string
	tallies int64
}

// NewStandings takes them by id, with the revision of the tallies that they count.
func NewStandings(byID map[string]Standing, tallies int64) (Standings, error) {
	encoded, err := json.Marshal(byID)
	return Standings{string(encoded), tallies}, err
}

// SetStandings stores them as rated under the present rules.
func (tx *Tx) SetStandings(standings Standings) error {
	_, err := tx.sql.Exec("INSERT INTO standings SELECT key, value FROM json_each(?) WHERE true ON CONFLICT DO UPDATE SET standing = excluded.standing", standings.encoded)
	if err == nil {
		_, err = tx.sql.Exec("UPDATE revisions SET rated = ?", standings.tallies)
	}
	return err
}

// Rules are the user's choices for rating, and the scale that they have led to.
type Rules struct {
	// Anchor, once chosen, is the submission whose rating is AnchorRating.
	Anchor       string
	AnchorRating float64
	// Floor, unless nil, is the rating below which a submission is deactivated.
	Floor *float64
	// Pinned is the submission whose rating is in fact fixed, at PinnedRating. It is
	// empty until there are ratings, and differs from a new Anchor until that is measured.
	Pinned       string
	PinnedRating float64
}

// StandIn is the submission that holds the scale until the anchor can, or empty.
func (r Rules) StandIn() string {
	if r.Pinned == r.Anchor {
		return ""
	}
	return r.Pinned
}

// Rules returns the rules in force.
func (tx *Tx) Rules() (rules Rules, err error) {
	row := tx.sql.QueryRow("SELECT coalesce(anchor, ''), anchor_rating, floor, pinned, pinned_rating FROM rating_rules")
	err = row.Scan(&rules.Anchor, &rules.AnchorRating, &rules.Floor, &rules.Pinned, &rules.PinnedRating)
	return rules, err
}

// Rules returns the rules in force.
func (s *Store) Rules() (Rules, error) { return read(s, (*Tx).Rules) }

// SetRules replaces them.
func (tx *Tx) SetRules(rules Rules) error {
	_, err := tx.sql.Exec(`UPDATE rating_rules SET (anchor, anchor_rating, floor, pinned, pinned_rating) = (nullif(?1, ''), ?2, ?3, ?4, ?5)
		WHERE (anchor, anchor_rating, floor, pinned, pinned_rating) IS NOT (nullif(?1, ''), ?2, ?3, ?4, ?5)`,
		rules.Anchor, rules.AnchorRating, rules.Floor, rules.Pinned, rules.PinnedRating)
	return err
}

// Revisions tell, for the price of one small read, what any process has changed.
type Revisions struct {
	// Tallies grows with each battle, and Records with each change to a submission or the rules.
	Tallies, Records int64
	// Rated is the revision of the tallies that the stored standings count, or -1 if the rules have changed since.
	Rated int64
	// Expiry is when the first open ballot expires, in Unix time, or 0.
	Expiry int64
}

// HasExpired reports whether ExpireBallots has anything to delete.
func (r Revisions) HasExpired(now time.Time) bool { return r.Expiry != 0 && r.Expiry <= now.Unix() }

// Revisions returns the present ones.
func (tx *Tx) Revisions() (r Revisions, err error) {
	err = tx.sql.QueryRow(`SELECT coalesce((SELECT max(revision) FROM tallies), 0), records, rated,
		coalesce((SELECT min(expires) FROM ballots WHERE expires IS NOT NULL), 0) FROM revisions`).Scan(&r.Tallies, &r.Records, &r.Rated, &r.Expiry)
	return r, err
}

// Revisions returns the present ones.
func (s *Store) Revisions() (Revisions, error) { return read(s, (*Tx).Revisions) }
