package client

import (
	"context"

	"google.golang.org/grpc/metadata"
)

// ConversationHeader is what a proxy hashes, so that each turn of a chat finds the replica that has cached it.
const ConversationHeader = "x-conversation-id"

// WithConversation makes the calls under the context, of either protocol, name the conversation that
// they continue. The id is printable ASCII.
func WithConversation(ctx context.Context, id string) context.Context {
	return metadata.AppendToOutgoingContext(ctx, ConversationHeader, id)
}

func conversationOf(ctx context.Context) []string {
	outgoing, _ := metadata.FromOutgoingContext(ctx)
	return outgoing.Get(ConversationHeader)
}
