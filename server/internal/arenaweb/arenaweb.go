// Package arenaweb is the arena's protocol, and the page on which a person votes
// and sees the leaderboard. It is safe for concurrent use.
package arenaweb

import (
	"context"
	"embed"
	"errors"
	"net/http"
	"slices"

	"google.golang.org/grpc/codes"

	"bora/internal/budget"
	"bora/internal/predict"
	"bora/internal/tools/arena"
	"bora/server/internal/decode"
	"bora/server/internal/fault"
	"bora/server/internal/gate"
	"bora/server/internal/playground"
	"bora/server/internal/web"
)

//go:embed assets
var assets embed.FS

// forwardedCopies is for the requests to two sides, in which JSON may spell a byte with six.
const forwardedCopies = 12

type protocol struct {
	gate    *gate.Gate
	service arena.Service
}

// Routes returns all that the arena's port serves.
func Routes(g *gate.Gate, service arena.Service) []web.Route {
	p, page := protocol{g, service}, web.Mount(playground.Files(assets, "/arena/"))
	return []web.Route{
		{Method: http.MethodPost, Path: "/v1/battles", Handle: p.battle},
		{Method: http.MethodPost, Path: "/v1/battles/{id}/vote", Handle: p.vote},
		{Method: http.MethodGet, Path: "/v1/leaderboard", Handle: p.leaderboard},
		{Method: http.MethodGet, Path: "/health", Access: gate.Public, Handle: p.health},
		{Method: http.MethodGet, Path: "/", Access: gate.Public, Handle: page},
		{Method: http.MethodGet, Path: "/arena/{file}", Access: gate.Public, Handle: page},
		// The playground has the files that both pages share.
		{Method: http.MethodGet, Path: "/playground/{file}", Access: gate.Public, Handle: web.Mount(playground.Handler())},
	}
}

func (p protocol) battle(x *web.Exchange) error {
	data, err := x.Text()
	if err == nil {
		err = budget.Take(x.Context(), forwardedCopies*len(data))
	}
	if err != nil {
		return err
	}
	var input arena.Input
	err = x.DecodeBytes(data, func(body *decode.Object) {
		if messages := body.Take("messages"); !messages.IsSet() {
			input.Conversation = decode.Conversation(body)
		} else if input.Messages = readMessages(messages); body.Take("chat_history").IsSet() {
			messages.Fail("cannot be given together with chat_history")
		}
	})
	if err != nil {
		return err
	}
	ctx, cancel := context.WithCancelCause(x.Context())
	defer cancel(nil)
	go func() {
		select {
		case <-p.gate.Closed():
			cancel(fault.Unavailable("the arena shut down before the battle finished"))
		case <-ctx.Done():
		}
	}()
	offer, err := p.service.Battle(ctx, input)
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return answer(x, offer, err)
}

// readMessages takes only what every kind of submission can be sent.
func readMessages(list decode.Value) (messages []arena.Message) {
	list.Each(predict.MaxMessages, func(element decode.Value) {
		element.Object(func(o *decode.Object) {
			messages = append(messages, arena.Message{
				Role:    oneOf(o.Require("role"), "system", "user", "assistant"),
				Content: decode.Or(o.Require("content").Text(), ""),
			})
		})
	})
	if len(messages) == 0 {
		list.Fail("is empty")
	}
	return messages
}

func oneOf[T ~string](value decode.Value, allowed ...T) T {
	text := decode.Or(value.Text(), "")
	if !slices.Contains(allowed, T(text)) {
		value.Fail("is %q; it must be one of %q", fault.Clip(text), allowed)
	}
	return T(text)
}

func (p protocol) vote(x *web.Exchange) error {
	var choice arena.Choice
	if err := x.Decode(func(body *decode.Object) { choice = oneOf(body.Require("choice"), arena.A, arena.B, arena.Tie) }); err != nil {
		return err
	}
	receipt, err := p.service.Vote(x.Placeholder, choice)
	// A client whose first answer was lost must learn which reply to go on from.
	if errors.Is(err, arena.ErrVotedOtherwise) {
		x.ErrorBody = func(failure *fault.Fault) any {
			return map[string]any{"error": failure.Error(), "choice": receipt.Choice, "submissions": receipt.Submissions}
		}
	}
	return answer(x, receipt, err)
}

func (p protocol) leaderboard(x *web.Exchange) error {
	leaderboard, err := p.service.Leaderboard()
	return answer(x, leaderboard, err)
}

func (p protocol) health(x *web.Exchange) error {
	return answer(x, map[string]string{"status": "ready"}, p.gate.Ready())
}

var faults = []struct {
	cause  error
	code   codes.Code
	status int
}{
	{arena.ErrUnknownBattle, codes.NotFound, http.StatusNotFound},
	{arena.ErrVotedOtherwise, codes.AlreadyExists, http.StatusConflict},
	{arena.ErrRefused, codes.InvalidArgument, http.StatusBadRequest},
	{arena.ErrBusy, codes.ResourceExhausted, http.StatusTooManyRequests},
	{arena.ErrNoReply, codes.Unavailable, http.StatusServiceUnavailable},
}

func answer(x *web.Exchange, value any, err error) error {
	if err == nil {
		return x.JSON(value)
	}
	for _, known := range faults {
		if errors.Is(err, known.cause) {
			return fault.New(known.code, known.status, "%v", err)
		}
	}
	return err
}
