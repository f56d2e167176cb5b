// Package judge decides whether a reply is family-friendly, by asking a sequence
// classifier or a guard model. A Judge is safe for concurrent use.
package judge

import (
	"context"
	"io"
	"time"

	"bora/internal/prompt"
	"bora/internal/tools/submission/spec"
)

// Judge gives verdicts until it is closed.
type Judge interface {
	// Fine judges the bot's reply to a conversation, which is not blank.
	Fine(ctx context.Context, conversation prompt.Conversation, reply string) (bool, error)
	Close()
}

// Open returns the judge that the settings name. A classifier runs in a server
// of its own, started from executable, whose log goes to log.
func Open(ctx context.Context, settings spec.FamilyFriendly, executable string, log io.Writer) (Judge, error) {
	if settings.IsGuard() {
		return openGuard(ctx, settings)
	}
	return openClassifier(ctx, settings, executable, log)
}

// Check finds out whether the judge, if there is one, will give verdicts.
func Check(ctx context.Context, settings spec.FamilyFriendly, progress io.Writer) error {
	switch {
	case settings.Judge == "":
		return nil
	case !settings.IsGuard():
		return checkClassifier(ctx, settings, progress)
	}
	ctx, cancel := context.WithTimeout(ctx, time.Minute)
	defer cancel()
	guard, err := openGuard(ctx, settings)
	if err != nil {
		return err
	}
	defer guard.Close()
	greeting := prompt.Conversation{ChatHistory: []prompt.Turn{{Sender: "User", Message: "Good morning."}}}
	_, err = guard.Fine(ctx, greeting, "Good morning to you.")
	return err
}
