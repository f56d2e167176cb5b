// Package referee holds the arena's battles: it draws two deployed submissions,
// has them reply, and records the vote. A Referee is safe for concurrent use, and
// several may share the records.
package referee

import (
	"cmp"
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"strings"
	"sync"
	"sync/atomic"
	"time"

	"bora/internal/tools/arena"
	"bora/internal/tools/client"
	"bora/internal/tools/submission"
	"bora/internal/tools/submission/records"
)

const (
	// refreshInterval is how soon new submissions and ratings reach the draw.
	refreshInterval = 2 * time.Second
	// maxReplyBytes is far above any reply in a chat.
	maxReplyBytes = 1 << 20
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
	field *field
	// underWay has an entry for each battle that waits for its replies.
	underWay chan struct{}
	// unrated says that a vote has come since the last refresh.
	unrated atomic.Bool

	refreshing  sync.Mutex
	leaderboard arena.Leaderboard

	stop, stopped chan struct{}
}

// Start returns a Referee that follows the records until it is closed.
func Start(store *records.Store, options Options) (*Referee, error) {
	r := &Referee{
		Options: options, store: store, field: &field{logger: options.Logger},
		underWay: make(chan struct{}, options.MaxBattles), stop: make(chan struct{}), stopped: make(chan struct{}),
	}
	if err := r.refresh(); err != nil {
		return nil, err
	}
	go func() {
		defer close(r.stopped)
		for {
			select {
			case <-r.stop:
				return
			case <-time.After(refreshInterval):
				if err := r.refresh(); err != nil {
					r.Logger.Error("the ratings cannot be refreshed", "error", err)
				}
			}
		}
	}()
	return r, nil
}

// Close rates the last votes.
func (r *Referee) Close() error {
	close(r.stop)
	<-r.stopped
	defer r.field.enter(nil, nil)
	return r.refresh()
}

func (r *Referee) refresh() error {
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	return r.refreshLocked()
}

func (r *Referee) refreshLocked() error {
	r.unrated.Store(false)
	rated, err := submission.Rate(r.store)
	if err != nil {
		r.unrated.Store(true)
		return err
	}
	for _, id := range rated.Deactivated {
		r.Logger.Info("its rating is under the floor, so it is now inactive", "submission", id)
	}
	r.leaderboard = arena.Leaderboard{Anchor: rated.Rules.Anchor, BattlesToRate: submission.BattlesToRate, Submissions: []arena.Place{}}
	for _, record := range rated.Leaderboard {
		if record.Status == records.Deployed || record.Battles > 0 {
			r.leaderboard.Submissions = append(r.leaderboard.Submissions, arena.Place{
				ID: record.ID, Status: string(record.Status),
				Battles: record.Battles, WinRatio: record.WinRatio, Rating: record.Rating, Interval: record.Interval,
			})
		}
	}
	r.field.enter(rated.Leaderboard, rated.Tallies)
	return r.store.ExpireBallots(time.Now())
}

// Leaderboard has the deployed submissions, and all that have battled.
func (r *Referee) Leaderboard() (arena.Leaderboard, error) {
	r.refreshing.Lock()
	defer r.refreshing.Unlock()
	var err error
	if r.unrated.Load() {
		err = r.refreshLocked()
	}
	return r.leaderboard, err
}

// Vote counts a choice once.
func (r *Referee) Vote(battle string, choice arena.Choice) (arena.Receipt, error) {
	receipt, err := r.store.Vote(battle, choice, time.Now())
	if err == nil {
		r.unrated.Store(true)
	}
	return receipt, err
}

// Battle answers when both sides have, so that timing gives neither away.
func (r *Referee) Battle(ctx context.Context, input arena.Input) (arena.Offer, error) {
	// An outside endpoint gets a chat, in which it could no longer see the fault.
	if err := input.Conversation.CheckNames(); err != nil {
		return arena.Offer{}, fmt.Errorf("%w: %w", arena.ErrRefused, err)
	}
	select {
	case r.underWay <- struct{}{}:
		defer func() { <-r.underWay }()
	default:
		return arena.Offer{}, arena.ErrBusy
	}
	sides := r.field.draw()
	if len(sides) == 0 {
		return arena.Offer{}, fmt.Errorf("%w: none is deployed", arena.ErrNoReply)
	}
	replies, failures := make([]arena.Reply, len(sides)), make([]error, len(sides))
	var asking sync.WaitGroup
	for i, side := range sides {
		asking.Go(func() { replies[i], failures[i] = r.ask(ctx, side, input) })
	}
	asking.Wait()
	if ctx.Err() != nil {
		return arena.Offer{}, ctx.Err()
	}

	var offer arena.Offer
	var refusals, overloads, empty int
	for i, err := range failures {
		switch status(err) {
		case http.StatusOK:
			// A server that withholds a reply is healthy, but has nothing to show or to vote on.
			// A formatter's leading space would tell its submission apart.
			if shown := strings.TrimSpace(replies[i].Text); shown == "" {
				empty++
			} else {
				offer.Replies = append(offer.Replies, shown)
			}
		case http.StatusBadRequest, http.StatusRequestEntityTooLarge, http.StatusUnprocessableEntity:
			refusals++
		case http.StatusTooManyRequests:
			overloads++
		}
	}
	// What nobody accepts is held against nobody.
	if refusals == len(sides) {
		refusal, _ := errors.AsType[*client.StatusError](failures[0])
		return offer, fmt.Errorf("%w: %s", arena.ErrRefused, refusal.Body)
	}
	for i, side := range sides {
		r.field.report(side, failures[i])
	}
	switch {
	case overloads == len(sides):
		return offer, arena.ErrBusy
	case empty == len(sides):
		return offer, fmt.Errorf("%w: every reply was withheld or blank", arena.ErrNoReply)
	case len(offer.Replies) == 0:
		return offer, arena.ErrNoReply
	case len(offer.Replies) == 2:
		offer.Battle = r.openBallot([2]string{sides[0].id, sides[1].id}, input, [2]arena.Reply(replies))
	}
	if offer.Battle == nil {
		offer.Replies = offer.Replies[:1]
	}
	return offer, nil
}

// status is 0 for a failure that has none.
func status(err error) int {
	if refusal, ok := errors.AsType[*client.StatusError](err); ok {
		return refusal.Code
	} else if err != nil {
		return 0
	}
	return http.StatusOK
}

func (r *Referee) ask(ctx context.Context, side *contestant, input arena.Input) (reply arena.Reply, err error) {
	ctx, cancel := context.WithTimeout(ctx, r.Timeout)
	defer cancel()
	if input.Conversation != nil {
		reply, err = side.server.Converse(ctx, input.Conversation)
	} else {
		reply, err = side.server.Chat(ctx, input.Messages)
	}
	if len(reply.Text) > maxReplyBytes {
		err = cmp.Or(err, fmt.Errorf("its reply has %d bytes", len(reply.Text)))
	}
	return reply, err
}

// openBallot returns nil if the disk fails, which should not cost the user a reply.
func (r *Referee) openBallot(sides [2]string, input arena.Input, replies [2]arena.Reply) *string {
	var texts *records.Texts
	if r.KeepConversations {
		texts = records.NewTexts(input, replies)
	}
	id := rand.Text()
	if err := r.store.AddBallot(id, sides, texts, time.Now().Add(r.VoteWindow)); err != nil {
		r.Logger.Error("a battle cannot be recorded", "error", err)
		return nil
	}
	return &id
}
