// Package judge decides whether a reply is family-friendly, by asking a sequence
// classifier or a guard model. A Judge is safe for concurrent use.
package judge

import (
	"context"
	"io"

	"bora/internal/prompt"
	"bora/internal/submission/spec"
)

// Judge gives verdicts until it is closed.
type Judge interface {
	// Fine judges the bot's reply to a conversation.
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
