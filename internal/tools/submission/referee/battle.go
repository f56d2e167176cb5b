package referee

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	mathrand "math/rand/v2"
	"net/http"
	"slices"
	"strings"
	"sync"
	"time"

	"bora/internal/tools/arena"
	"bora/internal/tools/client"
	"bora/internal/tools/submission/deployer"
	"bora/internal/tools/submission/records"
)

const (
	// maxReplyBytes is far above any reply in a chat.
	maxReplyBytes = 1 << 20
	// After maxDeclines healthy submissions have declined an input, no more are asked.
	// Otherwise one request could have every model generate.
	maxDeclines = 16
)

// outcome is how a side's call ended.
type outcome int

const (
	// ranked is a reply as the submission's settings meant it, and the only kind that makes a battle.
	ranked outcome = iota
	// withheld is blank, or vetoed by a floor or a provider's filter.
	withheld
	// refused is an input that the model, or its scorer, does not take.
	refused
	full
	scorerDown
	failed
)

// answer is what came of asking one side.
type answer struct {
	side    *contestant
	outcome outcome
	// reply may have text beside an err, if log-probability stood in for a scorer.
	reply arena.Reply
	err   error
}

func newAnswer(side *contestant, reply arena.Reply, err error) answer {
	a := answer{side, failed, reply, err}
	switch code := status(err); {
	case len(reply.Text)+len(reply.Reasoning) > maxReplyBytes:
		a.reply, a.err = arena.Reply{}, fmt.Errorf("its reply has %d bytes", len(reply.Text)+len(reply.Reasoning))
	case err == nil && a.shown() == "":
		a.outcome = withheld
	case err == nil:
		a.outcome = ranked
	case errors.Is(err, deployer.ErrScorerDown):
		a.outcome = scorerDown
	case errors.Is(err, deployer.ErrScorerRefused),
		code == http.StatusBadRequest, code == http.StatusRequestEntityTooLarge, code == http.StatusUnprocessableEntity:
		a.outcome = refused
	case code == http.StatusTooManyRequests:
		a.outcome = full
	}
	return a
}

// shown is trimmed, since a formatter's leading space would tell its submission apart.
func (a answer) shown() string { return strings.TrimSpace(a.reply.Text) }

func (a answer) hasText() bool { return a.shown() != "" }

// status is 0 where an error has none.
func status(err error) int {
	if refusal, ok := errors.AsType[*client.StatusError](err); ok {
		return refusal.Code
	}
	return 0
}

// having returns the answers with any of these outcomes.
func having(answers []answer, outcomes ...outcome) []answer {
	return slices.DeleteFunc(slices.Clone(answers), func(a answer) bool { return !slices.Contains(outcomes, a.outcome) })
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
	answers := r.gather(ctx, input)
	if ctx.Err() != nil {
		return arena.Offer{}, ctx.Err()
	}
	sides := having(answers, ranked)
	if len(sides) >= 2 {
		// A reserve would otherwise always be the second.
		mathrand.Shuffle(len(sides), func(i, j int) { sides[i], sides[j] = sides[j], sides[i] })
		if id := r.openBallot(input, sides[0], sides[1]); id != nil {
			return arena.Offer{Battle: id, Replies: []string{sides[0].shown(), sides[1].shown()}}, nil
		}
	}
	// A reply that fell back is better than none.
	for _, a := range slices.Concat(sides, answers) {
		if a.hasText() {
			return arena.Offer{Replies: []string{a.shown()}}, nil
		}
	}
	return arena.Offer{}, explain(answers)
}

// gather asks the pair that is drawn, and then reserves if need be.
func (r *Referee) gather(ctx context.Context, input arena.Input) []answer {
	answers := r.ask(ctx, r.field.draw(), input, false)
	declines := func() int { return len(having(answers, withheld, refused)) }
	if !slices.ContainsFunc(answers, answer.hasText) {
		// Each wave may last as long as the timeout, so they grow fast.
		reserves, _ := r.field.reserves(answers)
		for size := 2; len(reserves) > 0 && !slices.ContainsFunc(answers, answer.hasText) && declines() < maxDeclines && ctx.Err() == nil; size *= 4 {
			if declines() == len(answers) {
				size = min(size, maxDeclines-declines())
			}
			size = min(size, len(reserves))
			answers, reserves = append(answers, r.ask(ctx, reserves[:size], input, true)...), reserves[size:]
		}
	}
	// A submission that declines most inputs neither rests nor gains battles, so it is in most draws.
	// A reserve takes its place, or else no other submission would get battles either.
	if len(having(answers, ranked)) == 1 && declines() == len(answers)-1 && declines() > 0 {
		if reserves, fit := r.field.reserves(answers); fit > 0 {
			answers = append(answers, r.ask(ctx, reserves[:1], input, false)...)
		}
	}
	return answers
}

// ask calls the sides at once, and reports on them. With oneWillDo, the first ranked reply ends the others' calls.
func (r *Referee) ask(ctx context.Context, sides []*contestant, input arena.Input, oneWillDo bool) []answer {
	wanted, enough := context.WithCancel(ctx)
	defer enough()
	limited, cancel := context.WithTimeout(wanted, r.Timeout)
	defer cancel()
	answers := make([]answer, len(sides))
	var asking sync.WaitGroup
	for i, side := range sides {
		asking.Go(func() {
			reply, err := side.server.Answer(limited, input)
			if err != nil && wanted.Err() != nil {
				return // A call that we ended is not held against it.
			}
			answers[i] = newAnswer(side, reply, err)
			if r.field.report(answers[i]); oneWillDo && answers[i].outcome == ranked {
				enough()
			}
		})
	}
	asking.Wait()
	return slices.DeleteFunc(answers, func(a answer) bool { return a.side == nil })
}

// explain says why there is no reply, in our own words: a provider's may name the model.
func explain(answers []answer) error {
	all := func(outcomes ...outcome) bool { return len(having(answers, outcomes...)) == len(answers) }
	switch {
	case len(answers) == 0:
		return fmt.Errorf("%w: none is deployed", arena.ErrNoReply)
	case all(refused):
		return fmt.Errorf("%w: it may be too long, or have its turns in an order that they do not take", arena.ErrRefused)
	case all(refused, full):
		return arena.ErrBusy
	case all(refused, withheld):
		return fmt.Errorf("%w: every reply was withheld or blank", arena.ErrNoReply)
	}
	return arena.ErrNoReply
}

// openBallot returns nil if the disk fails, which should not cost the user a reply.
func (r *Referee) openBallot(input arena.Input, a, b answer) *string {
	var texts *records.Texts
	if r.KeepConversations {
		texts = records.NewTexts(input, [2]arena.Reply{a.reply, b.reply})
	}
	id := rand.Text()
	if err := r.store.AddBallot(id, [2]string{a.side.id, b.side.id}, texts, time.Now().Add(r.VoteWindow)); err != nil {
		r.Logger.Error("a battle cannot be recorded", "error", err)
		return nil
	}
	return &id
}
