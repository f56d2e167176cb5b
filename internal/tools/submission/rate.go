package submission

import (
	"math"
	"reflect"
	"slices"
	"sync"

	"bora/internal/tools/submission/ratings"
	"bora/internal/tools/submission/records"
)

const (
	// BattlesToRate is the fewest battles for which a rating is shown.
	BattlesToRate = 1000
	// battlesToDeactivate is the fewest on which a rating is acted upon.
	battlesToDeactivate = 5000
	// An anchor with fewer than BattlesToRate fixes the scale only if its margin is within marginToAnchor
	// points, because its uncertainty enters every other rating's interval.
	marginToAnchor = 50
)

// Rater follows the records and rates the submissions. It reads only what has changed,
// and fits outside any transaction, so that votes do not wait for it.
type Rater struct {
	store *records.Store

	following sync.Mutex
	state     State
	table     ratings.Table

	// Fitter may be set up before the first Rate.
	Fitter ratings.Fitter
}

// State is the records at one moment. Nothing in it may be changed.
type State struct {
	records.Revisions
	Rules records.Rules
	// All is oldest first. Its standings may be out of date.
	All    []*records.Record
	Scores map[string]ratings.Score
}

// Rated is the outcome of rating every submission anew.
type Rated struct {
	// State has what was rated, with the rules that this led to.
	State
	Results ratings.Results
	// Standings has those of the submissions that have battled.
	Standings map[string]records.Standing
	// Deactivated are the submissions that fell under the floor.
	Deactivated []string
	// Unlinked have enough battles for a rating, but none that lead to the anchor.
	Unlinked []string
}

// NewRater has read nothing yet.
func NewRater(store *records.Store) *Rater {
	return &Rater{store: store, state: State{Revisions: records.Revisions{Records: -1}}}
}

// Follow returns the present state. It takes no write lock, and any goroutine may call it.
func (r *Rater) Follow() (State, error) {
	r.following.Lock()
	defer r.following.Unlock()
	return r.follow()
}

func (r *Rater) follow() (next State, err error) {
	next = r.state
	if next.Revisions, err = r.store.Revisions(); err != nil {
		return next, err
	}
	if next.Tallies != r.state.Tallies {
		if next.Tallies, err = r.store.TalliesSince(r.state.Tallies, r.table.Set); err != nil {
			return next, err
		}
		next.Scores = r.table.Scores()
	}
	if next.Records != r.state.Records {
		if next.Rules, err = r.store.Rules(); err != nil {
			return next, err
		}
		if next.All, err = r.store.All(); err != nil {
			return next, err
		}
	}
	r.state = next
	return next, nil
}

// Rate brings the stored ratings up to date, and applies the floor. It writes only if
// that changes something. Calls must not overlap.
func (r *Rater) Rate() (rated Rated, err error) {
	r.following.Lock()
	rated.State, err = r.follow()
	rated.Results = r.table.Results()
	r.following.Unlock()
	if err != nil {
		return rated, err
	}
	given := rated.Rules
	fit := r.fit(&rated)
	rated.Standings = make(map[string]records.Standing, len(rated.Scores))
	for id, score := range rated.Scores {
		standing := records.NewStanding(score.Wins, score.Ties, score.Battles)
		if rating, linked := fit[id]; linked && score.Battles >= BattlesToRate {
			elo := rated.Rules.PinnedRating + rating.Elo
			standing.Rating = new(hundredths(elo))
			standing.Interval = &[2]float64{hundredths(elo - rating.Margin), hundredths(elo + rating.Margin)}
		} else if score.Battles >= BattlesToRate {
			rated.Unlinked = append(rated.Unlinked, id)
		}
		rated.Standings[id] = standing
	}
	slices.Sort(rated.Unlinked)
	err = r.save(&rated, given)
	return rated, err
}

// fit settles the scale in rated.Rules, and returns the ratings relative to the pinned submission.
func (r *Rater) fit(rated *Rated) map[string]ratings.Rating {
	rules, busiest := &rated.Rules, ""
	for _, record := range rated.All {
		if rated.Scores[record.ID].Battles > rated.Scores[busiest].Battles {
			busiest = record.ID
		}
	}
	if rules.Anchor == "" {
		// It is stored like a chosen one, so that the scale holds still from now on.
		rules.Anchor = busiest
	}
	if rated.Scores[busiest].Battles < BattlesToRate {
		return nil
	}
	if rules.Pinned == "" {
		rules.Pinned, rules.PinnedRating = busiest, rules.AnchorRating
	}
	if rules.Pinned != rules.Anchor && rated.Scores[rules.Anchor].Battles < BattlesToRate {
		fit := r.Fitter.Fit(rated.Results, rules.Pinned)
		if anchor, linked := fit[rules.Anchor]; !linked || anchor.Margin > marginToAnchor {
			return fit
		}
	}
	rules.Pinned, rules.PinnedRating = rules.Anchor, rules.AnchorRating
	return r.Fitter.Fit(rated.Results, rules.Anchor)
}

// save stores what was rated under the given rules.
func (r *Rater) save(rated *Rated, given records.Rules) error {
	anchorBattles := rated.Scores[rated.Rules.Anchor].Battles
	var falling []string
	for _, record := range rated.All {
		trial := *record
		if trial.Standing = rated.Standings[record.ID]; applyFloor(&trial, rated.Rules.Floor, anchorBattles) {
			falling = append(falling, record.ID)
		}
	}
	if rated.Rated == rated.Tallies && falling == nil {
		return nil
	}
	standings, err := records.NewStandings(rated.Standings, rated.Tallies)
	if err != nil {
		return err
	}
	return r.store.Write(func(tx *records.Tx) error {
		// Whoever has changed the rules rates after that.
		if rules, err := tx.Rules(); err != nil || !reflect.DeepEqual(rules, given) && !reflect.DeepEqual(rules, rated.Rules) {
			return err
		}
		if now, err := tx.Revisions(); err != nil || now.Rated > rated.Tallies {
			return err
		}
		if err := tx.SetRules(rated.Rules); err != nil {
			return err
		}
		if err := tx.SetStandings(standings); err != nil {
			return err
		}
		for _, id := range falling {
			// It may have been protected or torn down during the fit.
			record, err := tx.Get(id)
			if err == nil && applyFloor(record, rated.Rules.Floor, anchorBattles) {
				rated.Deactivated, err = append(rated.Deactivated, id), tx.Put(record)
			}
			if err != nil {
				return err
			}
		}
		return nil
	})
}

func hundredths(value float64) float64 { return math.Round(value*100) / 100 }

// applyFloor deactivates a submission if its rating calls for it, and says whether
// it did. The floor is on the anchor's scale, so it waits until a new anchor is well measured.
func applyFloor(record *records.Record, floor *float64, anchorBattles int) bool {
	falls := record.Status == records.Deployed && !record.Protected && record.Battles >= battlesToDeactivate &&
		anchorBattles >= BattlesToRate && floor != nil && record.Rating != nil && *record.Rating < *floor
	if falls {
		record.Status = records.Inactive
	}
	return falls
}
