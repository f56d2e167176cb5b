// Package referee holds the arena's battles: it draws two deployed submissions,
// has them reply, and records the vote. A Referee is safe for concurrent use, and
// several may share the records.
package referee

import (
	"context"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/tools/arena"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/ratings"
	"bora/internal/tools/submission/records"
)

const (
	// pollInterval is how often one row is read to see whether any process has changed the records.
	pollInterval = 500 * time.Millisecond
	// If only battles have changed, the next fit waits for fitPauseFactor times the duration of the last,
	// and for at least minFitPause.
	minFitPause, fitPauseFactor = time.Second, 4
	// Up to smallField submissions are fitted in milliseconds, so the leaderboard waits for that.
	smallField = 100
	// maxCheckups may be under way at once.
	maxCheckups = 8
)

// Options are a Referee's settings, none of which has a default.
type Options struct {
	// Timeout is how long a side may take, and VoteWindow how long a user may.
	Timeout, VoteWindow time.Duration
	// MaxBattles may be under way at once.
	MaxBattles        int
	KeepConversations bool
	Logger            *slog.Logger
}

// Referee is an arena.Service.
type Referee struct {
	Options
	store *records.Store
	rater *submission.Rater
	field *field
	// underWay has an entry for each battle that waits for its replies.
	underWay chan struct{}

	fitting sync.Mutex
	fit     atomic.Pointer[fit]
	// voting counts the votes under way. resumed is when the fit last gave way to one.
	voting  atomic.Int32
	resumed time.Time

	// checking has the contestants whose checkup is under way.
	checking     map[*contestant]bool
	checkingLock sync.Mutex

	// open ends with Close, which waits for the background.
	open       context.Context //nolint:containedctx // It is the lifetime of the background's work.
	stop       context.CancelFunc
	background sync.WaitGroup
}

// fit is the latest ratings.
type fit struct {
	records.Revisions
	rules     records.Rules
	standings map[string]records.Standing
	// next is when new battles may lead to another.
	next time.Time
}

func (f *fit) covers(state submission.State) bool {
	return f != nil && f.Tallies >= state.Tallies && f.Records >= state.Records
}

// Start returns a Referee that follows the records until it is closed.
func Start(store *records.Store, options Options) (*Referee, error) {
	r := &Referee{
		Options: options, store: store, rater: submission.NewRater(store), field: &field{logger: options.Logger},
		underWay: make(chan struct{}, options.MaxBattles), checking: map[*contestant]bool{},
	}
	r.rater.Fitter.Yield, r.field.fitter.Yield = r.giveWay, r.giveWay
	if err := r.poll(time.Now()); err != nil {
		return nil, err
	}
	r.open, r.stop = context.WithCancel(context.Background())
	r.background.Go(func() {
		for {
			select {
			case <-r.open.Done():
				return
			case now := <-time.After(pollInterval):
				if err := r.poll(now); err != nil {
					r.Logger.Error("the ratings cannot be refreshed", "error", err)
				}
			}
		}
	})
	return r, nil
}

// Close rates the last votes.
func (r *Referee) Close() error {
	r.checkingLock.Lock()
	r.stop()
	r.checkingLock.Unlock()
	r.background.Wait()
	state, err := r.rater.Follow()
	if err == nil {
		err = r.refit(state)
	}
	r.fitting.Lock()
	defer r.fitting.Unlock()
	r.field.enter(nil, ratings.Results{})
	return err
}

// poll does whatever has become due, which in an idle arena is nothing.
func (r *Referee) poll(now time.Time) error {
	state, err := r.rater.Follow()
	if err == nil && state.HasExpired(now) {
		err = r.store.ExpireBallots(now)
	}
	if last := r.fit.Load(); err == nil && (last == nil || last.Records < state.Records || !now.Before(last.next)) {
		err = r.refit(state)
	}
	return err
}

// refit brings the ratings and the draw up to this state, or a later one.
func (r *Referee) refit(state submission.State) error {
	r.fitting.Lock()
	defer r.fitting.Unlock()
	if r.fit.Load().covers(state) {
		return nil
	}
	start := time.Now()
	rated, err := r.rater.Rate()
	if err != nil {
		return err
	}
	for _, id := range rated.Deactivated {
		r.Logger.Info("its rating is under the floor, so it is now inactive", "submission", id)
	}
	// The floor may just have changed some records.
	if state, err = r.rater.Follow(); err != nil {
		return err
	}
	r.field.enter(state.All, rated.Results)
	r.fit.Store(&fit{rated.Revisions, rated.Rules, rated.Standings, time.Now().Add(max(minFitPause, fitPauseFactor*time.Since(start)))})
	return nil
}

// giveWay keeps a fit off the CPU while a vote is under way. A commit waits for the disk several
// times, and on a busy machine would each time also wait for the fit's time slice to end.
// The fit still gets a quarter of the time if votes never stop.
func (r *Referee) giveWay() {
	const turn = time.Millisecond
	if r.voting.Load() == 0 || time.Since(r.resumed) < turn {
		return
	}
	for i := 0; i < 3 && r.voting.Load() > 0; i++ {
		time.Sleep(turn)
	}
	r.resumed = time.Now()
}

// Leaderboard has the deployed submissions, and all that have battled.
func (r *Referee) Leaderboard() (arena.Leaderboard, error) {
	state, err := r.rater.Follow()
	if err == nil && len(state.All) <= smallField {
		if err = r.refit(state); err == nil {
			state, err = r.rater.Follow()
		}
	}
	if err != nil {
		return arena.Leaderboard{}, err
	}
	fit := r.fit.Load()
	health, rested := r.field.health()
	r.checkUp(rested)

	board := arena.Leaderboard{Anchor: fit.rules.Anchor, StandIn: fit.rules.StandIn(), BattlesToRate: submission.BattlesToRate, Submissions: []arena.Place{}}
	for _, record := range state.All {
		if score, rated := state.Scores[record.ID], fit.standings[record.ID]; record.Status == records.Deployed || score.Battles > 0 {
			board.Submissions = append(board.Submissions, arena.Place{
				ID: record.ID, Status: string(record.Status), Health: string(health[record.ID]), Battles: score.Battles,
				WinRatio: records.NewStanding(score.Wins, score.Ties, score.Battles).WinRatio, Rating: rated.Rating, Interval: rated.Interval,
			})
		}
	}
	submission.SortByRating(board.Submissions, func(place arena.Place) (rating, winRatio *float64) { return place.Rating, place.WinRatio })
	return board, nil
}

// checkUp asks failed contestants to rank one token, in the background, so that the leaderboard shows
// a recovery even while nobody chats.
func (r *Referee) checkUp(rested []*contestant) {
	r.checkingLock.Lock()
	defer r.checkingLock.Unlock()
	for _, c := range rested {
		if r.checking[c] || len(r.checking) == maxCheckups || r.open.Err() != nil {
			continue
		}
		r.checking[c] = true
		r.background.Go(func() {
			ctx, cancel := context.WithTimeout(r.open, r.Timeout)
			defer cancel()
			if _, err := c.server.RankedBy(ctx); r.open.Err() == nil {
				r.field.report(newAnswer(c, arena.Reply{}, err))
			}
			r.checkingLock.Lock()
			defer r.checkingLock.Unlock()
			delete(r.checking, c)
		})
	}
}

// Vote counts a choice once.
func (r *Referee) Vote(battle string, choice arena.Choice) (arena.Receipt, error) {
	r.voting.Add(1)
	defer r.voting.Add(-1)
	return r.store.Vote(battle, choice, time.Now())
}
