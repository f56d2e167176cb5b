package referee

import (
	"cmp"
	"log/slog"
	"math/rand/v2"
	"net/http"
	"reflect"
	"slices"
	"sync"
	"time"

	"github.com/cenkalti/backoff/v5"

	"bora/internal/tools/submission"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/ratings"
	"bora/internal/tools/submission/records"
	"bora/internal/tools/submission/spec"
)

// contestant is a deployed submission.
type contestant struct {
	id    string
	place records.Deployment
	// server is nil if it cannot be called from here.
	server *deployer.Server

	// The field guards the rest. health is as of its last call.
	health submission.Health
	// replied says that its last call gave a reply for a battle.
	replied bool
	// A failing contestant gains no battles, so its rating stays the least certain and it would be drawn
	// for ever. It rests instead, for longer each time.
	rests     backoff.ExponentialBackOff
	restUntil time.Time
}

func (c *contestant) ailing() bool {
	return c.health == submission.Down || c.health == submission.ScorerDown
}

// field is the contestants, and the odds with which they are drawn.
type field struct {
	logger *slog.Logger
	fitter ratings.Fitter

	mu          sync.Mutex
	contestants map[string]*contestant
	// callable is in the order of odds.
	callable []*contestant
	odds     *odds
}

// enter makes the deployed submissions the contestants. Calls must not overlap.
func (f *field) enter(all []*records.Record, results ratings.Results) {
	entered, former := map[string]*contestant{}, f.contestants
	var callable []*contestant
	var ids []string
	for _, record := range all {
		if record.Status != records.Deployed {
			continue
		}
		c := former[record.ID]
		if c == nil || !reflect.DeepEqual(c.place, record.Deployment) {
			c = f.newContestant(record)
		}
		if entered[c.id] = c; c.server != nil {
			callable, ids = append(callable, c), append(ids, c.id)
		}
	}
	odds := newOdds(f.fitter.Worths(results, ids))
	f.mu.Lock()
	f.contestants, f.callable, f.odds = entered, callable, odds
	f.mu.Unlock()
	for id, c := range former {
		if entered[id] != c && c.server != nil {
			c.server.Close()
		}
	}
}

func (f *field) newContestant(record *records.Record) *contestant {
	c := &contestant{
		id: record.ID, place: record.Deployment, health: submission.Unknown,
		rests: backoff.ExponentialBackOff{InitialInterval: time.Second, Multiplier: 2, MaxInterval: time.Minute},
	}
	if server, err := deployer.Connect(c.id, c.place); err != nil {
		f.logger.Warn("a submission is left out", "submission", c.id, "error", err)
	} else {
		c.server = server
		f.logger.Info("a submission enters", "submission", c.id)
	}
	return c
}

// draw returns two contestants in random order, or fewer if the others are resting.
func (f *field) draw() (drawn []*contestant) {
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	for i, c := range f.callable {
		awake := !now.Before(c.restUntil)
		if f.odds.set(i, awake); awake && len(drawn) < 2 {
			drawn = append(drawn, c)
		}
	}
	if len(drawn) == 2 {
		first, second := f.odds.draw()
		drawn[0], drawn[1] = f.callable[first], f.callable[second]
	}
	return drawn
}

// reserves returns the contestants that have not been asked, the likeliest to reply first. fit counts
// those, at the start of the list, that have shown no fault.
func (f *field) reserves(asked []answer) (reserves []*contestant, fit int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	var replied, untried, faulty []*contestant
	now := time.Now()
	for _, i := range rand.Perm(len(f.callable)) {
		switch c := f.callable[i]; {
		case slices.ContainsFunc(asked, func(a answer) bool { return a.side.id == c.id }):
		case c.ailing() || now.Before(c.restUntil):
			faulty = append(faulty, c)
		case c.replied:
			replied = append(replied, c)
		default:
			untried = append(untried, c)
		}
	}
	slices.SortStableFunc(faulty, func(a, b *contestant) int { return a.restUntil.Compare(b.restUntil) })
	return slices.Concat(replied, untried, faulty), len(replied) + len(untried)
}

// report notes how a contestant's call ended.
func (f *field) report(a answer) {
	f.mu.Lock()
	defer f.mu.Unlock()
	c, now := a.side, time.Now()
	// What a server says of a request may quote the conversation.
	reason := http.StatusText(status(a.err))
	switch c.replied = a.outcome == ranked; a.outcome {
	case refused:
		// One user's input says nothing of how it will serve the next.
		f.logger.Info("a submission refused a conversation", "submission", c.id, "status", status(a.err))
		return
	case ranked, withheld:
		c.health, c.restUntil = submission.Up, time.Time{}
		c.rests.Reset()
		return
	case full:
		c.health = submission.Up
	case scorerDown:
		c.health, reason = submission.ScorerDown, deployer.ErrScorerDown.Error()
	case failed:
		c.health, reason = submission.Down, cmp.Or(reason, a.err.Error())
	}
	// Calls that were under way together count as one failure.
	if !now.Before(c.restUntil) {
		rest := c.rests.NextBackOff()
		c.restUntil = now.Add(rest)
		f.logger.Warn("a submission gave no reply", "submission", c.id, "reason", reason, "rests", rest)
	}
}

// health returns each contestant's health, and those of our own servers that failed and have finished
// their rest.
func (f *field) health() (byID map[string]submission.Health, rested []*contestant) {
	f.mu.Lock()
	defer f.mu.Unlock()
	byID, now := make(map[string]submission.Health, len(f.contestants)), time.Now()
	for id, c := range f.contestants {
		if byID[id] = c.health; c.ailing() && c.place.Kind != spec.Outside && !now.Before(c.restUntil) {
			rested = append(rested, c)
		}
	}
	return byID, rested
}
