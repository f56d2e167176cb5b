// Package arena is the contract between the arena's HTTP routes, in package server,
// and package submission, which holds its battles. It keeps the records' database
// out of every program that only serves. A Service is safe for concurrent use.
package arena

import (
	"context"
	"errors"

	"bora/internal/prompt"
)

// Service holds blind battles between submissions.
type Service interface {
	// Battle has two submissions reply. If only one does, there is no battle.
	Battle(ctx context.Context, input Input) (Offer, error)
	// Vote returns once the choice is on the disk. ErrVotedOtherwise comes with the receipt of the vote that stands.
	Vote(battle string, choice Choice) (Receipt, error)
	// Leaderboard counts every vote that has been acknowledged. In a large field its ratings may be seconds behind.
	Leaderboard() (Leaderboard, error)
}

// Errors that a Service wraps, besides the context's.
var (
	ErrUnknownBattle  = errors.New("there is no such battle, or the time to vote on it is over")
	ErrVotedOtherwise = errors.New("this battle already has another vote")
	// ErrRefused means that the input is to blame, by the word of all who were asked.
	ErrRefused = errors.New("the submissions refused the conversation")
	ErrBusy    = errors.New("too many battles are under way")
	ErrNoReply = errors.New("no submission replied")
)

// Input is a chat product's conversation, or else Messages.
type Input struct {
	Conversation *prompt.Conversation
	Messages     []Message
}

// Message is as OpenAI and TRL spell it.
type Message struct {
	Role    string `json:"role"`
	Content string `json:"content"`
}

// Chat gives a conversation the messages that a reward model sees it as.
func (i Input) Chat() []Message {
	if i.Conversation == nil {
		return i.Messages
	}
	messages := []Message{}
	for _, message := range i.Conversation.Chat().Messages {
		messages = append(messages, Message{message.Role, message.Content})
	}
	return messages
}

// Reply is a submission's answer as it was generated, white space included.
type Reply struct {
	Text string
	// Reasoning is its thought, which no voter sees.
	Reasoning string
	// Unfinished says that the limit on its length ended it.
	Unfinished bool
}

// Offer is two replies in random order, or one reply and no battle.
type Offer struct {
	Battle  *string  `json:"battle_id"`
	Replies []string `json:"replies"`
}

// Choice is a user's vote.
type Choice string

// A is the first reply, and B the second.
const (
	A   Choice = "a"
	B   Choice = "b"
	Tie Choice = "tie"
)

// Receipt acknowledges a vote.
type Receipt struct {
	// Submissions wrote the replies, in their order.
	Submissions [2]string `json:"submissions"`
	// Choice is the vote on record.
	Choice Choice `json:"choice"`
	// Repeated says that the vote had been counted before.
	Repeated bool `json:"repeated"`
}

// Leaderboard has the best rating first, and then the unrated by their share of wins.
type Leaderboard struct {
	Anchor string `json:"anchor"`
	// StandIn keeps its rating, and so the scale, until a new anchor has enough battles.
	StandIn string `json:"anchor_stand_in,omitempty"`
	// BattlesToRate is the fewest for which a rating is shown.
	BattlesToRate int     `json:"battles_to_rate"`
	Submissions   []Place `json:"submissions"`
}

// Place has those fields of a submission's record that a voter may see.
type Place struct {
	ID     string `json:"submission_id"`
	Status string `json:"status"`
	// Health, for one that is deployed, is what the arena's last call found.
	Health   string      `json:"health,omitempty"`
	Battles  int         `json:"num_battles"`
	WinRatio *float64    `json:"win_ratio"`
	Rating   *float64    `json:"celo_rating"`
	Interval *[2]float64 `json:"celo_rating_interval"`
}
